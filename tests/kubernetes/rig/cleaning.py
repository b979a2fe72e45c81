"""Empties a cluster, which is much quicker than starting another."""

from .api import Api
from .gangs import POD_GROUPS
from .master import LEASE
from .pods import PODS
from .waiting import until

# Only a controller can finish deleting a namespace, so all tests use these.
NAMESPACES = ["alpha", "beta", "gamma"]

NAMESPACED = [
    "/apis/batch/v1/namespaces/{}/jobs",
    "/api/v1/namespaces/{}/pods",
    "/api/v1/namespaces/{}/events",
    "/api/v1/namespaces/{}/persistentvolumeclaims",
    "/apis/policy/v1/namespaces/{}/poddisruptionbudgets",
]
CLUSTER_WIDE = [
    "/api/v1/nodes",
    "/api/v1/persistentvolumes",
    "/apis/storage.k8s.io/v1/csinodes",
    "/apis/storage.k8s.io/v1/storageclasses",
    "/apis/storage.k8s.io/v1/volumeattachments",
    "/apis/node.k8s.io/v1/runtimeclasses",
]


def empty(api: Api) -> None:
    """Deletes what tests create. No scheduler or controller may be running."""
    for pod in api.items(PODS):
        if pod["metadata"].get("finalizers"):
            api.patch(pod, {"metadata": {"finalizers": None}})
    for path in [path.format(name) for path in NAMESPACED for name in NAMESPACES] + CLUSTER_WIDE:
        api.call("DELETE", f"{path}?gracePeriodSeconds=0&propagationPolicy=Background")
    api.delete(LEASE)
    api.delete(POD_GROUPS)
    until("the definition of PodGroups to go", lambda: not api.find(POD_GROUPS))
