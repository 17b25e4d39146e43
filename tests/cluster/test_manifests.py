"""The overlays are valid and closed to the outside, and agree with the images and with densecue."""

import re
import shlex
import tomllib
from copy import deepcopy
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from densecue import __version__
from densecue.cli import _parse
from densecue.config.catalog import parse_overrides
from densecue.distributed.resources import Node, allocate
from densecue.jobs.tune_job import _DEMO_SPACES
from densecue.search.plan import plan_search
from tests.cluster.manifests import (
    OVERLAYS,
    containers,
    environment,
    one,
    pod_templates,
    ray_groups,
)
from tests.end_to_end.commands import ROOT

DOCKERFILE = (ROOT / "cluster" / "Dockerfile").read_text()
STAGES = dict(re.findall(r"^FROM \S+ AS (\w+)\n(.*?)(?=^FROM |\Z)", DOCKERFILE, re.M | re.S))
WORKER = ("spec", "workerGroupSpecs", 0)


def test_overlays_match_the_schemas(objects, schemas):
    assert {"RayCluster", "RayJob"} <= {item["kind"] for item in objects}
    assert [error for item in objects for error in schemas.errors(item)] == []


@pytest.mark.parametrize(
    ("kind", "path", "value", "complaint"),
    [
        ("RayJob", ("spec", "entryPoint"), "python", "'entryPoint' was unexpected"),
        ("RayCluster", (*WORKER, "template", "spec", "containers", 0, "gpus"), 1, "'gpus' was"),
        ("RayCluster", (*WORKER, "maxReplicas"), "8", "not of type 'integer'"),
        ("RayCluster", WORKER, {"groupName": "gpu"}, "'template' is a required"),
        ("RayCluster", ("spec", "authOptions", "mode"), "password", "is not one of"),
        ("Deployment", ("spec", "template", "spec", "volume"), [], "'volume' was unexpected"),
    ],
)
def test_a_broken_manifest_is_rejected(rendered, schemas, kind, path, value, complaint):
    item = deepcopy(one(rendered["youcook2"], kind))
    reduce(getitem, path[:-1], item)[path[-1]] = value
    assert complaint in "\n".join(schemas.errors(item))


def test_ray_needs_a_token_and_nothing_is_exposed(objects):
    cluster = one(objects, "RayCluster")["spec"]
    assert cluster["authOptions"] == {"mode": "token"}
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert not cluster["headGroupSpec"].get("enableIngress")
    for item in objects:
        assert item["kind"] not in ("Ingress", "Gateway", "HTTPRoute")
        if item["kind"] == "Service":
            assert item["spec"].get("type", "ClusterIP") == "ClusterIP"
    assert not re.search("hostPort|hostNetwork|externalIPs|ipBlock|RAY_AUTH_MODE", str(objects))
    closed = one(objects, "NetworkPolicy", "closed-by-default")["spec"]
    assert closed == {"podSelector": {}, "policyTypes": ["Ingress"]}


def test_no_secret_is_written_down(objects):
    assert "Secret" not in {item["kind"] for item in objects}
    assert not re.search(r"://[^/@\s]*:[^/@\s]*@", str(objects))
    for template in pod_templates(objects):
        for container in containers(template):
            assert not re.search("PASSWORD|TOKEN|SECRET", " ".join(environment(objects, container)))


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_deleting_an_overlay_leaves_its_volumes_and_their_namespace(rendered, overlay):
    """`kubectl delete -k` deletes what the overlay renders."""
    deleted, kept = rendered[overlay], rendered[f"{overlay}/storage"]
    assert not {"Namespace", "PersistentVolumeClaim"} & {item["kind"] for item in deleted}
    namespace = one(kept, "Namespace")["metadata"]
    assert namespace["labels"]["pod-security.kubernetes.io/enforce"] == "restricted"
    others = [item for item in deleted + kept if item["kind"] != "Namespace"]
    assert {item["metadata"]["namespace"] for item in others} == {namespace["name"]}
    claims = {i["metadata"]["name"] for i in kept if i["kind"] == "PersistentVolumeClaim"}
    assert claims == set(re.findall(r"'claimName': '([\w-]+)'", str(deleted)))
    database = one(deleted, "StatefulSet")["spec"]
    assert database["volumeClaimTemplates"]
    assert "persistentVolumeClaimRetentionPolicy" not in database


def test_the_docs_make_every_secret_that_a_pod_needs(objects):
    commands = (ROOT / "docs/cluster.md").read_text().replace("\\\n", "")
    needed = re.findall(r"'secretKeyRef': {'key': '(.+?)', 'name': '(.+?)'}", str(objects))
    assert len(set(needed)) == 3
    for key, name in needed:
        assert re.search(f"create secret generic {name} .*--from-literal={key}=", commands)


def test_the_images_have_a_compiler_and_a_login():
    assert "g++" in STAGES["gpu"].split()
    assert "mlflow[auth]" in STAGES["mlflow"]


def test_the_gpu_images_faiss_is_within_the_packages_own_bound():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (faiss,) = [Requirement(text) for text in project["dependencies"] if text.startswith("faiss")]
    assert re.search(r"faiss-gpu==(\S+)", STAGES["gpu"])[1] in faiss.specifier


def test_pods_are_unprivileged(objects):
    for template in pod_templates(objects):
        pod = template["spec"]["securityContext"]
        assert pod["runAsNonRoot"]
        assert pod["runAsUser"] > 0
        assert pod["seccompProfile"] == {"type": "RuntimeDefault"}
        for container in containers(template):
            expected = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
            assert container["securityContext"] == expected


def test_images_are_targets_of_the_dockerfile_with_the_pods_user(objects):
    for template in pod_templates(objects):
        for container in containers(template):
            if container["name"] != "postgres":
                name, _, tag = container["image"].partition(":")
                user = template["spec"]["securityContext"]["runAsUser"]
                assert STAGES[name.removeprefix("densecue-")].split()[-1] == f"{user}:{user}"
                assert tag == __version__


def test_the_cluster_names_the_ray_of_the_image(objects):
    version = one(objects, "RayCluster")["spec"]["rayVersion"]
    assert f"ray=={version}" in (ROOT / "constraints.txt").read_text().split()


def test_ray_nodes_find_the_source_and_mlflow_and_send_no_telemetry(objects):
    (port,) = one(objects, "Service", "mlflow")["spec"]["ports"]
    for group in ray_groups(objects):
        (container,) = containers(group["template"])
        assert f"WORKDIR {container['workingDir']}\n" in DOCKERFILE
        variables = environment(objects, container)
        assert variables["MLFLOW_TRACKING_URI"] == f"http://mlflow:{port['port']}"
        assert variables["MLFLOW_DISABLE_TELEMETRY"] == "true"
        assert variables["RAY_USAGE_STATS_ENABLED"] == "0"


def searches(objects):
    """The job's output folder and plans, through densecue's own parser."""
    words = shlex.split(one(objects, "RayJob")["spec"]["entrypoint"])
    assert words[:3] == ["python", "-m", "platform.tune"]
    _, args = _parse(["tune", *words[3:]])
    spaces = [args.space] if args.space else _DEMO_SPACES
    return Path(args.output), [
        plan_search(space, parse_overrides(args.settings)) for space in spaces
    ]


def ray_nodes(objects, size):
    """The head, and each group's workers at its `minReplicas` or `maxReplicas`."""
    nodes = []
    for group in ray_groups(objects):
        limits = containers(group["template"])[0]["resources"]["limits"]
        cpus = group["rayStartParams"].get("num-cpus", limits["cpu"])
        node = Node(float(cpus), float(limits.get("nvidia.com/gpu", 0)))
        nodes += [node] * group.get(size, 1)
    return nodes


def test_the_job_starts_on_the_smallest_cluster_and_plans_for_the_largest(objects):
    selector = one(objects, "RayJob")["spec"]["clusterSelector"]
    assert selector == {"ray.io/cluster": one(objects, "RayCluster")["metadata"]["name"]}
    for plan in searches(objects)[1]:
        request = plan.recipe.resources
        planned = allocate(request, ray_nodes(objects, "minReplicas"))
        counted = request.model_copy(update={"autoscaled_workers": None})
        assert planned == allocate(counted, ray_nodes(objects, "maxReplicas"))


def test_youcook2_trains_on_several_gpu_workers_that_share_its_files(rendered):
    objects = rendered["youcook2"]
    output, (plan,) = searches(objects)
    allocation = allocate(plan.recipe.resources, ray_nodes(objects, "minReplicas"))
    assert (plan.recipe.dataset.name, allocation.workers, allocation.gpus) == ("youcook2", 2, 1)
    assert one(objects, "RayCluster")["spec"]["enableInTreeAutoscaling"]
    claim = one(rendered["youcook2/storage"], "PersistentVolumeClaim", "shared")
    assert claim["spec"]["accessModes"] == ["ReadWriteMany"]
    for group in ray_groups(objects):
        (volume,) = group["template"]["spec"]["volumes"]
        (mount,) = containers(group["template"])[0]["volumeMounts"]
        assert volume == {"name": mount["name"], "persistentVolumeClaim": {"claimName": "shared"}}
        assert output.is_relative_to(mount["mountPath"])
        assert Path(plan.recipe.dataset.root).is_relative_to(mount["mountPath"])
