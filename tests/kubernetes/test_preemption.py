"""The reclaimer takes room back for the guarantee of the namespace beta."""

from rig.case import ClusterTest
from rig.gangs import yunikorn_members
from rig.objects import HOSTNAME, ZONE, apart, foreign_pod, new, node, pod, required
from rig.pods import condition, key_of, node_of

WITHOUT_CONSENT = """
allocator.settings.lend = true
reclaimer = { policy = "preempt", settings = { grace = "100ms", priority = true } }
roles.beta.guarantee = "cpus:8"
"""
CONFIG = WITHOUT_CONSENT + "preemption.allow = true"


class Preemption(ClusterTest):
    def victim(self):
        [victim] = self.until("an eviction", self.terminating)
        return victim

    def assert_evicts_nobody(self, waiting):
        self.until("a reason", lambda: condition(self.now(waiting)) or self.terminating())
        self.assert_stays_pending(waiting)
        self.assertEqual([key_of(each) for each in self.terminating()], [])

    def priority_class(self, name, **fields):
        item = new("scheduling.k8s.io/v1", "PriorityClass", {"name": name}, value=1000, **fields)
        self.api.create(item)
        self.addCleanup(self.api.delete, item)
        # Admission refuses a pod whose class it has not heard of yet.
        self.until("the class to be known", lambda: self.api.would_create(pod("probe", priorityClassName=name)))
        return name

    def test_nothing_is_taken_for_a_gang_that_has_a_member_with_no_node(self):
        borrower = pod("borrower", cpu=4)
        self.api.create(node("n1"), borrower)
        self.start_master(CONFIG)
        self.start(borrower)
        large, small = yunikorn_members("job", [3, 1], namespace="beta")
        small["spec"]["nodeSelector"] = {"pool": "none"}
        self.api.create(large, small)
        self.assert_evicts_nobody(large)

    def borrow(self, config, *nodes, free=()):
        """Starts a master, with a borrower that fills each node but the `free` ones, and has its name."""
        names = {each["metadata"]["name"]: each["status"]["capacity"]["cpu"] for each in nodes}
        borrowers = [pod(name, cpu, nodeSelector={HOSTNAME: name}) for name, cpu in names.items() if name not in free]
        self.api.create(*nodes, *borrowers)
        master = self.start_master(config)
        self.start(*borrowers)
        return master

    def evict_until_bound(self, *pods):
        """Does the kubelets' part, and returns the names of the victims."""
        victims = set()

        def are_bound():
            for victim in self.terminating():
                victims.add(victim["metadata"]["name"])
                self.api.delete(victim)
            return all(node_of(self.now(each)) for each in pods)

        self.until("the pods to be bound", are_bound)
        return sorted(victims)

    def test_each_part_of_a_gang_gets_its_victims(self):
        master = self.borrow(CONFIG, node("n1"), node("n2"), node("n3"))
        self.assertEqual(len(self.evict_until_bound(*self.gang([4, 2]))), 2)
        self.assert_books_right(master)

    def test_members_that_must_be_apart_get_theirs_on_different_nodes(self):
        master = self.borrow(CONFIG, node("n1"), node("n2"), node("n3"))
        members = self.gang([2, 2], affinity=apart({"gang": "job"}))
        self.assertEqual(self.evict_until_bound(*members), sorted(self.bound(*members)))
        self.assert_books_right(master)

    def test_a_gang_evicts_only_in_a_zone_that_can_hold_it(self):
        nodes = [node(name, 2, labels={ZONE: name[0]}) for name in ["a1", "b1", "b2", "c1"]]
        master = self.borrow(CONFIG, *nodes, free=["a1"])
        near = {"podAffinity": required([{"labelSelector": {"matchLabels": {"gang": "job"}}, "topologyKey": ZONE}])}
        self.assertEqual(self.evict_until_bound(*self.gang([2, 2], affinity=near)), ["b1", "b2"])
        self.assert_books_right(master)

    def test_room_that_a_gang_holds_while_its_victims_end_is_not_idle(self):
        self.borrow(CONFIG.replace("priority = true", 'idle = "1ms"'), node("n1", 3), node("n2", 2), free=["n1"])
        members = self.gang([3, 2])
        victim = self.victim()
        self.api.create(opportunist := pod("opportunist", cpu=3))
        self.waits(opportunist, "Unschedulable")
        self.assert_stays_pending(opportunist)
        self.api.delete(victim)
        self.assertEqual(self.bound(*members), ["n1", "n2"])

    def test_nothing_is_evicted_for_a_gang_that_could_not_start_whole(self):
        master = self.borrow(CONFIG + '\nroles.beta.limit = "cpus:8"', node("n1"), node("n2"), node("n3", 2))
        members = self.gang([4, 4, 1])

        def has_failed():
            findings = master.ask("explain", key_of(members[0]))["findings"]
            return any("no place for job-2" in finding["text"] for finding in findings)

        self.until("the attempt to fail", lambda: has_failed() or self.terminating())
        self.assert_evicts_nobody(members[0])
        # Those that were marked may still be victims.
        self.api.create(owner := pod("owner", cpu=4, namespace="beta"))
        self.assertEqual(len(self.evict_until_bound(owner)), 1)
        self.assert_books_right(master)

    def gang(self, cpus, **spec):
        members = yunikorn_members("job", cpus, namespace="beta", **spec)
        self.api.create(*members)
        return members

    def test_a_node_that_is_tainted_while_a_gang_holds_it_is_not_used(self):
        borrower = pod("borrower", cpu=2)
        self.api.create(node("n2", cpu=2), borrower)
        self.start_master(CONFIG)
        self.start(borrower)
        large, small = yunikorn_members("job", [3, 2], namespace="beta")
        self.api.create(node("n1", cpu=3), large, small)
        victim = self.victim()

        self.api.patch(node("n1"), {"spec": {"taints": [{"key": "broken", "effect": "NoSchedule"}]}})
        self.assert_stays_pending(large, small)
        self.api.delete(victim)
        self.assert_stays_pending(large, small)
        self.api.patch(node("n1"), {"spec": {"taints": []}})
        self.assertEqual(self.bound(large, small), ["n1", "n2"])

    def test_room_is_taken_back_and_kept_for_the_nominated_pod(self):
        borrowers = [pod("one", cpu=2), pod("two", cpu=2)]
        owner, opportunist = pod("owner", cpu=2, namespace="beta"), pod("opportunist", cpu=2)
        self.api.create(node("n1"), *borrowers)
        master = self.start_master(CONFIG)
        self.start(*borrowers)

        self.api.create(opportunist, owner)
        victim = self.victim()
        self.until("the nomination", lambda: self.now(owner)["status"].get("nominatedNodeName") == "n1")
        self.until(
            "the victim to be told why",
            lambda: condition(self.now(victim), "DisruptionTarget").get("reason") == "PreemptionByScheduler",
        )
        self.until("an event", lambda: "Preempted" in self.events(victim))

        # While the victim terminates, its room is not free and no other is taken.
        self.assert_stays_pending(owner)
        self.assertEqual(len(self.terminating()), 1)

        self.api.delete(victim)
        self.bound(owner)
        self.waits(opportunist, "Unschedulable")
        self.assertEqual(self.terminating(), [])
        self.assert_books_right(master)

    def test_nothing_is_evicted_without_consent(self):
        borrower, owner = pod("borrower", cpu=4), pod("owner", cpu=4, namespace="beta")
        self.api.create(node("n1"), borrower)
        self.start_master(WITHOUT_CONSENT)
        self.start(borrower)

        self.api.create(owner)
        self.assert_evicts_nobody(owner)

    def test_a_disruption_budget_is_kept(self):
        exposed, guarded = pod("exposed", cpu=4), pod("guarded", cpu=4, labels={"app": "db"})
        first, second = (pod(name, cpu=4, namespace="beta") for name in ["first", "second"])
        budget = new(
            "policy/v1",
            "PodDisruptionBudget",
            {"name": "db", "namespace": "alpha"},
            spec={"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}},
            status={"observedGeneration": 1, "disruptionsAllowed": 0, "currentHealthy": 1, "desiredHealthy": 1},
        )
        self.api.create(node("n1"), node("n2"), budget, exposed)
        master = self.start_master(CONFIG)
        self.start(exposed)
        # The reclaimer would rather take the pod that has run least.
        self.api.create(guarded)
        self.start(guarded)

        self.api.create(first)
        self.assertEqual(key_of(self.victim()), "alpha/exposed")
        self.api.delete(exposed)
        self.bound(first)

        self.api.create(second)
        self.assert_evicts_nobody(second)
        self.assertEqual(condition(self.now(guarded), "DisruptionTarget"), {})

        self.api.patch_status(budget, {"disruptionsAllowed": 1, "currentHealthy": 2})
        self.assertEqual(key_of(self.victim()), "alpha/guarded")
        self.api.delete(guarded)
        self.bound(second)
        self.assert_books_right(master)

    def test_a_pod_that_may_not_preempt_does_not(self):
        borrower = pod("borrower", cpu=4)
        never = self.priority_class("polite", preemptionPolicy="Never")
        polite = pod("polite", cpu=4, namespace="beta", priorityClassName=never)
        self.api.create(node("n1"), borrower)
        self.start_master(CONFIG)
        self.start(borrower)

        self.api.create(polite)
        self.assert_evicts_nobody(polite)

        # Within the borrower's own role, priority is the only ground.
        self.api.create(pod("urgent", cpu=4, priorityClassName=self.priority_class("urgent")))
        self.assertEqual(key_of(self.victim()), "alpha/borrower")

    def test_only_our_own_pods_are_evicted_and_only_where_that_helps(self):
        barred = node("barred", labels={"pool": "other"})
        ours = [pod("beside-foreign", cpu=2, nodeSelector={"pool": "wanted"}), pod("elsewhere", cpu=4)]
        owner = pod("owner", cpu=4, namespace="beta", nodeSelector={"pool": "wanted"})
        foreign = foreign_pod("foreign", "n1", cpu=2)
        self.api.create(node("n1", labels={"pool": "wanted"}), barred, foreign, *ours)
        self.start_master(CONFIG)
        self.start(foreign, *ours)

        self.api.create(owner)
        self.assert_evicts_nobody(owner)

        self.finish(foreign)
        self.assertEqual(key_of(self.victim()), "alpha/beside-foreign")
