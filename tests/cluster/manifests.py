"""Find things in rendered manifests, and check them against KubeRay's schemas."""

import yaml
from jsonschema import Draft4Validator

from tests.end_to_end.commands import ROOT

OVERLAYS = sorted(
    path.parent.name
    for path in ROOT.glob("cluster/*/kustomization.yaml")
    if path.parent.name not in ("base", "storage")
)


def one(objects, kind, name=None):
    (found,) = [o for o in objects if o["kind"] == kind and name in (None, o["metadata"]["name"])]
    return found


def ray_groups(objects):
    cluster = one(objects, "RayCluster")["spec"]
    return [cluster["headGroupSpec"], *cluster.get("workerGroupSpecs", [])]


def pod_templates(objects):
    return [
        *(group["template"] for group in ray_groups(objects)),
        one(objects, "RayJob")["spec"]["submitterPodTemplate"],
        one(objects, "Deployment")["spec"]["template"],
        one(objects, "StatefulSet")["spec"]["template"],
    ]


def containers(template):
    return [*template["spec"].get("initContainers", []), *template["spec"]["containers"]]


def environment(objects, container):
    """The variables whose values stand in the manifests."""
    values = {}
    for source in container.get("envFrom", []):
        if "configMapRef" in source:
            values |= one(objects, "ConfigMap", source["configMapRef"]["name"])["data"]
    return values | {v["name"]: v["value"] for v in container.get("env", []) if "value" in v}


class Schemas:
    """KubeRay's two kinds, and the parts of Kubernetes' own that their schemas contain."""

    def __init__(self, folder):
        self._kinds = {}
        for path in folder.glob("*.crd.yaml"):
            crd = yaml.load(path.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))["spec"]
            for version in crd["versions"]:
                key = f"{crd['group']}/{version['name']}", crd["names"]["kind"]
                self._kinds[key] = _closed(version["schema"]["openAPIV3Schema"])
        cluster = self._kinds["ray.io/v1", "RayCluster"]["properties"]["spec"]
        head = cluster["properties"]["headGroupSpec"]["properties"]
        self._pod, self._service = head["template"], head["headService"]

    def errors(self, item):
        if item["kind"].startswith("Ray"):
            schema = self._kinds[item["apiVersion"], item["kind"]]
        elif item["kind"] == "Service":
            schema = self._service
        elif item["kind"] in ("Deployment", "StatefulSet"):
            item, schema = item["spec"]["template"], self._pod
        else:
            return []
        return [f"{e.json_path}: {e.message}" for e in Draft4Validator(schema).iter_errors(item)]


def _closed(schema):
    """JSON Schema allows unknown fields, where Kubernetes refuses them or silently drops them."""
    schema = dict(schema)
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            schema[key] = _closed(schema[key])
    if "properties" in schema:
        schema["properties"] = {name: _closed(s) for name, s in schema["properties"].items()}
        schema.setdefault("additionalProperties", "x-kubernetes-preserve-unknown-fields" in schema)
    return schema
