"""Pods are bound, and the books follow the cluster. The differential test covers the placement rules themselves."""

from rig.case import ClusterTest
from rig.components import job_controller
from rig.objects import DEFAULT_SCHEDULER, GPU, foreign_pod, new, node, pod
from rig.pods import PODS, condition, node_of


class Placement(ClusterTest):
    def test_a_job_from_the_controller_manager_runs_to_its_end(self):
        self.api.create(node("n1", cpu=2))
        master = self.start_master()
        self.enterContext(job_controller(self.plane))
        template = {"spec": pod("any", restartPolicy="Never")["spec"]}
        spec = {"completions": 5, "parallelism": 3, "template": template}
        job = new("batch/v1", "Job", {"name": "train", "namespace": "alpha"}, spec=spec)
        self.api.create(job)

        def is_complete():
            running = [each for each in self.api.items(PODS) if node_of(each) and each["status"]["phase"] == "Pending"]
            self.assertLessEqual(len(running), 2)
            self.finish(*running)
            return condition(self.now(job), "Complete")

        self.until("the Job to complete", is_complete)
        self.assertEqual(self.now(job)["status"]["succeeded"], 5)
        self.assert_books_right(master)

    def test_bound_pods_are_tasks_of_their_namespace(self):
        ours = pod("ours", cpu="1500m", more={"memory": "1Gi"}, namespace="beta")
        theirs = pod("theirs", schedulerName=DEFAULT_SCHEDULER)
        self.api.create(node("n1"), theirs)
        master = self.start_master()
        self.api.create(ours)

        self.assertEqual(self.bound(ours), ["n1"])
        [task] = master.ask("tasks")["tasks"]
        self.assertEqual((task["id"], task["role"], task["framework_id"]), ("beta/ours", "beta", "kubernetes"))
        self.assertEqual(task["resources"], {"cpus": 1.5, "mem": 1024, "pods": 1})
        self.assertEqual((node_of(self.now(theirs)), condition(self.now(theirs))), (None, {}))
        refused = master.attempt("run", "--detach", "--", "true")
        self.assertEqual(refused.returncode, 1)
        self.assertIn("Kubernetes", refused.stderr)

    def test_a_terminating_pod_keeps_its_room_and_its_name_can_come_back(self):
        first, second = pod("first", cpu=4), pod("second", cpu=4)
        self.api.create(node("n1"), first)
        master = self.start_master()
        self.start(first)

        self.api.delete(first, grace_seconds=600)
        self.api.create(second)
        self.waits(second, "Unschedulable")
        self.api.delete(first)
        self.bound(second)

        self.api.delete(second)
        self.api.create(second)
        self.bound(second)
        self.assert_books_right(master)

    def test_other_schedulers_can_overdraw_a_node(self):
        early, late = pod("early"), pod("late")
        memory_only = pod("memory-only", cpu=0, more={"memory": "1Gi"})
        foreign = [foreign_pod("f1", "n1", cpu=3), foreign_pod("f2", "n1", cpu=3)]
        self.api.create(node("n1"), early)
        master = self.start_master()
        self.bound(early)

        self.api.create(*foreign, late, memory_only)
        self.bound(memory_only)
        self.waits(late, "Unschedulable")
        self.assertEqual(self.terminating(), [])
        self.assert_books_right(master)

        # The others still hold 6 of the 4 CPUs, so what ours gives back is not free.
        self.finish(early)
        self.assert_books_right(master)
        self.assert_stays_pending(late)

        self.finish(foreign[0])
        self.bound(late)
        self.assertEqual(master.role("other_schedulers")["reserved"]["cpus"], 3)
        self.assert_books_right(master)

    def test_a_pod_that_came_before_its_node_counts_on_it(self):
        master = self.start_master()
        big, small = pod("big", cpu=2), pod("small")
        self.api.create(foreign_pod("foreign", "n1", cpu=3), big)
        self.waits(big, "Unschedulable")

        self.api.create(node("n1"), small)
        self.bound(small)
        self.waits(big, "Unschedulable")
        self.assert_books_right(master)

    def test_gpus_that_appear_later_are_used(self):
        machine = node("n1")
        first, second, third = (pod(name, more={GPU: "1"}) for name in ["first", "second", "third"])
        self.api.create(machine, first, second)
        master = self.start_master()
        self.assertIn("gpu", self.waits(first, "Unschedulable"))

        self.api.patch_status(machine, {"capacity": {GPU: "2"}, "allocatable": {GPU: "2"}})
        self.bound(first, second)
        self.api.create(third)
        self.waits(third, "Unschedulable")
        self.assertEqual(master.role("alpha")["used"]["gpus"], 2)

        # A device fails, and both pods stay. The end of one then frees nothing.
        self.api.patch_status(machine, {"allocatable": {GPU: "1"}})
        # Nodes are watched in one stream, so the master has heard of the device once it has the later node.
        self.api.create(node("n2"))
        self.until("the master to hear of n2", lambda: master.ask("status")["agents"] == 2)
        self.finish(first)
        self.assert_books_right(master)
        self.assert_stays_pending(third)
        self.assertEqual(self.terminating(), [])

    def test_a_gated_pod_is_placed_by_its_spec_when_the_gate_is_removed(self):
        gated = pod("gated", schedulingGates=[{"name": "example.com/admission"}])
        later = pod("later")
        self.api.create(node("n1"), node("n2", cpu=64, labels={"pool": "large"}), gated, later)
        self.start_master()
        self.bound(later)
        self.assert_stays_pending(gated)
        self.waits(gated, "SchedulingGated")

        self.api.patch(gated, {"spec": {"nodeSelector": {"pool": "large"}}})
        self.api.patch(gated, {"spec": {"schedulingGates": None}})
        self.assertEqual(self.bound(gated), ["n2"])
