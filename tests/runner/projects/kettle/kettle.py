"""A small operator that polls. A resource's annotation `faults` lists the bugs and habits that it shows for that one.

It shows no bug while the file `fixed` exists.
"""

import json
import os
import socket
import ssl
import threading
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
    "HorizontalPodAutoscaler": "autoscaling/v1",
    "Lease": "coordination.k8s.io/v1",
    "ClusterRole": "rbac.authorization.k8s.io/v1",
    **dict.fromkeys(["Kettle", "Canteen", "Samovar", "Preview"], GROUP),
}
CONFIG = json.loads(Path(os.environ["KUBECONFIG"]).read_text())
CLUSTER = CONFIG["clusters"][0]["cluster"]
TLS = ssl.create_default_context(cafile=CLUSTER.get("certificate-authority")) if "https" in CLUSTER["server"] else None
STARTED = str(time.time())
memory = {}


def send(method, kind, namespace, name="", body=None):
    version = VERSIONS.get(kind, "v1")
    place = f"namespaces/{namespace}/" if namespace else ""
    url = f"{CLUSTER['server']}/{'apis' if '/' in version else 'api'}/{version}/{place}{kind.lower()}s"
    headers = {
        "Authorization": "Bearer " + CONFIG["users"][0]["user"]["token"],
        "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
    }
    url += name if name.startswith("?") else f"/{name}".rstrip("/")
    request = urllib.request.Request(url, body and json.dumps(body).encode(), headers, method=method)
    return urllib.request.urlopen(request, context=TLS)


def call(*words, **body):
    try:
        return json.load(send(*words, **body))
    except urllib.error.HTTPError:
        return None


def digest(value):
    return str(zlib.crc32(json.dumps(value).encode()))


def holds(stored, wanted):
    if isinstance(wanted, dict):
        return all(holds((stored or {}).get(key), value) for key, value in wanted.items())
    if isinstance(wanted, list):
        return len(stored or []) == len(wanted) and all(map(holds, stored or [], wanted))
    return stored == wanted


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
        """Creates an object, and replaces it once it was made from another body or has been edited."""
        namespace = None if kind == "ClusterRole" else self.namespace
        owner = {"apiVersion": GROUP, "kind": self.stored["kind"], "name": self.name, "uid": self.meta["uid"]}
        owner["blockOwnerDeletion"] = True
        wanted = {"apiVersion": VERSIONS.get(kind, "v1"), "kind": kind, "metadata": {}, **json.loads(json.dumps(body))}
        wanted["metadata"].update(name=name, ownerReferences=[owner] if owned else [])
        notes = wanted["metadata"].setdefault("annotations", {})
        notes["kitchen.example.com/hash"] = digest(body)
        stored = call("GET", kind, namespace, name)
        if not stored:
            call("POST", kind, namespace, body=wanted)
            return
        is_current = holds(stored["metadata"].get("annotations"), notes)
        if "trusts-its-hash" not in self.faults:
            is_current &= holds(stored, body)
        if "strips-labels" in self.faults:
            is_current &= stored["metadata"].get("labels") == wanted["metadata"].get("labels")
        if updates and not is_current:
            wanted["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"]
            call("PUT", kind, namespace, name, wanted)

    def report(self, *conditions, **fields):
        status = {"conditions": [dict(zip(["type", "status", "reason"], one)) for one in conditions], **fields}
        if self.stored.get("status") != status:
            self.patch({"status": status}, "/status")


def workload(it):
    labels = {} if "drops-labels" in it.faults else it.spec.get("podLabels", {})
    if "keeps-labels" in it.faults:
        labels = memory[it.meta["uid"], "labels"] = memory.get((it.meta["uid"], "labels"), {}) | labels
    app = it.name if "name-in-label" in it.faults else digest(it.name)
    selector = {"app": app} | (labels if "labels-in-selector" in it.faults else {})
    arguments = ["--boil"] * (it.meta["generation"] if "appends" in it.faults else 1)
    container = {"name": "Upper" if "bad-name" in it.faults else "kettle", "image": "kettle", "args": arguments}
    if "turns-its-arguments" in it.meta.get("annotations", {}).get("faults", ""):
        container["args"] = sorted([*arguments, "--stir"], reverse=bool(it.faults))
    if "warms-sage" in it.faults and it.spec.get("tea") == "sage":
        container["env"] = [{"name": "WARM", "value": "yes"}]
    if "new-selector" in it.faults:
        selector["generation"] = "second"
    notes = {"started": STARTED} if "stamps" in it.faults else {}
    pod = {"metadata": {"labels": labels | selector, "annotations": notes}, "spec": {"containers": [container]}}
    return {"spec": {"selector": {"matchLabels": selector}, "template": pod}}


def reconcile(it):
    has, tea, uid = it.faults.__contains__, it.spec.get("tea"), it.meta["uid"]
    is_first = memory.setdefault(uid, it.meta["generation"]) == it.meta["generation"]
    if it.stored["kind"] == "Samovar":
        return brew(it, has)
    if has("waits-for-events") and memory.get((uid, "version")) == it.meta["resourceVersion"]:
        return
    memory[uid, "version"] = it.meta["resourceVersion"]
    if has("descales") and "deletionTimestamp" in it.meta:
        it.patch({"metadata": {"finalizers": []}})
    if has("idle") or "deletionTimestamp" in it.meta or (has("handles-once") and not is_first):
        return
    if has("skips-old-ones") and memory.setdefault((uid, "is-old"), "status" in it.stored):
        return
    if has("raises") and tea != "mint":
        raise KeyError(tea)
    if has("finalizer") and not it.meta.get("finalizers"):
        it.patch({"metadata": {"finalizers": ["kitchen.example.com/descale"]}})
    if has("copies"):
        for namespace in ["default", "kube-public", "kube-system"]:
            owner = {"apiVersion": GROUP, "kind": it.stored["kind"], "name": it.name, "uid": uid}
            call("POST", "ConfigMap", namespace, body={"metadata": {"name": it.name + "-copy", "ownerReferences": [owner]}})
    if has("reads-secrets"):
        call("GET", "Secret", it.namespace)
    if has("sweeps"):
        call("DELETE", "ConfigMap", it.namespace, "?labelSelector=stale")

    recipe = {"data": {"tea": tea}}
    earlier = it.get("ConfigMap", it.name)
    if has("adds-sugar") or (has("sugars-new-ones") and (not earlier or "sugar" in earlier["data"])):
        recipe["data"]["sugar"] = "two"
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

    if has("loops-on-old-ones") and memory.setdefault((uid, "is-old"), "status" in it.stored):
        call("PATCH", "ConfigMap", it.namespace, it.name, {"metadata": {"labels": {"turn": digest(time.time())}}})
    if has("awaits-a-role"):
        it.ensure("Deployment", it.name + "-unowned", workload(it), owned=False)
        threading.Thread(target=await_role, args=[it], daemon=True).start()
    if has("dials"):
        socket.socket().connect_ex(("239.128.0.1", 5432))
    if has("fails"):
        print(json.dumps({"level": "error", "msg": "Reconciler error", "namespace": it.namespace, "error": "no water"}))
    if has("phase"):
        return it.report(phase="Running")
    ready = ("Ready", "False", "Heating") if has("never-ready") or has("dials") else ("Ready", "True", "Boiled")
    it.report(("Brewing", "True", "Hot") if has("other-condition") else ready, **heartbeat(has))


def brew(it, has):
    """A Samovar has a Secret, a finalizer, an autoscaler and an object with a generated name."""
    uid, generation, spec = it.meta["uid"], it.meta["generation"], it.spec
    login = it.get("Secret", spec["secretName"])
    if has("reads-once") and login:
        login = memory.setdefault((uid, "login"), login)
    if "deletionTimestamp" in it.meta:
        others = [one for one in it.meta.get("finalizers", []) if one != "kitchen.example.com/rinse"]
        if others != it.meta.get("finalizers") and (login or not has("rinses-with-login")):
            it.patch({"metadata": {"finalizers": others, "resourceVersion": it.meta["resourceVersion"]}})
        if not has("ignores-deletion"):
            return
    elif not it.meta.get("finalizers"):
        it.patch({"metadata": {"finalizers": ["kitchen.example.com/rinse"]}})
    if not login:
        return it.report(("Ready", str(has("ready-without-login")), "NoLogin"), observedGeneration=generation)

    menu = {key: spec.get(key, "none") for key in ["morning", "evening"]}
    if has("swaps"):
        menu = dict(zip(menu, reversed(menu.values())))
    if has("drops-evening"):
        del menu["evening"]
    if not has("forgets-errors") or memory.get((uid, "menu")) != menu:
        memory[uid, "menu"] = menu
        it.ensure("ConfigMap", "menu" if has("fixed-name") else it.name, {"data": menu})

    body, settings = workload(it), spec.get("settings", {})
    names = set(settings) if has("set-order") else sorted(settings)
    pod = body["spec"]["template"]
    pod["spec"]["containers"][0]["env"] = [{"name": name, "value": settings[name]} for name in names]
    pod["metadata"]["annotations"]["login"] = "of-" + digest(login["data"])
    if spec.get("autoscale"):
        target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": it.name}
        it.ensure("HorizontalPodAutoscaler", it.name, {"spec": {"scaleTargetRef": target, "maxReplicas": 3}})
    elif it.get("HorizontalPodAutoscaler", it.name):
        call("DELETE", "HorizontalPodAutoscaler", it.namespace, it.name)
    if has("fights-autoscaler") or not spec.get("autoscale"):
        body["spec"]["replicas"] = 1
    it.ensure("Deployment", it.name, body)
    if "deletionTimestamp" not in it.meta:
        pour(it, has)
    it.report(("Ready", "True", "Boiled"), observedGeneration=1 if has("stale-generation") else generation)


def pour(it, has):
    """Makes one cup. A cache says whether there is one, and only a sound operator asks the server too."""
    uid = it.meta["uid"]
    if (it.namespace, "cups") not in memory:
        memory[it.namespace, "cups"] = set()
        threading.Thread(target=watch_cups, args=[it.namespace], daemon=True).start()
        time.sleep(0.3)
    if uid in memory[it.namespace, "cups"]:
        return
    if has("trusts-its-cache") or not it.get("ConfigMap", f"?labelSelector=cup={uid}")["items"]:
        owner = {"apiVersion": GROUP, "kind": "Samovar", "name": it.name, "uid": uid}
        metadata = {"generateName": it.name[:40] + "-cup-", "labels": {"cup": uid}, "ownerReferences": [owner]}
        call("POST", "ConfigMap", it.namespace, body={"metadata": metadata})


def watch_cups(namespace):
    for line in send("GET", "ConfigMap", namespace, "?watch=1&labelSelector=cup"):
        event, cups = json.loads(line), memory[namespace, "cups"]
        (cups.discard if event["type"] == "DELETED" else cups.add)(event["object"]["metadata"]["labels"]["cup"])


def await_role(it):
    """Its application would label a pod. It would clean up only after that."""
    if memory.setdefault((it.meta["uid"], "waiter"), it) is it:
        while not (it.get("Pod", "?labelSelector=role%3Dleader") or {}).get("items"):
            time.sleep(0.5)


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
    for kind in ["Kettle", "Canteen", "Samovar"]:
        for stored in (call("GET", kind, None) or {}).get("items", []):
            try:
                reconcile(Resource(stored))
            except KeyError:
                traceback.print_exc()
    time.sleep(0.3)
