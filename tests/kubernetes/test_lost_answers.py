"""The answer to a binding or an eviction does not always say what has become of the pod."""

from rig.api import path_of
from rig.case import ClusterTest
from rig.objects import node, pod
from rig.proxy import Proxy

PREEMPTING = """
allocator.settings.lend = true
reclaimer = { policy = "preempt", settings = { grace = "100ms" } }
roles.beta.guarantee = "cpus:2"
preemption.allow = true
"""


class LostAnswers(ClusterTest):
    def setUp(self):
        super().setUp()
        self.proxy = self.enterContext(Proxy(self.api))

    def check_that_a_landed_binding_keeps_its_room(self, code, is_readable):
        first, second = pod("first", cpu=2), pod("second", cpu=2)
        binding, pods = f"{path_of(first)}/binding", path_of(first).rpartition("/")[0]
        self.proxy.unanswered.add(binding)
        self.proxy.refusals = {binding: code} if is_readable else {binding: code, pods: code}
        self.api.create(node("n1", cpu=2), first, second)
        master = self.start_master(proxy=self.proxy.url)

        self.bound(first)
        # Internal errors count as a refusal once there have been five after the lost answer.
        self.until("the binding to be refused", lambda: self.proxy.refused.count(binding) >= (5 if code == 500 else 1))
        self.assert_stays_pending(second)

        self.proxy.refusals = {}
        self.proxy.pods_are_watched.set()
        self.assert_books_right(master)
        self.finish(first)
        self.bound(second)

    def test_a_server_that_has_restarted_refuses_everything_until_it_knows_our_rights(self):
        self.check_that_a_landed_binding_keeps_its_room(403, is_readable=False)

    def test_admission_refuses_the_repetition_of_a_binding_that_has_landed(self):
        self.check_that_a_landed_binding_keeps_its_room(422, is_readable=True)

    def test_internal_errors_follow_a_binding_that_has_landed(self):
        self.check_that_a_landed_binding_keeps_its_room(500, is_readable=True)

    def test_a_webhook_that_refuses_with_a_conflict_does_not_hold_room_for_good(self):
        refused, other = pod("refused", cpu=2), pod("other", cpu=2)
        self.proxy.refusals[f"{path_of(refused)}/binding"] = 409
        self.api.create(node("n1", cpu=2), refused)
        master = self.start_master(proxy=self.proxy.url)
        self.assertIn("the proxy says no", self.waits(refused, "SchedulerError"))

        self.api.create(other)
        self.bound(other)
        self.assert_books_right(master)

    def test_an_eviction_that_has_landed_is_not_followed_by_another(self):
        borrowers, owner = [pod("a", cpu=2), pod("b", cpu=2)], pod("owner", cpu=2, namespace="beta")
        evictions = {f"{path_of(each)}/eviction" for each in borrowers}
        self.proxy.unanswered |= evictions
        self.proxy.refusals = dict.fromkeys(evictions, 403)
        self.api.create(node("n1", cpu=4), *borrowers)
        self.start_master(PREEMPTING, proxy=self.proxy.url)
        self.start(*borrowers)
        self.api.create(owner)

        self.until("the eviction to be refused", lambda: self.proxy.refused)
        # The reclaimer looks once a second.
        for _ in range(3):
            self.assert_stays_pending(owner)
        [victim] = self.terminating()
        self.proxy.pods_are_watched.set()
        self.api.delete(victim)
        self.bound(owner)
