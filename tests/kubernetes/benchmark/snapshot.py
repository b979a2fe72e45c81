"""Gives each run a new control plane with the same data."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rig.api import Json
from rig.control_plane import ControlPlane
from rig.objects import namespace


class Snapshot:
    """etcd's data for a cluster with these objects, kept under `scratch`."""

    def __init__(self, scratch: Path, items: list[Json]) -> None:
        self._scratch = scratch
        with ControlPlane(Path(tempfile.mkdtemp(dir=scratch))) as plane:
            plane.api.create(namespace("alpha"))
            plane.api.create_all(items)
            plane.api_server.kill()
            plane.etcd.stop()
        self._data = plane.directory / "etcd"

    @contextmanager
    def restored(self, durable: bool) -> Iterator[ControlPlane]:
        with tempfile.TemporaryDirectory(dir=self._scratch) as directory:
            shutil.copytree(self._data, Path(directory, "etcd"))
            with ControlPlane(Path(directory), durable) as plane:
                yield plane
