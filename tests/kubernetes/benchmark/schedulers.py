"""The schedulers to compare. All take the pods of the scheduler name `apportion`, so that they get the same ones."""

from collections.abc import Callable

from rig.api import Json
from rig.components import kube_scheduler
from rig.control_plane import ControlPlane
from rig.master import Master
from rig.objects import GPU
from rig.process import Process

PROFILE: Json = {"schedulerName": "apportion"}
MOST_ALLOCATED: Json = {
    "type": "MostAllocated",
    "resources": [{"name": name, "weight": 1} for name in ["cpu", "memory", GPU]],
}
PACKING: Json = {"pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategy": MOST_ALLOCATED}}]}

BASELINE = "kube-scheduler"
SCHEDULERS: dict[str, Callable[[ControlPlane], Process]] = {
    BASELINE: lambda plane: kube_scheduler(plane, PROFILE),
    "most-allocated": lambda plane: kube_scheduler(plane, PROFILE | PACKING),
    "apportion": Master,
    "pack": lambda plane: Master(plane, 'placer.policy = "pack"'),
}
