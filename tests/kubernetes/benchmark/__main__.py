"""Measures Apportion beside kube-scheduler, on a real API server and etcd. It wants a machine that is otherwise idle.

plain        a backlog of pods with no rules
constrained  a backlog of pods with anti-affinity and spread
gpus         GPUs allocated to the whole-GPU pods of Alibaba's trace of 2023, which needs --gpu-nodes and --gpu-pods
"""

import argparse
import random
import signal
import tempfile
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from rig.paths import APPORTION

from . import alibaba, packing, throughput
from .schedulers import BASELINE, SCHEDULERS
from .snapshot import Snapshot

BACKLOGS = {"plain": throughput.plain_pods, "constrained": throughput.constrained_pods}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("bench", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    option = parser.add_argument
    option("--part", action="append", choices=[*BACKLOGS, "gpus"], help="run only this; may be repeated")
    option("--scheduler", action="append", choices=SCHEDULERS, help="run only this; may be repeated")
    option("--nodes", type=int, default=1000, help="nodes of 32 CPUs for a backlog (%(default)s)")
    option("--pods", type=int, default=5000, help="pods of 1 CPU in a backlog (%(default)s)")
    option("--gpu-nodes", type=Path, metavar="CSV", help="such as openb_node_list_gpu_node.csv")
    option("--gpu-pods", type=Path, metavar="CSV", help="such as openb_pod_list_default.csv")
    option("--sample", type=int, default=200, help="how many of the trace's nodes to use (%(default)s)")
    option("--fill", type=int, default=130, help="the percentage of their GPUs that pods ask for (%(default)s)")
    option("--seed", type=int, default=1, help="decides the sample and the pods (%(default)s)")
    options = parser.parse_args()

    files = [options.gpu_nodes, options.gpu_pods]
    options.part = options.part or [*BACKLOGS, *(["gpus"] if any(files) else [])]
    if "gpus" in options.part and not all(file and file.is_file() for file in files):
        parser.error("--gpu-nodes and --gpu-pods must both name files")
    if options.nodes < throughput.REPLICAS or not 2 <= options.pods <= 16 * options.nodes:
        parser.error(f"a backlog needs {throughput.REPLICAS} nodes, at least 2 pods, and at most 16 pods a node")
    if min(options.sample, options.fill) < 1:
        parser.error("--sample and --fill must be at least 1")
    if not APPORTION.is_file():
        parser.error(f"there is no {APPORTION}: build it, or set APPORTION")
    return options


def report(title: str, names: list[str], measure: Callable[[str], throughput.Throughput | packing.Packing]) -> None:
    """Prints each scheduler's figures once it has run, with their ratio to those of kube-scheduler."""
    print(f"\n{title}", flush=True)
    figures: dict[str, dict[str, float]] = {}
    for name in sorted(names, key=list(SCHEDULERS).index):
        figures[name] = asdict(measure(name))
        print(f"  {name}")
        for figure, value in figures[name].items():
            baseline = figures.get(BASELINE, {}).get(figure)
            ratio = f"{value / baseline:9.3f}x" if baseline and name != BASELINE else ""
            print(f"    {figure:24}{value:10.2f}{ratio}", flush=True)


def run_backlog(part: str, options: argparse.Namespace, scratch: Path) -> None:
    snapshot = Snapshot(scratch, throughput.nodes(options.nodes) + BACKLOGS[part](options.pods))
    title = f"{options.pods} {part} pods on {options.nodes} nodes"
    names = options.scheduler or [BASELINE, "apportion"]
    report(title, names, lambda name: throughput.measure(snapshot, name, options.pods))


def run_gpus(options: argparse.Namespace, scratch: Path) -> None:
    dice = random.Random(options.seed)
    nodes = alibaba.nodes(options.gpu_nodes, options.sample, dice)
    gpus = sum(map(alibaba.gpus_of, nodes))
    pods = alibaba.pods(options.gpu_pods, gpus * options.fill / 100, dice)
    snapshot = Snapshot(scratch, nodes)
    title = f"{len(pods)} pods that ask for {options.fill}% of {gpus} GPUs on {len(nodes)} nodes"
    report(title, options.scheduler or list(SCHEDULERS), lambda name: packing.measure(snapshot, name, pods, gpus))


def main() -> None:
    options = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="apportion-kubernetes-") as scratch:
        for part in options.part:
            if part in BACKLOGS:
                run_backlog(part, options, Path(scratch))
            else:
                run_gpus(options, Path(scratch))


if __name__ == "__main__":
    main()
