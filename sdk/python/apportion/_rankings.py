"""Filtering and scoring only the agents that have changed."""

import heapq
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import Enum, auto

from ._cluster import Agent, Cluster, Request
from ._fit import plan

# With more entries than this in all, everything is forgotten.
_MAX_ENTRIES = 1_000_000


class DependsOn(Enum):
    """What a placer's `filter` and `score` look at. The less that is, the more of their answers can be kept.

    None but `ANYTHING` allows for other agents, running tasks, the time or random numbers.
    """

    ANYTHING = auto()
    AGENT = auto()
    """The agent alone. They may be called with a task that does not fit it."""
    SIZE = auto()
    """The agent, and the task's size."""
    TASK = auto()
    """The agent, and the task's size, role, priority and estimate, and its job's user, name, labels and time limit."""


@dataclass
class _Ranking:
    """The agents for tasks that are scored alike and fit alike."""

    selection: set[int] | None
    """Kept so that no other gets its `id`."""
    heap: list[tuple[float, int, int]] = field(default_factory=list)
    """Each entry is the negated score, the agent and its version. Outdated ones stay until they reach the top."""
    seen: int = -1
    """How much of the log it has taken in."""


class Rankings:
    def __init__(self) -> None:
        self._log: list[int] = []
        self._versions: dict[int, int] = {}
        self._scores: dict[Hashable, dict[int, tuple[int, float | None]]] = {}
        self._rankings: dict[Hashable, _Ranking] = {}

    def best(
        self,
        cluster: Cluster,
        request: Request,
        depends_on: DependsOn,
        rate: Callable[[Agent], float | None],
        fits: Callable[[Agent], bool],
    ) -> Agent | None:
        """The agent that `fits` and has the highest rate. `rate` gives `None` for one that is filtered out."""
        self._note_changes(cluster)
        heap, set_aside, best = self._heap(cluster, request, depends_on, rate), [], None
        while heap and best is None:
            _, key, version = heap[0]
            agent = cluster.agents.get(key) if version == self._versions.get(key, 0) else None
            if agent and fits(agent):
                best = agent
            elif agent and plan(request, agent):
                # Only this task is kept off it.
                set_aside.append(heapq.heappop(heap))
            else:
                heapq.heappop(heap)
        for entry in set_aside:
            heapq.heappush(heap, entry)
        return best

    def _note_changes(self, cluster: Cluster) -> None:
        if len(self._rankings) * (len(self._log) + len(cluster.agents)) > _MAX_ENTRIES:
            self._log, self._scores, self._rankings = [], {}, {}
        for key in cluster._changed_agents:
            self._versions[key] = self._versions.get(key, 0) + 1
            self._log.append(key)
        cluster._changed_agents.clear()

    def _heap(
        self, cluster: Cluster, request: Request, depends_on: DependsOn, rate: Callable[[Agent], float | None]
    ) -> list[tuple[float, int, int]]:
        size, job, role = tuple(request.size.items()), request.job, request.account.role.name
        kind: Hashable = None if depends_on is DependsOn.AGENT else size
        if depends_on is DependsOn.TASK:
            of_job = job.user, job.name, tuple(job.labels.items()), job.time_limit
            kind = size, role, request.priority, request.estimate, of_job
        # Without reservations, the role makes no difference to what fits.
        payer = role if any(pool.reserved_for for pool in cluster.pools.values()) else None
        ranking = self._rankings.setdefault((kind, size, payer, id(request._selection)), _Ranking(request._selection))
        scores, selection = self._scores.setdefault(kind, {}), request._selection

        for key in cluster.agents if ranking.seen < 0 else set(self._log[ranking.seen :]):
            agent, version = cluster.agents.get(key), self._versions.get(key, 0)
            if not agent or not agent.free or (selection is not None and key not in selection):
                continue
            if scores.get(key, (-1, None))[0] != version:
                has_room = depends_on is DependsOn.AGENT or agent.free.amounts().covers(request.size)
                scores[key] = version, rate(agent) if has_room else None
            if (score := scores[key][1]) is not None:
                heapq.heappush(ranking.heap, (math.inf if math.isnan(score) else -score, key, version))
        ranking.seen = len(self._log)
        return ranking.heap
