"""Gangs start whole or not at all, by each convention."""

import time

from rig.admission import refusing_to_bind
from rig.case import ClusterTest
from rig.gangs import define_pod_groups, pod_group, pod_group_members, yunikorn_members
from rig.objects import HOSTNAME, ZONE, apart, node, pod, required
from rig.pods import key_of, node_of


class AnyConvention:
    """Its subclasses have `gang`, which prepares a gang of pods of these sizes and returns them, not yet created."""

    def test_members_of_different_sizes_wait_for_the_last_to_arrive(self):
        *early, last = self.gang("job", [1, 1, 4, 2])
        self.api.create(node("n1", cpu=4), node("n2", cpu=3), node("n3", cpu=1), *early)
        master = self.start_master()
        for member in early:
            self.waits(member, "WaitingForGang")

        # The gang fills the cluster, and fits only if the small members leave the largest node alone.
        self.api.create(last)
        self.assertEqual(self.bound(*early, last)[2:], ["n1", "n2"])
        self.assert_books_right(master)

    def test_members_are_packed_where_no_order_of_sizes_would_fit_them(self):
        members = self.gang("job", [3, 3, 2, 2, 2, 2])
        self.api.create(node("n1", cpu=7), node("n2", cpu=7), *members)
        master = self.start_master()
        self.assertCountEqual(self.bound(*members)[:2], ["n1", "n2"])
        self.assert_books_right(master)

    def test_members_keep_away_from_each_other(self):
        members = self.gang("job", [1, 1, 2], affinity=apart({"gang": "job"}))
        self.api.create(node("n1"), node("n2"), *members)
        master = self.start_master()
        for member in members:
            self.waits(member, "Unschedulable")

        self.api.create(node("n3"))
        self.assertCountEqual(self.bound(*members), ["n1", "n2", "n3"])
        self.assert_books_right(master)

    def test_large_members_may_have_to_be_near_a_small_one(self):
        leader, *workers = self.gang("job", [1, 2, 2])
        leader["metadata"]["labels"] = leader["metadata"]["labels"] | {"leads": "job"}
        near_leader = required([{"labelSelector": {"matchLabels": {"leads": "job"}}, "topologyKey": HOSTNAME}])
        for worker in workers:
            worker["spec"]["affinity"] = {"podAffinity": near_leader}
        self.api.create(node("n1", cpu=5), node("n2", cpu=5), leader, *workers)
        self.start_master()
        self.assertEqual(len(set(self.bound(leader, *workers))), 1)

    def test_members_that_must_share_a_zone_find_the_one_that_holds_them(self):
        together = required([{"labelSelector": {"matchLabels": {"gang": "job"}}, "topologyKey": ZONE}])
        members = self.gang("job", [2, 2, 2], affinity={"podAffinity": together})
        zones = {"a1": "a", "b1": "b", "b2": "b", "c1": "c", "c2": "c", "c3": "c"}
        self.api.create(*(node(name, cpu=2, labels={ZONE: zone}) for name, zone in zones.items()), *members)
        master = self.start_master()
        self.assertCountEqual(self.bound(*members), ["c1", "c2", "c3"])
        self.assert_books_right(master)

    def test_pods_of_an_earlier_run_do_not_count(self):
        earlier = self.gang("job", [1, 1])
        self.api.create(node("n1"), *earlier)
        self.start_master()
        self.bound(*earlier)
        self.finish(*earlier)
        # The API server's times are in whole seconds.
        time.sleep(1.1)

        first, second = (
            each | {"metadata": each["metadata"] | {"name": f"again-{n}"}} for n, each in enumerate(earlier)
        )
        self.api.create(first)
        self.waits(first, "WaitingForGang")
        self.api.create(second)
        self.bound(first, second)

    def test_only_the_gangs_that_a_limit_lets_start_ask_for_nodes(self):
        # Pods that were made in the same second are listed by name.
        within, beyond = self.gang("first", [2, 2]), self.gang("second", [2, 2])
        self.api.create(node("n1", cpu=1), *within, *beyond)
        self.start_master('roles.alpha.limit = "cpus:6"')
        for member in within:
            self.waits(member, "Unschedulable")
        for member in beyond:
            self.waits(member, "OverQuota")

    def test_a_gang_that_does_not_fit_takes_nothing(self):
        members, small = self.gang("job", [3, 3, 3]), pod("small", cpu=2)
        self.api.create(node("n1"), node("n2"), *members)
        master = self.start_master()
        for member in members:
            self.waits(member, "Unschedulable")

        self.api.create(small)
        self.bound(small)
        self.assertEqual(list(master.placements()), ["alpha/small"])
        self.assert_books_right(master)

        self.api.create(node("n3"))
        self.finish(small)
        self.bound(*members)

    def test_a_gang_that_is_bound_in_part_is_evicted_after_its_timeout(self):
        *accepted, refused = self.gang("job", [1, 1, 1], timeout_seconds=2)
        self.enterContext(refusing_to_bind(self.api, refused))
        self.api.create(node("n1"), *accepted, refused)
        master = self.start_master()

        self.bound(*accepted)
        self.until("the bound members to be evicted", lambda: len(self.terminating()) == 2)
        self.assertCountEqual(map(key_of, self.terminating()), map(key_of, accepted))
        self.assertIsNone(node_of(self.now(refused)))

        whole_node = pod("whole-node", cpu=4)
        for member in accepted:
            self.api.delete(member)
        self.api.create(whole_node)
        self.bound(whole_node)
        self.assert_books_right(master)


class PodGroups(AnyConvention, ClusterTest):
    def gang(self, name, cpus, timeout_seconds=60, **spec):
        define_pod_groups(self.plane)
        self.api.create(pod_group(name, len(cpus), timeout_seconds))
        return pod_group_members(name, cpus, **spec)

    def test_the_definition_and_the_group_may_come_after_the_pods(self):
        members = pod_group_members("job", [1, 1])
        self.api.create(node("n1"), *members)
        self.start_master()
        self.assertIn("job", self.waits(members[0], "WaitingForGang"))

        define_pod_groups(self.plane)
        self.api.create(pod_group("job", 2))
        self.bound(*members)

    def test_members_beyond_the_minimum_start_as_room_comes(self):
        define_pod_groups(self.plane)
        members = pod_group_members("job", [2, 2, 2])
        self.api.create(node("n1"), pod_group("job", 2), *members)
        master = self.start_master()
        self.until("the minimum to be bound", lambda: sum(bool(node_of(self.now(each))) for each in members) == 2)

        self.api.create(node("n2"))
        self.assertCountEqual(self.bound(*members), ["n1", "n1", "n2"])
        self.assert_books_right(master)

    def test_a_refused_binding_is_tried_again_and_keeps_the_gang(self):
        *accepted, refused = self.gang("job", [1, 1, 1], timeout_seconds=600)
        with refusing_to_bind(self.api, refused):
            self.api.create(node("n1"), *accepted, refused)
            master = self.start_master()
            self.bound(*accepted)
            self.assert_stays_pending(refused)

        self.bound(refused)
        self.assertEqual(self.terminating(), [])
        self.assert_books_right(master)


class YuniKorn(AnyConvention, ClusterTest):
    def gang(self, name, cpus, timeout_seconds=60, **spec):
        return yunikorn_members(name, cpus, timeout_seconds, **spec)

    def test_an_annotation_that_cannot_be_read_is_named(self):
        [member], plain = yunikorn_members("job", [1]), pod("plain")
        member["metadata"]["annotations"]["yunikorn.apache.org/task-groups"] = "[{"
        self.api.create(node("n1"), member, plain)
        self.start_master()

        self.bound(plain)
        self.assertIn("task-groups", self.waits(member, "WaitingForGang"))
