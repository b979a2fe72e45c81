"""Reads the node and pod lists of Alibaba's GPU trace of 2023."""

import csv
import random
from pathlib import Path

from rig.api import Json
from rig.objects import GPU, node, nodes_with, pod, required


def gpus_of(item: Json) -> int:
    """The GPUs that a node has, or that a pod asks for."""
    is_node = item["kind"] == "Node"
    amounts = item["status"]["allocatable"] if is_node else item["spec"]["containers"][0]["resources"]["requests"]
    return int(amounts[GPU])


def nodes(file: Path, count: int, dice: random.Random) -> list[Json]:
    """A sample of the nodes that have GPUs, or all of them if there are no more than `count`."""
    rows = [row for row in _rows(file, "gpu") if int(row["gpu"])]
    return [
        node(row["sn"], f"{row['cpu_milli']}m", _resources(row, "gpu"), {"model": row["model"]})
        for row in dice.sample(rows, min(count, len(rows)))
    ]


def pods(file: Path, gpus: float, dice: random.Random) -> list[Json]:
    """Draws from the pods that want whole GPUs until they ask for `gpus`. The list itself would not fill the nodes."""
    rows = [row for row in _rows(file, "gpu_milli") if row["gpu_milli"] == "1000"]
    drawn: list[Json] = []
    while gpus > 0:
        row = dice.choice(rows)
        models = nodes_with("model", row["gpu_spec"].split("|"))
        affinity = {"nodeAffinity": required(models)} if row["gpu_spec"] else None
        drawn.append(pod(f"pod-{len(drawn):05}", f"{row['cpu_milli']}m", _resources(row, "num_gpu"), affinity=affinity))
        gpus -= gpus_of(drawn[-1])
    return drawn


def _resources(row: dict[str, str], gpu_column: str) -> Json:
    return {"memory": f"{row['memory_mib']}Mi", GPU: row[gpu_column]}


def _rows(file: Path, column: str) -> list[dict[str, str]]:
    with file.open(newline="") as text:
        rows = list(csv.DictReader(text))
    if not rows or column not in rows[0]:
        raise ValueError(f"{file} has no rows with the column {column}")
    return rows
