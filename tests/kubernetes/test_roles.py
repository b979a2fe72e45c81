"""Quota, and the queues that pods may choose."""

from rig.case import ClusterTest
from rig.objects import node, pod


class Roles(ClusterTest):
    def test_a_pod_over_quota_does_not_ask_for_a_node(self):
        within, beyond, other = pod("within", cpu=2), pod("beyond", cpu=2), pod("other", cpu=2, namespace="beta")
        self.api.create(node("n1", cpu=6), within)
        master = self.start_master('roles.alpha.limit = "cpus:3"')
        self.bound(within)

        self.api.create(beyond, other)
        self.bound(other)
        self.assertIn("alpha", self.waits(beyond, "OverQuota"))
        self.assertIn("limit", [finding["code"] for finding in master.ask("explain", "alpha/beyond")["findings"]])

        master.ask("quota", "set", "alpha", "--limit=cpus:4")
        self.bound(beyond)

        # The node is full too, but another would not help.
        last = pod("last", cpu=2)
        self.api.create(last)
        self.waits(last, "OverQuota")
        master.ask("quota", "remove", "alpha")
        self.waits(last, "Unschedulable")
        self.assert_books_right(master)

    def test_a_pod_behind_another_waits_for_its_turn(self):
        running, first, second = pod("running", cpu=3), pod("first", cpu=4), pod("second")
        self.api.create(node("n1"), running)
        self.start_master('allocator.policy = "fifo"')
        self.bound(running)

        self.api.create(first, second)
        self.waits(first, "Unschedulable")
        self.waits(second, "WaitingForTurn")
        self.finish(running)
        self.bound(first)

    def test_a_label_chooses_only_among_the_queues_of_its_namespace(self):
        roles = [
            (pod("plain"), "alpha"),
            (pod("ours", labels={"queue": "eng.ml"}), "eng/ml"),
            (pod("yunikorn", labels={"yunikorn.apache.org/queue": "root.eng.ml"}), "eng/ml"),
            (pod("ignored", namespace="beta", labels={"queue": "eng.ml"}), "beta"),
        ]
        intruder = pod("intruder", labels={"queue": "finance"})
        pods = [each for each, _ in roles]
        self.api.create(node("n1", cpu=8), intruder, *pods)
        master = self.start_master('kubernetes.queues.alpha = ["eng/ml"]')

        self.bound(*pods)
        charged = {task["id"].split("/")[1]: task["role"] for task in master.ask("tasks")["tasks"]}
        self.assertEqual(charged, {each["metadata"]["name"]: role for each, role in roles})
        self.assertIn("finance", self.waits(intruder, "QueueNotAllowed"))

        self.api.patch(intruder, {"metadata": {"labels": {"queue": "root.eng.ml"}}})
        self.bound(intruder)
        self.assertEqual(master.role("eng/ml")["used"]["cpus"], 3)
