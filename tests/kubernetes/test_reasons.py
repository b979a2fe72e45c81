"""A pod that waits says why."""

from rig.case import ClusterTest
from rig.objects import CSI_DRIVER, bound_volume, claim, mounting, new, node, pod
from rig.pods import condition


class Reasons(ClusterTest):
    def test_explain_and_describe_say_why_a_pod_waits(self):
        placed, huge = pod("placed"), pod("huge", cpu=64)
        picky = pod("picky", nodeSelector={"pool": "tainted"})
        tainted = node("n2", labels={"pool": "tainted"}, taints=[{"key": "repair", "effect": "NoSchedule"}])
        self.api.create(node("n1"), tainted, placed, huge, picky)
        master = self.start_master()

        self.assertIn("too little cpu", self.waits(huge, "Unschedulable"))
        self.assertIn("taint", self.waits(picky, "Unschedulable"))
        for name, word in [("huge", "cpus"), ("picky", "taint")]:
            findings = master.ask("explain", f"alpha/{name}")["findings"]
            self.assertIn(word, " ".join(finding["text"] for finding in findings))
        self.bound(placed)
        self.assertEqual(master.ask("explain", "alpha/placed")["task"]["hostname"], "n1")
        self.assertEqual(master.attempt("explain", "alpha/absent").returncode, 1)

        self.until("an event", lambda: "FailedScheduling" in self.events(huge))
        described = self.plane.kubectl("describe", "pod", "huge", "--namespace=alpha")
        self.assertRegex(described, "FailedScheduling.*too little cpu")

    def test_a_reason_that_stays_the_same_is_not_written_again(self):
        huge = pod("huge", cpu=64)
        self.api.create(node("n1"), huge)
        self.start_master()
        self.waits(huge, "Unschedulable")
        version = self.now(huge)["metadata"]["resourceVersion"]

        for name in ["later", "last"]:
            other = pod(name, cpu=65)
            self.api.create(other)
            self.waits(other, "Unschedulable")
        self.assertEqual(self.now(huge)["metadata"]["resourceVersion"], version)
        self.assertEqual(self.events(huge), ["FailedScheduling"])

    def test_what_cannot_be_placed_rightly_stays_pending(self):
        late = new(
            "storage.k8s.io/v1",
            "StorageClass",
            {"name": "late"},
            provisioner=CSI_DRIVER,
            volumeBindingMode="WaitForFirstConsumer",
        )
        late_volume = pod("late-volume", volumes=mounting("late"))
        device = pod("device", resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}])
        self.api.create(node("n1"), late, claim("late", storageClassName="late"), late_volume, device)
        self.start_master()

        self.assertIn("late", self.waits(late_volume, "Unsupported"))
        self.assertIn("claim", self.waits(device, "Unsupported").lower())

    def test_a_pod_waits_for_its_claim(self):
        user = pod("user", volumes=mounting("data"))
        self.api.create(node("n1"), user)
        self.start_master()
        self.assertIn("data", self.waits(user, "WaitingForVolume"))

        self.api.create(*bound_volume("data"))
        self.bound(user)
        self.assertEqual(condition(self.now(user))["status"], "True")

    def test_absurd_requests_hold_up_nobody(self):
        absurd = [
            pod("cpu", cpu="9e18"),
            pod("memory", more={"memory": "7Ei"}),
            pod("unknown", more={"example.com/unheard-of": "1"}),
        ]
        plain = pod("plain")
        self.api.create(node("n1"), *absurd, plain)
        master = self.start_master()

        self.bound(plain)
        for each in absurd:
            self.waits(each, "Unschedulable")
        self.assert_books_right(master)
