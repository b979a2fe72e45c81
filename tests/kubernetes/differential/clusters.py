"""Makes up nodes, namespaces and volumes."""

from dataclasses import dataclass

from rig.api import Json
from rig.cleaning import NAMESPACES
from rig.objects import CSI_DRIVER, GPU, ZONE, bound_volume, claim, namespace, new, node, nodes_with

from .dice import Dice

NODES = [f"n{index}" for index in range(24)]
ZONES = ["east", "north", "west"]
RACKS = [f"r{index}" for index in range(6)]
TEAMS = ["red", "blue"]
TAINT_KEYS = ["dedicated", "repair"]
TAINT_VALUES = ["", "batch"]
EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule"]
LICENCE = "example.com/licence"
RUNTIME_CLASS = "sandboxed"
OVERHEAD = {"cpu": "750m", "memory": "512Mi"}
CLAIMS = {name: [f"{name}-disk-{index}" for index in range(10)] for name in NAMESPACES}


@dataclass
class Cluster:
    namespaces: list[Json]
    nodes: list[Json]
    others: list[Json]


def cluster(dice: Dice, is_roomy: bool) -> Cluster:
    runtime = new("node.k8s.io/v1", "RuntimeClass", {"name": RUNTIME_CLASS}, handler="any")
    others = [runtime | {"overhead": {"podFixed": OVERHEAD}}]
    others += [_csi_node(dice, name) for name in NODES if dice.chance(0.8)]
    for space, names in CLAIMS.items():
        others += [item for name in names for item in _volume(dice, name, space)]
    namespaces = [namespace(name, {"team": dice.choice(TEAMS)}) for name in NAMESPACES]
    return Cluster(namespaces, [_node(dice, name, is_roomy) for name in NODES], others)


def _node(dice: Dice, name: str, is_roomy: bool) -> Json:
    labels = {ZONE: dice.choice(ZONES), "rack": dice.choice(RACKS), "generation": dice.choice(["1", "2", "3", "old"])}
    labels = {key: value for key, value in labels.items() if dice.chance(0.9)}
    more = {"memory": dice.choice(["16Gi", "32Gi", "30G", "65536Mi"]), "pods": dice.choice(["3", "6", "16", "110"])}
    for resource, amounts in [
        (GPU, ["1", "2", "8"]),
        (LICENCE, ["3"]),
        ("ephemeral-storage", ["20Gi", "100G"]),
        ("hugepages-2Mi", ["1Gi"]),
    ]:
        if dice.chance(0.4):
            more[resource] = dice.choice(amounts)
    if is_roomy and dice.chance(0.8):
        more |= {"cpu": "60", "memory": "256Gi", "pods": "110", GPU: "16", "ephemeral-storage": "1Ti"}
    taints = [
        {"key": key, "value": dice.choice(TAINT_VALUES), "effect": dice.choice(EFFECTS)}
        for key in TAINT_KEYS
        if dice.chance(0.15)
    ]
    cpu = dice.choice(["4", "7500m", "16", "32"])
    made = node(name, cpu, more, labels, taints=taints, unschedulable=dice.chance(0.1))
    made["status"]["capacity"] = made["status"]["allocatable"] | {"cpu": "64"}
    return made


def _csi_node(dice: Dice, name: str) -> Json:
    driver = {"name": CSI_DRIVER, "nodeID": name, "allocatable": {"count": dice.randint(1, 2)}}
    return new("storage.k8s.io/v1", "CSINode", {"name": name}, spec={"drivers": [driver]})


def _volume(dice: Dice, name: str, space: str) -> list[Json]:
    """A claim that may be missing or unbound, with its volume, and perhaps an attachment that was left behind."""
    if dice.chance(0.1):
        return dice.choice([[], [claim(name, space, storageClassName="")]])
    mode = dice.choice(["ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod"])
    volume, its_claim = bound_volume(name, space, mode)
    if dice.chance(0.4):
        volume["spec"]["nodeAffinity"] = {"required": nodes_with("rack", dice.some(RACKS, 3))}
    elif dice.chance(0.7):
        volume["metadata"]["labels"] = {ZONE: "__".join(dice.some(ZONES))}
    made = [volume, its_claim]
    if dice.chance(0.15):
        spec = {"attacher": CSI_DRIVER, "nodeName": dice.choice(NODES), "source": {"persistentVolumeName": name}}
        made.append(new("storage.k8s.io/v1", "VolumeAttachment", {"name": name}, spec=spec))
    return made
