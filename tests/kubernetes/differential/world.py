"""All that one seed makes up, and how it is put into a cluster."""

from rig.api import Api, Json
from rig.cleaning import empty
from rig.objects import ZONE
from rig.pods import PODS, node_of
from rig.waiting import until

from . import clusters, workloads
from .dice import Dice


class World:
    def __init__(self, seed: int, pods: int = 250) -> None:
        self._dice = Dice(seed)
        # Full nodes test the sizes of pods, but hide the other rules. So every other cluster has room to spare.
        self.cluster = clusters.cluster(self._dice, is_roomy=seed % 2 == 0)
        self._foreign = workloads.foreign_pods(self._dice, 25)
        self.pods = workloads.our_pods(self._dice, pods)
        self._gone: str | None = None

    def set_up(self, api: Api) -> None:
        """Replaces what the cluster has with all of this world but `pods`."""
        empty(api)
        for namespace in self.cluster.namespaces:
            api.patch(namespace, namespace)
        api.create_all(self.cluster.others + self.cluster.nodes)
        sandboxed = next(pod for pod in self.pods if "runtimeClassName" in pod["spec"])
        until("admission to hear of the RuntimeClass", lambda: api.would_create(sandboxed))
        api.create_all(self._foreign)
        for terminating in self._foreign[:3]:
            api.delete(terminating, grace_seconds=3600)

    def churn(self, api: Api) -> None:
        """Makes each kind of change after which a pending pod may fit."""
        dice = self._dice
        for pod in dice.sample(list(filter(node_of, api.items(PODS))), 40):
            relabel: Json = {"metadata": {"labels": {"app": dice.choice(workloads.APPS)}}}
            if dice.chance(0.4):
                api.patch(pod, relabel)
            elif dice.chance(0.5):
                api.delete(pod, grace_seconds=dice.choice([0, 3600]))
            elif pod["status"]["phase"] == "Pending":
                api.patch_status(pod, {"phase": "Succeeded"})
        for node in dice.sample(self.cluster.nodes, 8):
            changes: list[Json] = [
                {"spec": {"taints": None, "unschedulable": None}},
                {"metadata": {"labels": {ZONE: dice.choice(clusters.ZONES), "rack": dice.choice(clusters.RACKS)}}},
            ]
            api.patch(node, dice.choice(changes))
        api.patch_status(dice.choice(self.cluster.nodes), {"allocatable": {"cpu": "48", "pods": "110"}})
        for item in self.cluster.others:
            if item["kind"] in ("CSINode", "VolumeAttachment") and dice.chance(0.2):
                api.delete(item)
        for namespace in self.cluster.namespaces:
            api.patch(namespace, {"metadata": {"labels": {"team": dice.choice(clusters.TEAMS)}}})
        gone = dice.choice(self.cluster.nodes)
        api.delete(gone)
        self._gone = gone["metadata"]["name"]

    def collect_garbage(self, api: Api) -> None:
        """Deletes the pods of the node that is gone, as the controller manager would. A binding to it may land late."""
        for pod in api.items(PODS) if self._gone else []:
            if node_of(pod) == self._gone:
                api.delete(pod)
