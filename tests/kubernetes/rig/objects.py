"""Builds Kubernetes objects."""

from typing import Any

from .api import Json

GPU = "nvidia.com/gpu"
HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
DEFAULT_SCHEDULER = "default-scheduler"
CSI_DRIVER = "disks.example.com"


def new(version: str, kind: str, metadata: Json, **fields: Any) -> Json:
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def namespace(name: str, labels: Json | None = None) -> Json:
    return new("v1", "Namespace", {"name": name, "labels": labels or {}})


def node(name: str, cpu: int | str = 4, more: Json | None = None, labels: Json | None = None, **spec: Any) -> Json:
    """A node with no addresses. `more` adds to its resources, or replaces them."""
    resources = {"cpu": str(cpu), "memory": "64Gi", "pods": "110"} | (more or {})
    metadata = {"name": name, "labels": {HOSTNAME: name} | (labels or {})}
    return new("v1", "Node", metadata, spec=spec, status={"capacity": resources, "allocatable": resources})


def container(name: str, requests: Json, **fields: Any) -> Json:
    # The server wants a limit for each resource that cannot be overcommitted.
    limits = {key: amount for key, amount in requests.items() if key not in ("cpu", "memory", "ephemeral-storage")}
    return {"name": name, "image": "none", "resources": {"requests": requests, "limits": limits}, **fields}


def pod(
    name: str,
    cpu: int | str = 1,
    more: Json | None = None,
    namespace: str = "alpha",
    labels: Json | None = None,
    annotations: Json | None = None,
    **spec: Any,
) -> Json:
    """A pod for Apportion. `more` adds to its requests, and `spec` to the fields of its spec."""
    metadata = {"name": name, "namespace": namespace, "labels": labels or {}, "annotations": annotations or {}}
    containers = [container("main", {"cpu": str(cpu)} | (more or {}))]
    return new("v1", "Pod", metadata, spec={"schedulerName": "apportion", "containers": containers} | spec)


def foreign_pod(name: str, node: str, cpu: int = 1, **fields: Any) -> Json:
    """A pod that another scheduler has bound."""
    return pod(name, cpu, schedulerName=DEFAULT_SCHEDULER, nodeName=node, **fields)


def apart(labels: Json, key: str = HOSTNAME) -> Json:
    """The `affinity` that keeps a pod out of the domains of pods with these labels."""
    return {"podAntiAffinity": required([{"labelSelector": {"matchLabels": labels}, "topologyKey": key}])}


def required(rule: Json | list[Json]) -> Json:
    return {"requiredDuringSchedulingIgnoredDuringExecution": rule}


def nodes_with(key: str, values: list[str]) -> Json:
    """A node selector."""
    return {"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": values}]}]}


def claim(name: str, namespace: str = "alpha", mode: str = "ReadWriteOnce", **spec: Any) -> Json:
    """A claim that is not bound."""
    spec |= {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}}
    return new("v1", "PersistentVolumeClaim", {"name": name, "namespace": namespace}, spec=spec)


def bound_volume(name: str, namespace: str = "alpha", mode: str = "ReadWriteOnce", **spec: Any) -> tuple[Json, Json]:
    """A CSI volume and its claim, both called `name`, as the volume controller would leave them."""
    spec |= {
        "accessModes": [mode],
        "capacity": {"storage": "1Gi"},
        "csi": {"driver": CSI_DRIVER, "volumeHandle": name},
        "claimRef": {"namespace": namespace, "name": name},
    }
    bound = claim(name, namespace, mode, volumeName=name)
    bound["status"] = {"phase": "Bound"}
    bound["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    return new("v1", "PersistentVolume", {"name": name}, spec=spec), bound


def mounting(*claims: str) -> list[Json]:
    """The `volumes` of a pod with these claims."""
    return [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]
