"""How many GPUs are allocated when pods ask for more than there are."""

from dataclasses import dataclass

from rig.api import Json
from rig.objects import pod
from rig.pods import PODS, is_answered, node_of
from rig.waiting import steady, until

from .alibaba import gpus_of
from .schedulers import SCHEDULERS
from .snapshot import Snapshot


@dataclass
class Packing:
    gpus_allocated: int
    percent_allocated: float
    pods_bound: int


def measure(snapshot: Snapshot, name: str, pods: list[Json], gpus: int) -> Packing:
    """The pods arrive one by one, so that no scheduler gains by choosing its own order within a backlog."""
    with snapshot.restored(durable=False) as plane, SCHEDULERS[name](plane) as scheduler, scheduler.blamed():
        probe = pod("probe", cpu=0)
        plane.api.create(probe)
        until("the scheduler to start", lambda: node_of(plane.api.find(probe) or probe))
        plane.api.delete(probe)
        plane.api.create(*pods)

        def bound() -> list[int] | None:
            current = plane.api.items(PODS)
            return [gpus_of(each) for each in current if node_of(each)] if all(map(is_answered, current)) else None

        sizes = steady("each pod to be bound or to have a reason", bound, quiet=1, seconds=600)
    return Packing(sum(sizes), 100 * sum(sizes) / gpus, len(sizes))
