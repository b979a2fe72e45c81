"""The base classes, through the harness that authors use."""

import math
import unittest
from typing import Literal

from apportion import Agent, Allocator, Behind, Idle, Pick, Placer, Placing, Reclaimer, Topic, setting
from apportion._sandbox import describe
from apportion.testing import TestCluster


class ByAttribute(Placer):
    def filter(self, task: Placing, agent: Agent) -> bool:
        return "broken" not in agent.attributes

    def score(self, task: Placing, agent: Agent) -> float:
        return float(agent.attributes.get("score", math.nan))


class Lottery(Placer):
    def score(self, task: Placing, agent: Agent) -> float:
        return self.random.random()


class OnDevice(Placer):
    device: int = setting(0, "The GPU to use.")
    order: Literal["up", "down"] | None = setting(None, "Unused.")
    weights: dict[str, list[float]] = setting({}, "Unused.")

    def start(self) -> None:
        if self.device < 0:
            raise ValueError("device must not be negative")

    def place(self, task: Placing) -> Pick:
        return Pick(self.cluster.agents[0], 1 << self.device)


class Strict(Allocator):
    def allocate(self) -> None:
        for request in self.cluster.requests.values():
            while self.serve(request, budget={"mem": 1_000_000}):
                pass
            if request.waiting:
                self.hold(request, self.cluster.agents[0])
                return self.explain(None, Behind(request))
        self.offer_in_turns()


class Evictor(Reclaimer):
    extra_topics = Topic.TASKS

    def reclaim(self) -> None:
        self.rescind_over_limits()
        for task in self.cluster.tasks.values():
            if task.priority < 0:
                self.preempt(self.cluster.requests[0], task.agent, [task], self.now, Idle(self.now - task.launched_at))


class Placers(unittest.TestCase):
    def test_the_highest_score_wins_among_those_that_pass_the_filter(self) -> None:
        cluster = TestCluster()
        cluster.agent("nan", "cpus:1")
        for name, score in [("low", "1"), ("a", "5"), ("b", "5")]:
            cluster.agent(name, "cpus:1", {"score": score})
        cluster.agent("x", "cpus:1", {"score": "9", "broken": "yes"})
        cluster.request("job", "web", "cpus:1", count=5)
        cluster.request("huge", "web", "cpus:2")
        decisions = cluster.run(ByAttribute)
        self.assertEqual(decisions.placed("job"), ["a", "b", "low", "nan"])
        self.assertEqual(decisions.reason("job"), "the placer's filter rules out every agent that has room")
        self.assertEqual((decisions.reason("huge"), decisions.wake_at()), ("no room", None))

    def test_tasks_reservations_limits_constraints_and_gangs_all_count(self) -> None:
        cluster = TestCluster()
        cluster.agent("a", "cpus:2;cpus(eng):1")
        cluster.agent("b", "cpus:4;gpus:2")
        cluster.role("eng", limit="cpus:3")
        cluster.task("old", "eng/ml", "b", "cpus:1;gpus:0.7")
        cluster.request("gang", "ops", "cpus:2", count=3, gang=True)
        cluster.request("share", "ops", "gpus:0.3", count=2)
        cluster.request("pinned", "eng/web", "cpus:1", count=3, only_on=["a"])
        decisions = cluster.run(ByAttribute)
        self.assertEqual((decisions.placed("gang"), decisions.devices("share")), ([], [0b01, 0b10]))
        self.assertEqual((decisions.placed("pinned"), decisions.reason("share")), (["a", "a"], None))
        self.assertEqual(decisions.reason("pinned"), "limit of eng on cpus")

    def test_the_seed_decides_what_is_random(self) -> None:
        def draw(seed: int) -> list[str]:
            cluster = TestCluster(seed)
            for index in range(20):
                cluster.agent(str(index), "cpus:1")
            cluster.request("job", "web", "cpus:1", count=10)
            return cluster.run(Lottery).placed("job")

        self.assertEqual(draw(1), draw(1))
        self.assertNotEqual(draw(1), draw(2))


class Settings(unittest.TestCase):
    def setUp(self) -> None:
        self.cluster = TestCluster()
        self.cluster.agent("a", "gpus:2")
        self.cluster.request("job", "web", "gpus:1")

    def test_they_reach_the_policy(self) -> None:
        self.assertEqual(self.cluster.run(OnDevice).devices("job"), [0b01])
        self.assertEqual(
            self.cluster.run(OnDevice, device=1, order="up", weights={"a": [1, 0.5]}).devices("job"), [0b10]
        )

    def test_bad_ones_are_refused_by_name(self) -> None:
        cases: list[tuple[dict[str, object], str]] = [
            ({"devise": 1}, "unknown setting 'devise', expected one of device, order, weights"),
            ({"device": True}, "device: expected int, not true"),
            ({"device": -1}, "must not be negative"),
            ({"order": "left"}, "order: expected"),
            ({"weights": {"a": ["1"]}}, "weights: expected"),
        ]
        for settings, message in cases:
            with self.subTest(settings), self.assertRaisesRegex(ValueError, message):
                self.cluster.run(OnDevice, **settings)

    def test_one_cannot_have_a_name_that_the_sdk_would_overwrite(self) -> None:
        for name in ["now", "random", "start"]:
            with self.subTest(name), self.assertRaisesRegex(TypeError, f"the setting '{name}' of Clash needs another"):
                self.cluster.run(type("Clash", (Placer,), {name: setting(1, "Unused.")}))

    def test_an_exception_is_described_with_its_place(self) -> None:
        try:
            self.cluster.run(OnDevice, device=2)
        except ValueError as error:
            line = describe(error)
        self.assertRegex(
            line, r"^ValueError: the placer picked a, .* \(at apportion/_placer.py:\d+ in _sdk_decide, from "
        )


class Others(unittest.TestCase):
    def test_offers_keep_to_limits_and_reservations(self) -> None:
        cluster = TestCluster()
        cluster.agent("a", "cpus:4;mem(web):500")
        cluster.agent("b", "cpus:1")
        cluster.role("web", limit="cpus:1.5")
        cluster.role("idle", limit="cpus:0")
        for role in ["idle", "web", "batch"]:
            cluster.framework(role, role)
        decisions = cluster.run(Strict)
        self.assertEqual(decisions.offered("web"), ["a cpus:1.5;mem(web):500"])
        self.assertEqual(decisions.offered("batch"), ["a cpus:2.5", "b cpus:1"])
        self.assertEqual((decisions.reason("idle"), decisions.reason("web")), ("limit of idle on cpus", None))

    def test_a_budget_binds_and_reasons_reach_everyone(self) -> None:
        cluster = TestCluster()
        cluster.agent("a", "cpus:4;mem:4096")
        cluster.request("big", "web", "mem:2000")
        cluster.request("small", "web", "cpus:1")
        decisions = cluster.run(Strict)
        self.assertEqual([decisions.reason("big"), decisions.reason("small")], ["headroom of mem", "behind big"])
        self.assertEqual(decisions.held("big"), ["a"])

    def test_a_reclaimers_actions_come_with_their_causes(self) -> None:
        cluster = TestCluster()
        cluster.agent("a", "cpus:8")
        cluster.role("web", limit="cpus:1")
        cluster.offer("fine", "web", "a", "cpus:1")
        cluster.task("cheap", "ops", "a", "cpus:2", priority=-1)
        cluster.task("dear", "ops", "a", "cpus:2")
        cluster.advance(500)
        cluster.offer("over", "web/x", "a", "cpus:2")
        cluster.request("urgent", "ops", "cpus:2")
        decisions = cluster.run(Evictor)
        self.assertEqual(
            [decisions.rescinded(), decisions.victims(), decisions.held("urgent")], [["over"], ["cheap"], ["a"]]
        )
        reasons = [decisions.reason(name) for name in ["over", "cheap", "dear"]]
        self.assertEqual(reasons, ["limit of web on cpus", "idle for 500 ms", None])
