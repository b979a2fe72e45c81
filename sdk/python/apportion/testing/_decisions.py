from dataclasses import dataclass, field
from decimal import Decimal

from .._causes import Behind, Cause, Guarantee, Headroom, Idle, Limit, Plain
from .._cluster import UNIT, Account, Agent, Lots, Pool, Request
from .._fit import Taken
from .._policy import Policy
from .._reclaimer import _Move, _Preempt, _Release, _Rescind


@dataclass
class Names:
    """The id of each thing that a test has named."""

    agents: dict[str, int] = field(default_factory=dict)
    frameworks: dict[str, int] = field(default_factory=dict)
    requests: dict[str, int] = field(default_factory=dict)
    tasks: dict[str, int] = field(default_factory=dict)
    offers: dict[str, int] = field(default_factory=dict)


class Decisions:
    """What a policy proposed in `TestCluster.run`, in the order in which it did. An unknown name is a `KeyError`."""

    def __init__(self, names: Names) -> None:
        self._names = names
        self._placements: list[tuple[Request, Taken]] = []
        self._offers: list[tuple[Account, Agent, Lots]] = []
        self._holds: list[tuple[Request, Agent]] = []
        self._actions: list[_Rescind | _Preempt | _Release] = []
        self._moves: list[_Move] = []
        self._reasons: dict[tuple[type, int] | None, Cause] = {}
        self._accounts: dict[int, int] = {}
        self._served: set[int] = set()
        self._alarms: list[int] = []

    def placed(self, request: str) -> list[str]:
        """The agent of each task of `request` that was placed."""
        return [taken.agent.hostname for taken in self._taken_by(request)]

    def devices(self, request: str) -> list[int]:
        """The GPUs of each task of `request` that was placed, with bit N for its agent's GPU N."""
        return [taken.mask() for taken in self._taken_by(request)]

    def held(self, request: str) -> list[str]:
        """The agent of each placeholder that `request` was given, by an allocator or for a preemption."""
        key, holds = self._names.requests[request], self._holds + [(it.request, it.agent) for it in self._preemptions()]
        return [agent.hostname for owner, agent in holds if owner.id == key]

    def offered(self, framework: str) -> list[str]:
        """The offers to `framework`, each like `agent-1 cpus:4;mem(web):512`."""
        key = self._names.frameworks[framework]
        offers = [(agent, lots) for account, agent, lots in self._offers if account.id == key]
        return [f"{agent.hostname} {';'.join(sorted(_lot(*lot) for lot in lots.items()))}" for agent, lots in offers]

    def rescinded(self) -> list[str]:
        """The offers that were rescinded."""
        return [_name(self._names.offers, it.offer.id) for it in self._actions if isinstance(it, _Rescind)]

    def victims(self) -> list[str]:
        """The tasks that were marked for preemption."""
        return [_name(self._names.tasks, task.id) for it in self._preemptions() for task in it.victims]

    def moved(self) -> list[tuple[str, str]]:
        """The tasks that were to be moved, each with the agent that it was to go to."""
        return [(_name(self._names.tasks, it.task.id), it.to.hostname) for it in self._moves]

    def reason(self, name: str) -> str | None:
        """Why a request or a framework was not served, an offer was rescinded or a task was preempted.

        It is the policy's own sentence, or else the cause in the form `no room`, `filtered`, `too small`,
        `behind REQUEST`, `idle for N ms`, `headroom of RESOURCE`, `limit of ROLE on RESOURCE` or
        `guarantee of ROLE on RESOURCE`.
        """
        waiters: list[tuple[type, int] | None] = []
        if (key := self._names.requests.get(name)) is not None:
            waiters = [] if key in self._served else [(Request, key), (Account, self._accounts[key]), None]
        elif name in self._names.frameworks:
            waiters = [(Account, self._names.frameworks[name]), None]
        elif (key := self._names.offers.get(name)) is not None:
            rescinds = (it for it in self._actions if isinstance(it, _Rescind))
            return next((self._spell(it.cause) for it in rescinds if it.offer.id == key), None)
        else:
            key = self._names.tasks[name]
            return next(
                (self._spell(it.cause) for it in self._preemptions() for task in it.victims if task.id == key), None
            )
        return next((self._spell(self._reasons[waiter]) for waiter in waiters if waiter in self._reasons), None)

    def wake_at(self) -> int | None:
        """The time by which the policy asked for another round."""
        return min(self._alarms, default=None)

    def _take_notes(self, policy: Policy) -> None:
        for about, cause in policy._sdk_reasons.items():
            self._reasons[(type(about), about.id) if about else None] = cause
        self._alarms.extend([] if policy._sdk_alarm is None else [policy._sdk_alarm])
        self._accounts = {key: request.account.id for key, request in policy.cluster.requests.items()}
        self._served = {request.id for request, _ in self._placements if request.waiting == 0}

    def _taken_by(self, request: str) -> list[Taken]:
        key = self._names.requests[request]
        return [taken for owner, taken in self._placements if owner.id == key]

    def _preemptions(self) -> list[_Preempt]:
        return [action for action in self._actions if isinstance(action, _Preempt)]

    def _spell(self, cause: Cause) -> str:
        match cause:
            case Plain():
                return cause.value
            case Limit(role, resource) | Guarantee(role, resource):
                return f"{type(cause).__name__.lower()} of {role.name} on {resource}"
            case Headroom(resource):
                return f"headroom of {resource}"
            case Behind(request):
                return f"behind {_name(self._names.requests, request.id)}"
            case Idle(millis):
                return f"idle for {millis} ms"
            case _:
                return cause


def _name(names: dict[str, int], key: int) -> str:
    return next(name for name, known in names.items() if known == key)


def _lot(pool: Pool, amount: int) -> str:
    owner = f"({pool.reserved_for.name})" if pool.reserved_for else ""
    return f"{pool.resource}{owner}:{Decimal(amount) / UNIT:f}"
