"""The base of all tests: an empty cluster on one shared control plane, and what a kubelet would do."""

import atexit
import functools
import signal
import sys
import tempfile
import time
import unittest
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from . import objects
from .api import Json, path_of
from .cleaning import NAMESPACES, empty
from .control_plane import ControlPlane
from .master import Master
from .pods import PODS, condition, is_terminating, key_of, node_of, placements
from .waiting import until

T = TypeVar("T")

# How long a test watches for something that must not happen. A busy machine can only make such a test pass.
RESTRAINT_SECONDS = 1.5


@functools.cache
def shared_plane() -> ControlPlane:
    stack = ExitStack()
    atexit.register(stack.close)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="apportion-kubernetes-"))
    plane = stack.enter_context(ControlPlane(Path(directory)))
    plane.api.create(*map(objects.namespace, NAMESPACES))
    return plane


class ClusterTest(unittest.TestCase):
    def setUp(self) -> None:
        self.plane = shared_plane()
        self.api = self.plane.api
        self.masters: list[Master] = []
        empty(self.api)

    def run(self, result: unittest.TestResult | None = None) -> unittest.TestResult | None:
        """Prints the masters' logs after a failure, and ends the test's processes after an interruption too."""
        self.masters = []
        before = _failures(result)
        try:
            return super().run(result)
        finally:
            self.doCleanups()
            if _failures(result) > before:
                for master in self.masters:
                    print(f"--- The end of a master's log:\n{master.log_tail()}", file=sys.stderr)

    def start_master(
        self, config: str | None = None, deployment: str = "apportion", proxy: str | None = None
    ) -> Master:
        master = self.enterContext(Master(self.plane, config, deployment, proxy))
        self.masters.append(master)
        master.wait_until_serving()
        return master

    def until(self, what: str, probe: Callable[[], T | None]) -> T:
        """Waits as `waiting.until` does, and says how the pods stand if that fails."""
        try:
            return until(what, probe)
        except AssertionError as error:
            for pod in self.api.items(PODS)[:30]:
                error.add_note(f"{key_of(pod)}: {node_of(pod) or condition(pod)}")
            raise

    def now(self, item: Json) -> Json:
        return self.api.get(path_of(item))

    def bound(self, *pods: Json) -> list[str]:
        """Waits until the pods are bound, and returns their nodes."""

        def wait_for(pod: Json) -> str:
            return self.until(f"{key_of(pod)} to be bound", lambda: node_of(self.now(pod)))

        return list(map(wait_for, pods))

    def waits(self, pod: Json, reason: str) -> str:
        """Waits until the pod is pending for this reason, and returns the message."""

        def explained() -> Json | None:
            current = self.now(pod)
            self.assertIsNone(node_of(current), f"{key_of(pod)} is bound, and should wait as {reason}")
            return condition(current) if condition(current).get("reason") == reason else None

        found = self.until(f"{key_of(pod)} to wait as {reason}", explained)
        self.assertEqual(found["status"], "False")
        return str(found["message"])

    def assert_stays_pending(self, *pods: Json) -> None:
        """Gives the master time to bind the pods, and checks that it has not."""
        time.sleep(RESTRAINT_SECONDS)
        self.assertEqual([key_of(pod) for pod in pods if node_of(self.now(pod))], [])

    def terminating(self) -> list[Json]:
        return [pod for pod in self.api.items(PODS) if is_terminating(pod)]

    def events(self, pod: Json) -> list[str]:
        """The reasons of the pod's events."""
        namespace, name = key_of(pod).split("/")
        path = f"/api/v1/namespaces/{namespace}/events?fieldSelector=involvedObject.name%3D{name}"
        return [event["reason"] for event in self.api.items(path)]

    def start(self, *pods: Json) -> None:
        """Reports that the pods run, once they are bound. Until then no disruption budget protects them."""
        self.bound(*pods)
        for pod in pods:
            conditions = [*self.now(pod)["status"].get("conditions", []), {"type": "Ready", "status": "True"}]
            self.api.patch_status(pod, {"phase": "Running", "conditions": conditions})

    def finish(self, *pods: Json) -> None:
        for pod in pods:
            self.api.patch_status(pod, {"phase": "Succeeded"})

    def assert_books_right(self, master: Master) -> None:
        """Checks that the master's tasks come to be the bound pods, and that its audit is clean."""
        self.until("the books to match the pods", lambda: master.placements() == placements(self.api.items(PODS)))
        self.assertEqual(master.ask("audit")["discrepancies"], [])
        self.assertNotIn("panicked", master.log())


def _failures(result: unittest.TestResult | None) -> int:
    return len(result.failures) + len(result.errors) if result else 0
