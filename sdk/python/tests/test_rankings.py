"""A placer whose scores are kept picks what it would if every agent were scored for every task."""

import unittest
from random import Random

from apportion import Agent, DependsOn, Placer, Placing, Topic
from apportion.testing import TestCluster


def scorer(looks_at: DependsOn, keeps: bool) -> type[Placer]:
    class Scorer(Placer):
        depends_on = looks_at if keeps else DependsOn.ANYTHING
        extra_topics = Topic.JOBS

        def filter(self, task: Placing, agent: Agent) -> bool:
            return agent.attributes["rack"] != "0"

        def score(self, task: Placing, agent: Agent) -> float:
            size = 1 if looks_at is DependsOn.AGENT else task.request.size["mem"] // 1000
            user = len(task.request.job.user) if looks_at is DependsOn.TASK else 0
            return agent.free.of("cpus") // 1000 * (size + user) % 7 or float("nan")

    return Scorer


class Rankings(unittest.TestCase):
    def test_keeping_scores_changes_no_decision(self) -> None:
        for seed in range(10):
            cluster, random = TestCluster(), Random(seed)
            agents, jobs = [f"n{index}" for index in range(20)], [f"j{index}" for index in range(40)]
            for name in agents:
                resources = f"cpus:{random.randint(1, 12)};mem:16;cpus(a):{random.randint(1, 2)}"
                cluster.agent(name, resources, {"rack": str(random.randrange(4))})
            for name in jobs:
                cluster.request(
                    name,
                    random.choice("ab"),
                    f"cpus:{random.randint(1, 3)};mem:{random.randint(1, 4)}",
                    count=random.randint(1, 4),
                    gang=random.random() < 0.3,
                    only_on=random.choice([None, agents[:6]]),
                    user=random.choice(["al", "ann"]),
                )
            for looks_at in [DependsOn.AGENT, DependsOn.SIZE, DependsOn.TASK]:
                kept, plain = (cluster.run(scorer(looks_at, keeps)) for keeps in (True, False))
                self.assertTrue(kept.placed("j0") or kept.placed("j1") or kept.placed("j2"))
                self.assertEqual(
                    [(kept.placed(job), kept.reason(job)) for job in jobs],
                    [(plain.placed(job), plain.reason(job)) for job in jobs],
                )
