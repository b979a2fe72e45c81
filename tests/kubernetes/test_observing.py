"""An observer records what another scheduler does, with read rights only."""

import json

from rig.case import ClusterTest
from rig.components import kube_scheduler
from rig.master import LEASE
from rig.objects import DEFAULT_SCHEDULER, node, pod
from rig.paths import APPORTION
from rig.pods import condition, node_of
from rig.process import run


class Observing(ClusterTest):
    def test_the_workload_of_kube_scheduler_is_recorded_and_compared(self):
        first = [pod(f"first-{index}", cpu=4, schedulerName=DEFAULT_SCHEDULER) for index in range(2)]
        queued = pod("queued", cpu=4, namespace="beta", schedulerName=DEFAULT_SCHEDULER)
        ours = pod("ours", cpu="100m")
        self.api.create(node("n1", cpu=5), node("n2", cpu=5))
        self.enterContext(kube_scheduler(self.plane))
        observer = self.start_master(deployment="apportion-observer")
        recording = observer.root / "var/lib/apportion/recording.jsonl"

        def recorded(kind):
            whole_lines = recording.read_text().split("\n")[:-1]
            return [event for event in map(json.loads, whole_lines) if event["type"] == kind]

        self.until("the nodes to be recorded", lambda: len(recorded("agent")) >= 2)
        self.api.create(*first)
        self.start(*first)
        self.api.create(queued, ours)
        self.waits(queued, "Unschedulable")
        self.assert_stays_pending(queued, ours)
        self.finish(*first)
        self.start(queued)
        self.until("the starts to be recorded", lambda: len(recorded("task_started")) == 3)
        self.finish(queued)
        self.until("the ends to be recorded", lambda: len(recorded("task_ended")) == 3)
        self.assertEqual(observer.stop(), 0)

        self.assertCountEqual([event["hostname"] for event in recorded("task_started")], self.bound(*first, queued))
        self.assertCountEqual([job["role"] for job in recorded("job")], ["alpha", "alpha", "alpha", "beta"])
        self.assertEqual((node_of(self.now(ours)), condition(self.now(ours))), (None, {}))
        self.assertIsNone(self.api.find(LEASE))
        self.assertNotIn("forbidden", observer.log().lower())

        compared = run([APPORTION, "compare", f"--trace={recording}", "--allocator=drf,fifo", "--json"])
        report = json.loads(compared.stdout)
        # There is no telling how long the pod that never started would have run.
        self.assertEqual((report["jobs"], report["nodes"]), (3, 2))
        self.assertGreaterEqual(report["actual"]["metrics"]["max_wait_s"], 1)
