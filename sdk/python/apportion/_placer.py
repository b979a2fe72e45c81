"""Writing a placer."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar

from ._cluster import Agent, Cluster, Request
from ._fit import Taken, plan
from ._policy import Policy, Topic
from ._rankings import DependsOn, Rankings


@dataclass(frozen=True)
class Pick:
    """This agent, and the GPUs whose bits are set."""

    agent: Agent
    devices: int


@dataclass(frozen=True)
class Decline:
    """The task may fit, but is not to be placed now, for a reason that users get to read.

    The shipped allocators ask again when something has changed, or at the time given to `wake_at`.
    """

    reason: str


_FILTERED_OUT = Decline("the placer's filter rules out every agent that has room")


class Placing:
    """One task to place, of `request`. Only the SDK makes these."""

    def __init__(self, cluster: Cluster, request: Request, budget: Mapping[str, int], avoid: Collection[int]) -> None:
        self.request = request
        self._cluster, self._budget, self._avoid = cluster, budget, avoid

    def fits(self, agent: Agent, devices: int = 0) -> bool:
        """Whether it may go there as far as room, reservations, constraints and quota go, on these GPUs if any."""
        return self._plan(agent, devices) is not None

    def candidates(self) -> Iterator[Agent]:
        """The agents that it fits, in order of id. It looks at every one."""
        return (agent for agent in self._cluster.agents.values() if self.fits(agent))

    def _plan(self, agent: Agent, devices: int) -> Taken | None:
        if agent.id in self._avoid or not self.request.may_go(agent):
            return None
        taken = plan(self.request, agent, devices)
        if taken and any(taken.lots.unreserved()[resource] > most for resource, most in self._budget.items()):
            return None
        return taken


class Placer(Policy):
    """Decides on which agent a task goes, and on which of its GPUs. Write `filter` and `score`, or else `place`."""

    depends_on: ClassVar[DependsOn] = DependsOn.ANYTHING
    """What `filter` and `score` look at. Unless that is anything, they are called only for agents that have changed."""
    _sdk_topics = Topic.FREE | Topic.REQUESTS

    def __init__(self, settings: Mapping[str, object], seed: int) -> None:
        self._sdk_rankings = Rankings()
        self._sdk_placed: list[tuple[Request, Taken]] = []
        super().__init__(settings, seed)

    def placed_so_far(self) -> list[tuple[Request, Agent]]:
        """This round's placements, in order. They are among the cluster's tasks only from the next round on."""
        return [(request, taken.agent) for request, taken in self._sdk_placed]

    def gang_so_far(self, task: Placing) -> list[Agent]:
        """Where the members of the task's gang that came before it have gone. Its size is `task.request.job.count`."""
        return [agent for request, agent in self.placed_so_far() if request is task.request and request.gang]

    def filter(self, task: Placing, agent: Agent) -> bool:
        """Whether the task may go on an agent that it fits."""
        return True

    def score(self, task: Placing, agent: Agent) -> float:
        """How good an agent that passed the filter is for the task. The highest wins, and among equals the first."""
        return 0

    def place(self, task: Placing) -> Agent | Pick | Decline | None:
        """Chooses among the agents that the task fits. `None` says that it fits nowhere."""

        def rate(agent: Agent) -> float | None:
            return self.score(task, agent) if self.filter(task, agent) else None

        if self.depends_on is not DependsOn.ANYTHING:
            best = self._sdk_rankings.best(self.cluster, task.request, self.depends_on, rate, task.fits)
            return _FILTERED_OUT if best is None and any(task.candidates()) else best

        def rank(agent: Agent) -> float:
            score = self.score(task, agent)
            return -math.inf if math.isnan(score) else score

        candidates = list(task.candidates())
        best = max((agent for agent in candidates if self.filter(task, agent)), key=rank, default=None)
        if candidates and best is None:
            return _FILTERED_OUT
        return best

    def _sdk_decide(self, task: Placing) -> Taken | Decline | None:
        answer = self.place(task)
        if isinstance(answer, Decline):
            self.explain(task.request, answer.reason)
        if answer is None or isinstance(answer, Decline):
            return answer
        agent, devices = (answer.agent, answer.devices) if isinstance(answer, Pick) else (answer, 0)
        taken = task._plan(agent, devices)
        if taken is None:
            raise ValueError(f"the placer picked {agent.hostname}, which the task does not fit")
        taken.apply(1)
        self._sdk_placed.append((task.request, taken))
        self.cluster._changed_agents.add(agent.id)
        return taken

    def _sdk_withdraw(self, count: int) -> None:
        for _ in range(min(count, len(self._sdk_placed))):
            _, taken = self._sdk_placed.pop()
            taken.apply(-1)
            self.cluster._changed_agents.add(taken.agent.id)
