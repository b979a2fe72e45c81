"""One master binds at a time. Each has a quota that the other lacks, so a binding shows who made it."""

from rig.case import ClusterTest
from rig.master import LEASE, Master
from rig.objects import node, pod


class Lease(ClusterTest):
    def holder(self):
        return self.now(LEASE)["spec"].get("holderIdentity")

    def test_a_standby_binds_only_once_it_holds_the_lease_and_the_deposed_master_stops(self):
        early, for_second = pod("early", namespace="gamma"), pod("for-second", cpu=2)
        for_first = pod("for-first", cpu=2, namespace="beta")
        self.api.create(node("n1", cpu=8), early)
        first = self.start_master('roles.alpha.limit = "cpus:1"')
        self.bound(early)
        first_holder = self.holder()

        second = self.enterContext(Master(self.plane, 'roles.beta.limit = "cpus:1"'))
        self.masters.append(second)
        self.api.create(for_second)
        self.waits(for_second, "OverQuota")
        self.assert_stays_pending(for_second)
        self.assertEqual(self.holder(), first_holder)
        self.until("a warning", lambda: "does not hold the Lease" in second.attempt("status").stdout)
        status = first.ask("status")
        self.assertEqual((status["warnings"], status["agents"], status["disconnected_agents"]), ([], 1, 0))

        first.pause()
        self.bound(for_second)
        self.assertNotEqual(self.holder(), first_holder)

        # The first master wakes up to a pod that it would bind, and has not yet seen that it lost the Lease.
        self.api.create(for_first)
        first.resume()
        self.waits(for_first, "OverQuota")
        self.assert_stays_pending(for_first)
        self.assertNotEqual(self.holder(), first_holder)
        self.assert_books_right(second)

    def test_a_master_that_is_stopped_gives_up_the_lease_and_leaves_its_pods(self):
        running = pod("running")
        self.api.create(node("n1"), running)
        master = self.start_master()
        self.start(running)

        self.assertEqual(master.stop(), 0)
        self.assertFalse(self.holder())
        self.assertEqual(self.terminating(), [])

        master.start()
        master.wait_until_serving()
        self.assert_books_right(master)
