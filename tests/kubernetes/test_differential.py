"""On made-up clusters, we bind no pod where kube-scheduler would refuse it, and leave none that it would bind.

The two prefer different nodes, so their results cannot be compared. kube-scheduler judges ours instead.
"""

import itertools
import os

from differential.clusters import NODES
from differential.judge import judging
from differential.world import World
from rig.case import ClusterTest
from rig.pods import PODS, condition, is_answered, is_ours, key_of, node_of, placements
from rig.waiting import steady

FIRST_SEED = int(os.environ.get("APPORTION_SEED", 1))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("APPORTION_SEEDS", 2)))

# Keeping room for a large pod is a policy's choice, which leaves pods pending that no rule stops.
CONFIG = "allocator.settings.gather = false"


class Differential(ClusterTest):
    maxDiff = None

    def settle(self, master, world):
        """Waits until the master has answered each pod and binds no more, and returns those that it left pending."""

        def answered():
            world.collect_garbage(self.api)
            pods = list(filter(is_ours, self.api.items(PODS)))
            is_done = all(map(is_answered, pods)) and placements(pods) == master.placements()
            return is_done and {key_of(pod): node_of(pod) or condition(pod)["reason"] for pod in pods}

        answers = steady("each pod to be bound or to have a reason", answered)
        self.assertLessEqual(set(answers.values()) - set(NODES), {"Unschedulable", "WaitingForVolume"})
        self.assert_books_right(master)
        return [pod for pod in world.pods if answers.get(key_of(pod)) not in [None, *NODES]]

    def check(self, world):
        world.set_up(self.api)
        # Half of the pods are a backlog, and half arrive one by one.
        self.api.create(*world.pods[::2])
        with self.start_master(CONFIG) as master:
            self.api.create(*world.pods[1::2])
            pending = self.settle(master, world)
            by_key = {key_of(pod): pod for pod in world.pods}
            decisions = [(by_key[key], node) for key, node in master.placements().items()]
            world.churn(self.api)
            still_pending = self.settle(master, world)
        self.assertGreater(min(len(decisions), len(pending)), len(world.pods) / 25)

        with judging(self.plane) as judge:
            overlooked = judge.placed(still_pending)
        world.set_up(self.api)
        with judging(self.plane) as judge:
            self.assertEqual(judge.refused(decisions), {}, "kube-scheduler refuses the nodes of these")
            self.assertEqual(judge.placed(pending), {}, "kube-scheduler binds these")
        self.assertEqual(overlooked, {}, "kube-scheduler binds these after the cluster has changed")

    def test_kube_scheduler_agrees(self):
        for seed in SEEDS:
            with self.subTest(seed=seed):
                self.check(World(seed))

    def test_the_judge_faults_a_careless_scheduler(self):
        refusals = ""
        for world in [World(seed=1), World(seed=2)]:
            world.set_up(self.api)
            left_pending, dealt_out = world.pods[:10], world.pods[10:]
            with judging(self.plane) as judge:
                self.assertNotEqual(judge.placed(left_pending), {})
                refusals += " ".join(judge.refused(list(zip(dealt_out, itertools.cycle(NODES)))).values())

        rules = [
            "Insufficient cpu",
            "Insufficient memory",
            "Insufficient nvidia.com/gpu",
            "Too many pods",
            "untolerated taint",
            "were unschedulable",
            "Pod's node affinity/selector",
            "free ports",
            "pod affinity rules",
            "match pod anti-affinity rules",
            "existing pods anti-affinity rules",
            "topology spread constraints",
            "PersistentVolume's node affinity",
            "volume zone",
            "max volume count",
            "ReadWriteOncePod",
        ]
        self.assertEqual([rule for rule in rules if rule not in refusals], [])
