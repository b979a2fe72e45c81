"""The answer to a binding or an eviction does not always say what has become of the pod."""

import time

from rig.api import path_of
from rig.case import ClusterTest
from rig.gangs import define_pod_groups, pod_group, pod_group_members, yunikorn_members
from rig.master import LEASE
from rig.objects import new, node, pod
from rig.pods import key_of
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

    def test_a_binding_lands_after_its_repetition_was_refused(self):
        first, second = pod("first", cpu=2), pod("second", cpu=2)
        binding = f"{path_of(first)}/binding"
        self.proxy.straggling.add(binding)
        self.proxy.refusals[binding] = 403
        self.api.create(node("n1", cpu=2), first, second)
        master = self.start_master(proxy=self.proxy.url)

        self.until("the binding to be refused", lambda: self.proxy.refused)
        self.assert_stays_pending(first, second)
        self.proxy.lets_stragglers_go.set()
        self.bound(first)
        self.assert_books_right(master)

    def test_a_gang_that_is_bound_is_left_alone_while_the_watch_lags(self):
        members = yunikorn_members("job", [1, 1], timeout_seconds=1)
        self.proxy.pods_are_watched.clear()
        self.api.create(node("n1"), *members)
        self.start_master(proxy=self.proxy.url)
        self.start(*members)
        time.sleep(2.5)
        self.assertEqual(self.terminating(), [])

    def test_a_master_that_may_not_list_pod_groups_yet_does_not_take_them_for_absent(self):
        define_pod_groups(self.plane)
        bound, left = pod_group_members("job", [2, 2])
        self.api.create(node("n1", cpu=3), pod_group("job", 2, timeout_seconds=1), bound, left)
        self.api.post(f"{path_of(bound)}/binding", new("v1", "Binding", {"name": "job-0"}, target={"name": "n1"}))
        self.proxy.refusals["/apis/scheduling.x-k8s.io/v1alpha1/podgroups"] = 403
        self.start_master(proxy=self.proxy.url)

        self.until("the list to be refused again and again", lambda: len(self.proxy.refused) > 3)
        self.proxy.refusals = {}
        [victim] = self.until("the half-bound gang to be evicted", self.terminating)
        self.assertEqual(key_of(victim), key_of(bound))

    def test_no_right_to_pod_groups_is_needed_where_they_are_not_defined(self):
        group = "/apis/scheduling.x-k8s.io/v1alpha1"
        self.proxy.refusals = {f"{group}/podgroups": 403, group: 404}
        plain = pod("plain")
        self.api.create(node("n1"), plain)
        self.start_master(proxy=self.proxy.url)
        self.bound(plain)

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
        time.sleep(4)
        [victim] = self.terminating()
        self.proxy.pods_are_watched.set()
        self.api.delete(victim)
        self.bound(owner)

    def test_an_eviction_that_keeps_failing_is_not_carried_out_long_after(self):
        borrower, owner = pod("borrower", cpu=2), pod("owner", cpu=2, namespace="beta")
        self.proxy.refusals[f"{path_of(borrower)}/eviction"] = 503
        self.api.create(node("n1", cpu=2), borrower)
        master = self.start_master(PREEMPTING, proxy=self.proxy.url)
        self.start(borrower)
        self.api.create(owner)

        self.until("the eviction to be called off", lambda: "eviction refused" in master.log())
        self.api.delete(owner)
        self.proxy.refusals = {}
        time.sleep(2)
        self.assertEqual(self.terminating(), [])

    def preempt_half_of_a_gang(self, code, is_watched):
        """Returns the master once one member's eviction has landed, and the other's has been refused with `code`."""
        evicted, spared = yunikorn_members("job", [2, 2])
        self.proxy.refusals[f"{path_of(spared)}/eviction"] = code
        if not is_watched:
            self.proxy.unanswered.add(f"{path_of(evicted)}/eviction")
        self.api.create(node("n1", cpu=4), evicted, spared)
        master = self.start_master(PREEMPTING, proxy=self.proxy.url)
        self.start(evicted, spared)
        self.api.create(pod("owner", cpu=2, namespace="beta"))
        self.until("one member to be evicted", lambda: self.proxy.refused and self.terminating())
        return master

    def test_the_rest_of_a_gang_follows_although_its_refusal_came_before_the_news_of_the_others(self):
        master = self.preempt_half_of_a_gang(403, is_watched=False)
        self.until("the refusal", lambda: "eviction refused" in master.log())
        self.proxy.refusals = {}
        self.proxy.pods_are_watched.set()
        self.until("the other member to be evicted", lambda: len(self.terminating()) == 2)

    def test_the_rest_of_a_gang_follows_once_the_lease_is_back(self):
        master = self.preempt_half_of_a_gang(503, is_watched=True)
        self.proxy.refusals[path_of(LEASE)] = 503
        self.until("the Lease to be lost", lambda: "the Lease is lost" in master.log())
        self.proxy.refusals = {}
        self.until("the other member to be evicted", lambda: len(self.terminating()) == 2)
