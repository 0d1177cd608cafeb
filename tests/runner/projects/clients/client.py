"""Does what clients in other languages do. It is a test's command, or with `watch` an operator."""

import base64
import json
import os
import socket
import ssl
import sys
import time
from pathlib import Path
from urllib.parse import urlparse

config = json.loads(Path(os.environ["KUBECONFIG"]).read_text())
cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
url = urlparse(cluster["server"])


def first_event(query: str) -> bytes:
    """Watches the namespaces over a WebSocket, as fabric8 does, and returns the start of the first message."""
    connection = socket.create_connection((url.hostname, url.port))
    if url.scheme == "https":
        tls = ssl.create_default_context(cafile=cluster["certificate-authority"])
        tls.verify_flags |= ssl.VERIFY_X509_STRICT
        connection = tls.wrap_socket(connection, server_hostname=url.hostname)
    headers = {
        "Host": url.netloc,
        "Origin": cluster["server"],
        "Authorization": "Bearer " + user["token"],
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": base64.b64encode(os.urandom(16)).decode(),
    }
    lines = [f"GET {url.path}/api/v1/namespaces?watch=true{query} HTTP/1.1", *map(": ".join, headers.items()), "", ""]
    connection.sendall("\r\n".join(lines).encode())
    reply = connection.makefile("rb")
    while reply.readline().strip():
        pass
    return reply.read(40)


if sys.argv[1:] == ["watch"]:
    Path("seen").write_bytes(first_event(""))
    time.sleep(600)
event = first_event("&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true")
assert b'"type":"ADDED"' in event, event
