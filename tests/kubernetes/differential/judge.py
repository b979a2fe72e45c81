"""Asks the real kube-scheduler whether it would have allowed what another scheduler did."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from copy import deepcopy

from rig import objects
from rig.api import Json
from rig.components import kube_scheduler
from rig.control_plane import ControlPlane
from rig.pods import PODS, condition, is_answered, key_of, node_of
from rig.watch import watch

NO_PREEMPTION: Json = {"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}


class Judge:
    """Gives kube-scheduler copies of pods. They have the same labels, so they count for the same in each rule."""

    def __init__(self, plane: ControlPlane) -> None:
        self._api = plane.api

    def refused(self, placements: list[tuple[Json, str]]) -> dict[str, str]:
        """Has each pod in turn bound to the node that was chosen for it. Returns why not, for those that were not."""
        verdicts = self._verdicts([_pinned(pod, node) for pod, node in placements])
        return {key_of(pod): condition(pod)["message"] for pod in verdicts if not node_of(pod)}

    def placed(self, pending: list[Json]) -> dict[str, str]:
        """Offers pods that were left pending. Returns the nodes of those that kube-scheduler binds."""
        return {key_of(pod): node for pod in self._verdicts([_copy(pod) for pod in pending]) if (node := node_of(pod))}

    def _verdicts(self, pods: list[Json]) -> list[Json]:
        """Each pod as kube-scheduler's first attempt left it. It makes those in the order of arrival."""
        verdicts: dict[str, Json | None] = dict.fromkeys(map(key_of, pods))
        with closing(watch(self._api, PODS)) as changes:
            self._api.create(*pods)
            while None in verdicts.values():
                pod = next(changes)
                if is_answered(pod) and verdicts.get(key_of(pod), pod) is None:
                    verdicts[key_of(pod)] = pod
        return [pod for pod in verdicts.values() if pod]


@contextmanager
def judging(plane: ControlPlane) -> Iterator[Judge]:
    """Starts kube-scheduler on the cluster as it is, after giving each node a resource that only it has."""
    for node in plane.api.items("/api/v1/nodes"):
        plane.api.patch_status(node, {"allocatable": {_pin(node["metadata"]["name"]): "1000"}})
    with kube_scheduler(plane, NO_PREEMPTION):
        judge = Judge(plane)
        # Pods that are there before kube-scheduler has started would be taken in the order of their names.
        judge.placed([objects.pod("ready", more={_pin("nowhere"): "1"})])
        yield judge


def _pin(node: str) -> str:
    return f"example.com/on-{node}"


def _copy(pod: Json) -> Json:
    copy = deepcopy(pod)
    copy["metadata"]["name"] += "-judged"
    copy["spec"]["schedulerName"] = objects.DEFAULT_SCHEDULER
    return copy


def _pinned(pod: Json, node: str) -> Json:
    """A copy that only this node can take. Node affinity would do that too, but would change what spread counts."""
    copy = _copy(pod)
    for amounts in copy["spec"]["containers"][0]["resources"].values():
        amounts[_pin(node)] = "1"
    return copy
