"""Starts the kettle only if it has all that its container would have."""

import json
import os
import runpy
import socket
import ssl
import sys
import urllib.request
from pathlib import Path

port, name_and_tea, kubeconfig = sys.argv[1:]
pod, account = os.environ["POD"], Path("/var/run/secrets/kubernetes.io/serviceaccount")
assert (name_and_tea, kubeconfig) == (f"{pod}.mint", os.environ["KUBECONFIG"])
assert Path("/etc/kettle-e2e/conf/TEA").read_text() == "mint"
Path("/kettle-e2e/state").write_text("")
listener = socket.create_server(("127.0.0.1", int(port.removeprefix("--port="))))

tls, namespace = ssl.create_default_context(cafile=account / "ca.crt"), (account / "namespace").read_text()
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls))
opener.addheaders = [("Authorization", "Bearer " + (account / "token").read_text())]
address = "{KUBERNETES_SERVICE_HOST}:{KUBERNETES_SERVICE_PORT}".format(**os.environ)
own = json.load(opener.open(f"https://{address}/api/v1/namespaces/{namespace}/pods/{pod}"))
assert own["metadata"]["ownerReferences"][0]["kind"] == "ReplicaSet"
opener.open(f"https://kubernetes.default.svc/apis/apps/v1/namespaces/{namespace}/deployments/kettle-operator")
runpy.run_path("kettle.py")
