"""Writing a placer."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from ._cluster import Agent, Cluster, Request
from ._fit import Taken, plan
from ._policy import Policy, Topic


@dataclass(frozen=True)
class Pick:
    """This agent, and the GPUs whose bits are set."""

    agent: Agent
    devices: int


@dataclass(frozen=True)
class Decline:
    """The task may fit, but is not to be placed now, for a reason that users get to read."""

    reason: str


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

    _sdk_topics = Topic.FREE | Topic.REQUESTS

    def filter(self, task: Placing, agent: Agent) -> bool:
        """Whether the task may go on an agent that it fits."""
        return True

    def score(self, task: Placing, agent: Agent) -> float:
        """How good an agent that passed the filter is for the task. The highest wins, and among equals the first."""
        return 0

    def place(self, task: Placing) -> Agent | Pick | Decline | None:
        """Chooses among the agents that the task fits. `None` says that it fits nowhere."""

        def rank(agent: Agent) -> float:
            score = self.score(task, agent)
            return -math.inf if math.isnan(score) else score

        candidates = list(task.candidates())
        best = max((agent for agent in candidates if self.filter(task, agent)), key=rank, default=None)
        if candidates and best is None:
            return Decline("the placer's filter rules out every agent that has room")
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
        return taken
