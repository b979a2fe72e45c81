"""A policy's picture of the cluster."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal

UNIT = 1000
"""One whole unit of any resource, and so one GPU."""


class Amounts(dict[str, int]):
    """Thousandths by resource name. One that is not listed reads as 0."""

    def __missing__(self, resource: str) -> int:
        return 0

    def add(self, other: Mapping[str, int], times: int = 1) -> None:
        """Adds `other`, or takes it away if `times` is -1."""
        for resource, amount in other.items():
            self[resource] += times * amount

    def covers(self, other: Mapping[str, int]) -> bool:
        """Whether there is at least as much of everything as in `other`."""
        return all(self[resource] >= amount for resource, amount in other.items())


@dataclass(eq=False)
class Resource:
    """A resource name. Spare capacity, such as `cpus[revocable]`, is a resource of its own."""

    id: int
    name: str
    kind: Literal["scalar", "devices", "items"]
    revocable_of: str | None = None


@dataclass(eq=False)
class Pool:
    """A part of a resource that is all on the same terms: `cpus` and `cpus(web)` are two pools."""

    id: int
    resource: str
    reserved_for: Role | None = None
    named: bool = False
    """A volume or a provider's disk, on which no request draws."""
    indivisible: bool = False
    _needs: int = field(default=0, init=False, repr=False)


class Lots(dict[Pool, int]):
    """Resources on one agent, in thousandths by pool. No entry is 0."""

    def of(self, resource: str) -> int:
        """The amount of a resource, on any terms."""
        return sum(amount for pool, amount in self.items() if pool.resource == resource)

    def amounts(self) -> Amounts:
        """The amount of each resource, on any terms."""
        return _by_resource(self.items())

    def unreserved(self) -> Amounts:
        """The part that limits restrict."""
        return _by_resource(lot for lot in self.items() if lot[0].reserved_for is None)

    def covers(self, other: Mapping[Pool, int]) -> bool:
        """Whether there is at least as much of every pool as in `other`."""
        return all(self.get(pool, 0) >= amount for pool, amount in other.items())

    def add(self, other: Mapping[Pool, int], times: int = 1) -> None:
        """Adds `other`, or takes it away if `times` is -1."""
        for pool, amount in other.items():
            self[pool] = self.get(pool, 0) + times * amount
            if self[pool] <= 0:
                del self[pool]


def _by_resource(lots: Iterable[tuple[Pool, int]]) -> Amounts:
    amounts = Amounts()
    for pool, amount in lots:
        amounts[pool.resource] += amount
    return amounts


@dataclass(eq=False)
class Average:
    """A moving average of what the tasks of a role's subtree, or of a user, use."""

    resource: str
    half_life: int
    as_of: int
    amount: float
    in_use: int

    def at(self, time: int) -> float:
        """Its value at a later time, if what is in use stays as it is."""
        return self.in_use + (self.amount - self.in_use) * float(0.5 ** ((time - self.as_of) / self.half_life))


@dataclass(eq=False)
class Role:
    """A node of the role tree. Its quota and its sums cover its whole subtree."""

    id: int
    name: str
    parent: Role | None = None
    weight: float = 1.0
    guarantee: Amounts = field(default_factory=Amounts)
    limit: dict[str, int] = field(default_factory=dict)
    """A resource that is not listed has no limit."""
    held: Amounts = field(default_factory=Amounts)
    """What is offered or in use."""
    consumed: Amounts = field(default_factory=Amounts)
    """What counts against quota: reservations, and the unreserved part of `held`."""
    grants: int = 0
    history: list[Average] = field(default_factory=list)

    def path(self) -> list[Role]:
        """This role and then its ancestors."""
        return [self] if self.parent is None else [self, *self.parent.path()]

    def budget(self) -> dict[str, int]:
        """What its own and its ancestors' limits still allow, of the resources that have any."""
        budget: dict[str, int] = {}
        for role in self.path():
            for resource, limit in role.limit.items():
                room = max(0, limit - role.consumed[resource])
                budget[resource] = min(room, budget.get(resource, room))
        return budget


@dataclass(eq=False)
class Device:
    """One GPU. `free` is `UNIT` if it is untouched."""

    pool: Pool
    free: int


@dataclass(frozen=True)
class Load:
    """How busy an agent's machine was at its last report, with tasks and with all else that runs on it."""

    cpu: float
    """The load average of the last minute, divided by the number of CPUs. It may be above 1."""
    memory: float
    """The fraction of memory that is in use."""


@dataclass(eq=False)
class Agent:
    """A machine. One that is not `active` has nothing free."""

    id: int
    hostname: str
    attributes: dict[str, str] = field(default_factory=dict)
    active: bool = True
    total: Lots = field(default_factory=Lots)
    free: Lots = field(default_factory=Lots)
    devices: list[Device] = field(default_factory=list)
    load: Load | None = None
    """It takes `Topic.LOAD`, and is `None` unless the agent is connected and has reported one."""


@dataclass(eq=False)
class Account:
    """One framework in one role."""

    id: int
    role: Role
    framework: str
    is_open: bool = False
    """Whether it wants whatever can be had."""
    held: Amounts = field(default_factory=Amounts)
    grants: int = 0
    minimum_offer: list[Amounts] | None = None
    """If it is set, it replaces the cluster's."""
    _selection: set[int] | None = field(default=None, init=False, repr=False)
    _capabilities: int = field(default=0, init=False, repr=False)
    _declined: dict[Agent, dict[int, Lots]] = field(default_factory=dict, init=False, repr=False)


@dataclass(eq=False)
class Job:
    """What requests and tasks belong to: a job, or a framework's request or task. It is blank without `Topic.JOBS`."""

    id: str = ""
    """The same for all of its requests and tasks, and never used again."""
    user: str = ""
    name: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    time_limit: int | None = None
    count: int | None = None
    """How many tasks it has in all, if the host knows."""
    gang: bool = False
    may_requeue: bool = False
    """Whether the host runs a task again that a reclaimer has had killed."""


@dataclass(eq=False)
class Ending:
    """A task that has ended. `outcome` is `finished`, `failed`, `timed_out` or `interrupted`."""

    user: str
    name: str
    role: str
    estimate: int | None
    run_time: int
    ended_at: int
    outcome: str


@dataclass(eq=False)
class Request:
    """Some tasks of one size."""

    id: int
    account: Account
    size: Amounts
    serial: int
    """Rises with each arrival, and is never used again."""
    arrived_at: int
    priority: int
    estimate: int | None
    gang: bool
    waiting: int = 0
    may_hold_from: int = 0
    """It gets no placeholder before this time, because its last ones timed out."""
    job: Job = field(default_factory=Job)
    _selection: set[int] | None = field(default=None, init=False, repr=False)
    _avoided: set[int] = field(default_factory=set, init=False, repr=False)

    def may_go(self, agent: Agent) -> bool:
        """Whether its tasks may go on `agent` if there is room."""
        return (
            agent.active and agent.id not in self._avoided and (self._selection is None or agent.id in self._selection)
        )


@dataclass(eq=False)
class Offer:
    """An outstanding offer. `serial` is that of the request that it answers, or 0."""

    id: int
    account: Account
    agent: Agent
    serial: int
    made_at: int
    lots: Lots


class Fate(Enum):
    """What is to become of a task: nothing, it is marked for preemption, or it is being killed."""

    RUNNING = 0
    MARKED = 1
    DYING = 2


@dataclass(eq=False)
class Task:
    """A task that holds resources. `serial` is its request's or 0, and bit N of `devices` is its agent's GPU N."""

    id: int
    account: Account
    agent: Agent
    serial: int
    launched_at: int
    priority: int
    estimate: int | None
    fate: Fate
    devices: int
    lots: Lots
    job: Job = field(default_factory=Job)


@dataclass(eq=False)
class Placeholder:
    """Room that the host gathers on an agent for one task of a request."""

    id: int
    request: Request
    agent: Agent
    is_full: bool
    preempts: bool
    lots: Lots


@dataclass(eq=False)
class Cluster:
    """Everything, by id, and resources by name. What needs a `Topic` that the policy lacks is empty."""

    resources: dict[str, Resource] = field(default_factory=dict)
    pools: dict[int, Pool] = field(default_factory=dict)
    roles: dict[int, Role] = field(default_factory=dict)
    agents: dict[int, Agent] = field(default_factory=dict)
    accounts: dict[int, Account] = field(default_factory=dict)
    requests: dict[int, Request] = field(default_factory=dict)
    offers: dict[int, Offer] = field(default_factory=dict)
    tasks: dict[int, Task] = field(default_factory=dict)
    placeholders: dict[int, Placeholder] = field(default_factory=dict)
    minimum_offer: list[Amounts] = field(default_factory=list)
    """An offer to open demand must cover one of these."""
    properties: dict[tuple[str, str], dict[int, int]] = field(default_factory=dict)
    """Named numbers from a host that is newer than this SDK, as in `properties["agent", name][agent.id]`."""
    users: dict[str, list[Average]] = field(default_factory=dict)
    """What each user's tasks have used, in all roles."""
    endings: deque[Ending] = field(default_factory=lambda: deque(maxlen=1000))
    """The latest tasks to end, oldest first."""
    _changed_agents: set[int] = field(default_factory=set, init=False, repr=False)

    def total(self) -> Amounts:
        """What all agents have together. It looks at each of them."""
        return _by_resource(lot for agent in self.agents.values() for lot in agent.total.items())
