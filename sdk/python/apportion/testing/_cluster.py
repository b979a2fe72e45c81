import copy
import re
from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal
from typing import TypeVar

from .._allocator import Allocator, _Refusal
from .._cluster import (
    UNIT,
    Account,
    Agent,
    Amounts,
    Cluster,
    Device,
    Fate,
    Job,
    Load,
    Lots,
    Offer,
    Pool,
    Request,
    Resource,
    Role,
    Task,
)
from .._fit import GPUS, Taken, charge, plan, take_offer
from .._placer import Placer, Placing
from .._policy import Policy, Topic
from .._reclaimer import Reclaimer
from ._decisions import Decisions, Names

P = TypeVar("P", bound=Policy)

_ENTRY = re.compile(r"\s*([^\s:;()]+)(?:\(([^()]+)\))?:(\d+(?:\.\d{1,3})?)\s*")


class TestCluster:
    """A cluster at one moment. Roles exist as soon as they are mentioned, and the clock starts at 0."""

    __test__ = False

    def __init__(self, seed: int = 0) -> None:
        self._seed, self._now, self._cluster, self._names = seed, 0, Cluster(), Names()

    def advance(self, millis: int) -> None:
        """Moves the clock on. Requests, tasks and offers date from when they are added."""
        self._now += millis

    def agent(
        self, name: str, resources: str, attributes: Mapping[str, str] | None = None, *, load: Load | None = None
    ) -> None:
        """Adds an agent. `name` is its host name."""
        total, key = self._lots(resources), len(self._cluster.agents)
        devices = [Device(pool, UNIT) for pool in total if pool.resource == GPUS for _ in range(total[pool] // UNIT)]
        agent = Agent(key, name, dict(attributes or {}), True, total, Lots(total), devices, load)
        self._cluster.agents[key], self._names.agents[name] = agent, key
        for pool, amount in total.items():
            for role in pool.reserved_for.path() if pool.reserved_for else ():
                role.consumed[pool.resource] += amount

    def role(self, name: str, *, weight: float = 1, guarantee: str = "", limit: str = "") -> None:
        """Gives a role a weight and a quota."""
        role = self._role(name)
        role.weight, role.guarantee, role.limit = weight, self._amounts(guarantee), dict(self._amounts(limit))

    def framework(self, name: str, role: str) -> None:
        """Adds a framework with open demand, which takes whatever it is offered."""
        account = self._account(name, role)
        account.is_open, self._names.frameworks[name] = True, account.id

    def request(
        self,
        name: str,
        role: str,
        size: str,
        *,
        count: int = 1,
        gang: bool = False,
        priority: int = 0,
        estimate: int | None = None,
        only_on: Collection[str] | None = None,
        user: str = "",
        labels: Mapping[str, str] | None = None,
    ) -> None:
        """Adds shaped demand. `only_on` names the agents that pass its constraints, if not all do."""
        key, account = len(self._cluster.requests), self._account("jobs", role)
        request = Request(key, account, self._amounts(size), key + 1, self._now, priority, estimate, gang, count)
        request.job = Job(name, user, name, dict(labels or {}), None, count, gang, True)
        request._selection = None if only_on is None else {self._names.agents[agent] for agent in only_on}
        self._cluster.requests[key], self._names.requests[name] = request, key

    def task(
        self,
        name: str,
        role: str,
        agent: str,
        size: str,
        *,
        priority: int = 0,
        estimate: int | None = None,
        user: str = "",
        labels: Mapping[str, str] | None = None,
    ) -> None:
        """Adds a running task. It draws on its role's reservations first."""
        key, (account, taken) = len(self._cluster.tasks), self._take(name, role, agent, size)
        task = Task(key, account, taken.agent, 0, self._now, priority, estimate, Fate.RUNNING, taken.mask(), taken.lots)
        task.job = Job(name, user, name, dict(labels or {}), None, 1, False, True)
        self._cluster.tasks[key], self._names.tasks[name] = task, key

    def offer(self, name: str, role: str, agent: str, size: str) -> None:
        """Adds an offer that has not been answered. It draws on its role's reservations first."""
        key, (account, taken) = len(self._cluster.offers), self._take(name, role, agent, size)
        self._cluster.offers[key] = Offer(key, account, taken.agent, 0, self._now, taken.lots)
        self._names.offers[name] = key

    def run(self, policy: type[Policy], /, **settings: object) -> Decisions:
        """Runs one round of a new instance, and leaves this cluster as it is.

        An allocator's tasks go on the first agent that they fit. A placer is asked about each request in turn.
        """
        decisions = Decisions(copy.deepcopy(self._names))
        if issubclass(policy, Reclaimer):
            reclaimer = self._start(policy, settings)
            decisions._actions = reclaimer._sdk_run()
            decisions._moves = reclaimer._sdk_moves
            decisions._take_notes(reclaimer)
        elif issubclass(policy, Allocator):
            _Host(self._start(Placer, {}), decisions).run(self._start(policy, settings))
        elif issubclass(policy, Placer):
            _Host(self._start(policy, settings), decisions).run(self._start(_InOrder, {}))
        else:
            raise TypeError(f"{policy.__name__} is no Allocator, Placer or Reclaimer")
        return decisions

    def _start(self, policy: type[P], settings: Mapping[str, object]) -> P:
        instance, topics = policy(settings, self._seed), policy._sdk_topics | policy.extra_topics
        cluster = instance.cluster
        vars(cluster).update(vars(copy.deepcopy(self._cluster)))
        instance.now = self._now
        # A test must not see what the sandbox would not.
        if Topic.TASKS not in topics:
            cluster.tasks.clear()
        if Topic.OFFERS not in topics:
            cluster.offers.clear()
        for request in cluster.requests.values() if Topic.WAITING not in topics else ():
            request.waiting = 0
        members: list[Request | Task] = [*cluster.requests.values(), *cluster.tasks.values()]
        for member in members if Topic.JOBS not in topics else ():
            member.job = Job()
        for agent in cluster.agents.values() if Topic.LOAD not in topics else ():
            agent.load = None
        if Topic.USAGE not in topics:
            for role in cluster.roles.values():
                role.held, role.consumed, role.grants = Amounts(), Amounts(), 0
            for account in cluster.accounts.values():
                account.held, account.grants = Amounts(), 0
        return instance

    def _take(self, name: str, role: str, agent: str, size: str) -> tuple[Account, Taken]:
        account, on = self._account("jobs", role), self._cluster.agents[self._names.agents[agent]]
        taken = plan(Request(0, account, self._amounts(size), 0, 0, 0, None, False), on)
        if taken is None:
            raise ValueError(f"{name!r} does not fit what is free on {agent!r}")
        taken.apply(1)
        charge(account, taken.lots, 1)
        return account, taken

    def _role(self, name: str) -> Role:
        roles = self._cluster.roles
        if known := next((role for role in roles.values() if role.name == name), None):
            return known
        parent = self._role(name.rpartition("/")[0]) if "/" in name else None
        return roles.setdefault(len(roles), Role(len(roles), name, parent))

    def _account(self, framework: str, role: str) -> Account:
        accounts = self._cluster.accounts
        known = next((it for it in accounts.values() if (it.framework, it.role.name) == (framework, role)), None)
        return known or accounts.setdefault(len(accounts), Account(len(accounts), self._role(role), framework))

    def _entries(self, text: str) -> Iterator[tuple[str, str | None, int]]:
        resources = self._cluster.resources
        for entry in filter(str.strip, text.split(";")):
            if not (match := _ENTRY.fullmatch(entry)):
                raise ValueError(f"cannot read {entry!r}; expected NAME:NUMBER or NAME(ROLE):NUMBER")
            name, role, number = match.groups()
            resources.setdefault(name, Resource(len(resources), name, "devices" if name == GPUS else "scalar"))
            yield name, role, int(Decimal(number) * UNIT)

    def _amounts(self, text: str) -> Amounts:
        amounts = Amounts()
        for name, role, amount in self._entries(text):
            if role:
                raise ValueError(f"cannot read {text!r}; only an agent's resources name a role")
            amounts[name] += amount
        return amounts

    def _lots(self, text: str) -> Lots:
        lots, pools = Lots(), self._cluster.pools
        for name, role, amount in self._entries(text):
            owner = self._role(role) if role else None
            known = next((pool for pool in pools.values() if (pool.resource, pool.reserved_for) == (name, owner)), None)
            lots.add({known or pools.setdefault(len(pools), Pool(len(pools), name, owner)): amount})
        return lots


class _InOrder(Allocator):
    def allocate(self) -> None:
        for request in self.cluster.requests.values():
            while self.serve(request):
                pass


class _Host:
    """Stands between an allocator and a placer, each of which has its own picture."""

    def __init__(self, placer: Placer, decisions: Decisions) -> None:
        self._placer, self._decisions = placer, decisions

    def run(self, allocator: Allocator) -> None:
        allocator._sdk_run(self)
        self._decisions._take_notes(allocator)
        self._decisions._take_notes(self._placer)

    def offer(self, account: Account, agent: Agent, lots: Lots) -> None:
        self._decisions._offers.append((account, agent, lots))
        cluster = self._placer.cluster
        take_offer(cluster.agents[agent.id], Lots({cluster.pools[pool.id]: amount for pool, amount in lots.items()}))
        cluster._changed_agents.add(agent.id)

    def place(self, request: Request, budget: Mapping[str, int], avoid: set[int]) -> tuple[int, int] | _Refusal:
        cluster = self._placer.cluster
        answer = self._placer._sdk_decide(Placing(cluster, cluster.requests[request.id], budget, avoid))
        if not isinstance(answer, Taken):
            return _Refusal.NO_ROOM if answer is None else _Refusal.DECLINED
        self._decisions._placements.append((request, answer))
        return answer.agent.id, answer.mask()

    def withdraw(self, count: int) -> None:
        del self._decisions._placements[len(self._decisions._placements) - count :]
        self._placer._sdk_withdraw(count)

    def hold(self, request: Request, agent: Agent) -> None:
        self._decisions._holds.append((request, agent))

    def release(self, request: Request) -> None:
        self._decisions._holds = [hold for hold in self._decisions._holds if hold[0] is not request]
