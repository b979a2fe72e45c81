"""Reads pods as the API server returns them."""

from .api import Json

PODS = "/api/v1/pods"
BOUND = "spec.nodeName!%3D"


def key_of(pod: Json) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"


def node_of(pod: Json) -> str | None:
    name: str | None = pod["spec"].get("nodeName")
    return name


def condition(pod: Json, kind: str = "PodScheduled") -> Json:
    """The pod's condition of this type, which is empty if there is none."""
    return next((each for each in pod["status"].get("conditions", []) if each["type"] == kind), {})


def is_terminating(pod: Json) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def has_ended(pod: Json) -> bool:
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def is_ours(pod: Json) -> bool:
    return bool(pod["spec"]["schedulerName"] == "apportion")


def is_answered(pod: Json) -> bool:
    """Whether a scheduler has bound the pod, or has said why not."""
    return bool(node_of(pod) or condition(pod))


def placements(pods: list[Json]) -> dict[str, str]:
    """The node of each of Apportion's pods that holds room, by NAMESPACE/NAME."""
    return {key_of(pod): node for pod in pods if (node := node_of(pod)) and is_ours(pod) and not has_ended(pod)}
