"""How fast a backlog of pods is bound, and what that costs the scheduler."""

import time
from contextlib import closing
from dataclasses import dataclass

from rig.api import Api, ApiError, Json
from rig.objects import ZONE, apart, node, pod
from rig.pods import BOUND, PODS, key_of
from rig.waiting import until
from rig.watch import watch

from .schedulers import SCHEDULERS
from .snapshot import Snapshot

ZONES = 10
REPLICAS = 50
REQUESTS = {"memory": "1Gi"}


@dataclass
class Throughput:
    # These three are from the first binding to the last.
    pods_per_second: float
    cpu_ms_per_pod: float
    servers_cpu_ms_per_pod: float
    # These two are from the scheduler's start, so they have what it decides before its first binding is seen.
    pods_per_second_in_all: float
    cpu_ms_per_pod_in_all: float
    peak_rss_mib: float


def nodes(count: int) -> list[Json]:
    return [node(f"n{index}", 32, {"memory": "128Gi"}, {ZONE: f"z{index % ZONES}"}) for index in range(count)]


def plain_pods(count: int) -> list[Json]:
    return [pod(f"pod-{index}", more=REQUESTS) for index in range(count)]


def constrained_pods(count: int) -> list[Json]:
    """Apps whose replicas each want a node to themselves, and are spread evenly over the zones."""

    def replica(index: int) -> Json:
        labels = {"app": f"app-{index // REPLICAS}"}
        rule = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        spread = [rule | {"labelSelector": {"matchLabels": labels}}]
        return pod(f"pod-{index}", 1, REQUESTS, labels=labels, affinity=apart(labels), topologySpreadConstraints=spread)

    return [replica(index) for index in range(count)]


def measure(snapshot: Snapshot, name: str, pods: int) -> Throughput:
    with snapshot.restored(durable=True) as plane, closing(watch(plane.api, PODS, BOUND, metadata_only=True)) as seen:
        until("the server to fill its cache of pods", lambda: _is_cached(plane.api))
        started = time.monotonic()
        with SCHEDULERS[name](plane) as scheduler:

            def clocks() -> list[float]:
                servers = plane.api_server.cpu_seconds() + plane.etcd.cpu_seconds()
                return [time.monotonic(), scheduler.cpu_seconds(), servers]

            with scheduler.blamed():
                bound = {key_of(next(seen))}
                first = clocks()
                while len(bound) < pods:
                    bound.add(key_of(next(seen)))
            last = clocks()
            seconds, cpu, servers_cpu = (end - start for start, end in zip(first, last, strict=True))
            return Throughput(
                pods_per_second=(pods - 1) / seconds,
                cpu_ms_per_pod=1000 * cpu / (pods - 1),
                servers_cpu_ms_per_pod=1000 * servers_cpu / (pods - 1),
                pods_per_second_in_all=pods / (last[0] - started),
                cpu_ms_per_pod_in_all=1000 * last[1] / pods,
                peak_rss_mib=scheduler.peak_rss_mib(),
            )


def _is_cached(api: Api) -> bool:
    try:
        api.call("GET", f"{PODS}?fieldSelector={BOUND}&resourceVersion=0")
    except ApiError as error:
        if error.status != 429:
            raise
        return False
    return True
