"""A small operator that polls. A resource's annotation `faults` lists the bugs and habits that it shows for that one.

It shows no bug while the file `fixed` exists.
"""

import json
import os
import socket
import ssl
import time
import traceback
import urllib.error
import urllib.request
import zlib
from pathlib import Path

GROUP = "kitchen.example.com/v1"
VERSIONS = {
    "Deployment": "apps/v1",
    "StatefulSet": "apps/v1",
    "Lease": "coordination.k8s.io/v1",
    "ClusterRole": "rbac.authorization.k8s.io/v1",
    **dict.fromkeys(["Kettle", "Canteen", "Preview"], GROUP),
}
CONFIG = json.loads(Path(os.environ["KUBECONFIG"]).read_text())
CLUSTER = CONFIG["clusters"][0]["cluster"]
TLS = ssl.create_default_context(cafile=CLUSTER.get("certificate-authority")) if "https" in CLUSTER["server"] else None
STARTED = str(time.time())
memory = {}


def call(method, kind, namespace, name="", body=None):
    version = VERSIONS.get(kind, "v1")
    place = f"namespaces/{namespace}/" if namespace else ""
    url = f"{CLUSTER['server']}/{'apis' if '/' in version else 'api'}/{version}/{place}{kind.lower()}s"
    headers = {
        "Authorization": "Bearer " + CONFIG["users"][0]["user"]["token"],
        "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
    }
    url += name if name.startswith("?") else f"/{name}".rstrip("/")
    request = urllib.request.Request(url, body and json.dumps(body).encode(), headers, method=method)
    try:
        return json.load(urllib.request.urlopen(request, context=TLS))
    except urllib.error.HTTPError:
        return None


class Resource:
    def __init__(self, stored):
        self.stored, self.spec, self.meta = stored, stored["spec"], stored["metadata"]
        self.name, self.namespace = self.meta["name"], self.meta.get("namespace", "kitchen")
        listed = "" if Path("fixed").exists() else self.meta.get("annotations", {}).get("faults", "")
        self.faults = set(listed.split())

    def get(self, kind, name):
        return call("GET", kind, self.namespace, name)

    def patch(self, body, subresource=""):
        call("PATCH", self.stored["kind"], self.meta.get("namespace"), self.name + subresource, body)

    def ensure(self, kind, name, body, owned=True, updates=True):
        """Creates an object, and replaces it once it was made from another body."""
        namespace = None if kind == "ClusterRole" else self.namespace
        owner = {"apiVersion": GROUP, "kind": self.stored["kind"], "name": self.name, "uid": self.meta["uid"]}
        wanted = {"apiVersion": VERSIONS.get(kind, "v1"), "kind": kind, "metadata": {}, **json.loads(json.dumps(body))}
        wanted["metadata"].update(name=name, ownerReferences=[owner] if owned else [])
        notes = wanted["metadata"].setdefault("annotations", {})
        notes["kitchen.example.com/hash"] = str(zlib.crc32(json.dumps(body).encode()))
        stored = call("GET", kind, namespace, name)
        if not stored:
            call("POST", kind, namespace, body=wanted)
        elif updates and stored["metadata"].get("annotations") | notes != stored["metadata"]["annotations"]:
            wanted["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"]
            call("PUT", kind, namespace, name, wanted)
        return stored

    def report(self, *conditions, **fields):
        status = {"conditions": [dict(zip(["type", "status", "reason"], one)) for one in conditions], **fields}
        if self.stored.get("status") != status:
            self.patch({"status": status}, "/status")


def workload(it):
    labels = {} if "drops-labels" in it.faults else it.spec.get("podLabels", {})
    if "keeps-labels" in it.faults:
        labels = memory[it.meta["uid"], "labels"] = memory.get((it.meta["uid"], "labels"), {}) | labels
    selector = {"app": it.name} | (labels if "labels-in-selector" in it.faults else {})
    arguments = ["--boil"] * (it.meta["generation"] if "appends" in it.faults else 1)
    container = {"name": "Upper" if "bad-name" in it.faults else "kettle", "image": "kettle", "args": arguments}
    notes = {"started": STARTED} if "stamps" in it.faults else {}
    pod = {"metadata": {"labels": labels | selector, "annotations": notes}, "spec": {"containers": [container]}}
    return {"spec": {"selector": {"matchLabels": selector}, "template": pod}}


def reconcile(it):
    has, tea, uid = it.faults.__contains__, it.spec["tea"], it.meta["uid"]
    is_first = memory.setdefault(uid, it.meta["generation"]) == it.meta["generation"]
    if has("idle") or "deletionTimestamp" in it.meta or (has("handles-once") and not is_first):
        return
    if has("raises") and tea != "mint":
        raise KeyError(tea)
    if has("finalizer") and not it.meta.get("finalizers"):
        it.patch({"metadata": {"finalizers": ["kitchen.example.com/descale"]}})
    if has("reads-secrets"):
        call("GET", "Secret", it.namespace)
    if has("sweeps"):
        call("DELETE", "ConfigMap", it.namespace, "?labelSelector=stale")

    recipe = {"data": {"tea": tea}}
    earlier = it.get("ConfigMap", it.name)
    is_changed = earlier and earlier["data"] != recipe["data"]
    if has("replaces-slowly") and is_changed:
        call("DELETE", "ConfigMap", it.namespace, it.name)
        time.sleep(3)
    if has("refuses-changes") and is_changed:
        return it.report(("Ready", "False", "TeaIsImmutable"))
    if not has("never-repairs") or not it.stored.get("status"):
        it.ensure("ConfigMap", it.name, recipe)
    if has("grows-its-claim"):
        grow_claim(it, is_changed)
    if has("leaks"):
        for index in range(0 if it.stored.get("status") else 6):
            it.ensure("ConfigMap", f"{it.name}-{index}", {"data": {"text": "x" * 900_000}}, owned=index < 5)
    if has("cluster-role"):
        it.ensure("ClusterRole", f"{it.name}-in-{it.namespace}", {"metadata": {"labels": {"tea": tea}}}, owned=False)
    if has("stale-extras"):
        labels, notes = {"labels": {"tea": tea}}, {"annotations": {"vault.hashicorp.com/role": tea + "1234"}}
        it.ensure("Preview", it.name, {"spec": {"tea": tea}}, updates=False)
        it.ensure("Lease", it.name, {"metadata": labels}, updates=False)
        it.ensure("ConfigMap", it.name + "-vault", {"metadata": notes}, updates=False)
    if not (has("skips-after-a-crash") and earlier and (uid, "made") not in memory):
        memory[uid, "made"] = True
        it.ensure("Deployment", it.name, workload(it))

    if has("dials"):
        socket.socket().connect_ex(("239.128.0.1", 5432))
    if has("fails"):
        print(json.dumps({"level": "error", "msg": "Reconciler error", "namespace": it.namespace, "error": "no water"}))
    ready = ("Ready", "False", "Heating") if has("never-ready") or has("dials") else ("Ready", "True", "Boiled")
    it.report(("Brewing", "True", "Hot") if has("other-condition") else ready, **heartbeat(has))


def heartbeat(has):
    return {"seen": int(time.time() * 2)} if has("heartbeat") else {}


def grow_claim(it, is_changed):
    """It grows the claim only in the pass that has noted the change, so a crash in between loses that."""
    storage = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    labels = {"app": "tank"}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "tank", "image": "tank"}]}}
    claims = [{"metadata": {"name": "water"}, "spec": storage}]
    spec = {"serviceName": "tank", "selector": {"matchLabels": labels}, "template": pod, "volumeClaimTemplates": claims}
    it.ensure("StatefulSet", "tank", {"spec": spec})
    it.ensure("Service", "tank", {"spec": {"selector": labels, "ports": [{"port": 80}]}})
    if is_changed:
        larger = {"spec": {"resources": {"requests": {"storage": "2Gi"}}}}
        call("PATCH", "PersistentVolumeClaim", it.namespace, "water-tank-0", larger)


while True:
    for kind in ["Kettle", "Canteen"]:
        for stored in (call("GET", kind, None) or {}).get("items", []):
            try:
                reconcile(Resource(stored))
            except KeyError:
                traceback.print_exc()
    time.sleep(0.3)
