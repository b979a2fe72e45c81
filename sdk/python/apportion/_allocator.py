"""Writing an allocator."""

from collections.abc import Collection, Mapping
from enum import Enum
from typing import Protocol

from ._causes import Cause, Headroom, Limit, Plain
from ._cluster import UNIT, Account, Agent, Lots, Request, Role
from ._fit import Taken, charge, plan, take_offer
from ._policy import Policy, Topic

_RETRY_SLOW_GANG_MS = 60_000


class RoundOver(Exception):
    """The round has used up its time. Let this pass: what was proposed stands, and another round follows at once."""


class _Refusal(Enum):
    NO_ROOM = 0
    DECLINED = 1
    ROUND_OVER = 2


class _Grants(Protocol):
    """The host's `grants` interface."""

    def offer(self, account: Account, agent: Agent, lots: Lots) -> None: ...
    def place(self, request: Request, budget: Mapping[str, int], avoid: set[int]) -> tuple[int, int] | _Refusal: ...
    def withdraw(self, count: int) -> None: ...
    def hold(self, request: Request, agent: Agent) -> None: ...
    def release(self, request: Request) -> None: ...


class Allocator(Policy):
    """Decides who is served next, and how much. Each grant counts in `cluster` at once.

    Limits are always kept. Where a method takes a `budget`, that is a further bound on unreserved amounts.
    """

    _sdk_topics = Topic.FREE | Topic.REQUESTS | Topic.WAITING | Topic.USAGE | Topic.FILTERS | Topic.MINIMUMS

    def allocate(self) -> None:
        """Runs one round, calling `serve` for shaped demand and `offer` or `offer_in_turns` for open demand."""
        raise NotImplementedError("an allocator must define allocate")

    def serve(self, request: Request, budget: Mapping[str, int] | None = None, avoid: Collection[Agent] = ()) -> bool:
        """Has the placer place one task of `request`, or all of a gang. If it cannot, the reason is recorded."""
        count = request.waiting if request.gang else min(request.waiting, 1)
        if count == 0:
            return False
        if self._sdk_slow_gangs.get(request.serial, 0) > self.now:
            self.explain(request, "the gang takes longer to place than a round may (half of sandbox.call_timeout)")
            self.wake_at(self._sdk_slow_gangs[request.serial])
            return False
        role = request.account.role
        bounds = {name: most for name, most in _tightest(role, budget).items() if request.size[name] * count > most}
        blame = next((_blame(role, name, request.size[name] * count) for name in bounds), Plain.NO_ROOM)
        if bounds and not any(pool.reserved_for in role.path() for pool in self.cluster.pools.values()):
            refusal: _Refusal | None = _Refusal.NO_ROOM
        else:
            refusal = self._sdk_place(request, count, bounds, request._avoided | {agent.id for agent in avoid})

        if refusal is None:
            request.waiting -= count
            self._sdk_reasons.pop(request, None)
        elif refusal is _Refusal.NO_ROOM:
            self.explain(request, blame)
        elif refusal is _Refusal.ROUND_OVER:
            raise RoundOver
        return refusal is None

    def candidate(self, account: Account, agent: Agent, budget: Mapping[str, int] | None = None) -> Lots | None:
        """The most that `account` could be offered on `agent`. If that is nothing, the reason is recorded."""
        if not account.is_open or (account._selection is not None and agent.id not in account._selection):
            return None
        lots, owners, bounds = Lots(), [*account.role.path(), None], _tightest(account.role, budget)
        cause: Cause = Plain.TOO_SMALL
        # Named pools draw on a bound first, so that it is the plain amount that gets cut.
        for pool, amount in sorted(agent.free.items(), key=lambda lot: (not lot[0].named, lot[0].id)):
            if pool.reserved_for not in owners or pool._needs & ~account._capabilities:
                continue
            amount -= sum(device.free for device in agent.devices if device.free < UNIT and device.pool == pool)
            if pool.reserved_for is None and pool.resource in bounds:
                if amount > (most := bounds[pool.resource]):
                    cause = _blame(account.role, pool.resource, amount)
                    step = 1 if self.cluster.resources[pool.resource].kind == "scalar" else UNIT
                    amount = 0 if pool.indivisible else most - most % step
                bounds[pool.resource] -= amount
            lots.add({pool: amount})
        if self._sdk_meets_minimum(lots, account):
            if not any(declined.covers(lots) for declined in account._declined.get(agent, {}).values()):
                return lots
            cause = Plain.FILTERED
        if account not in self._sdk_offered:
            self.explain(account, cause)
        return None

    def offer(self, account: Account, agent: Agent, lots: Lots) -> None:
        """Offers `lots` to an account's open demand. They are a `candidate`, or less."""
        lots = Lots(lots)
        self._sdk_host.offer(account, agent, lots)
        take_offer(agent, lots)
        charge(account, lots, 1)
        self._sdk_offered.add(account)
        self._sdk_reasons.pop(account, None)

    def offer_in_turns(self) -> None:
        """Offers what is free on each agent, first to the open demand that has been served least often."""
        accounts = [account for account in self.cluster.accounts.values() if account.is_open]
        with_minimums = [None, *(account for account in accounts if account.minimum_offer is not None)]

        def has_enough(agent: Agent) -> bool:
            return any(self._sdk_meets_minimum(agent.free, account) for account in with_minimums)

        for agent in self.cluster.agents.values() if accounts else ():
            if not has_enough(agent):
                continue
            accounts.sort(key=lambda account: (account.grants, account.id))
            for account in accounts:
                if lots := self.candidate(account, agent):
                    self.offer(account, agent, lots)
                    if not has_enough(agent):
                        break

    def hold(self, request: Request, agent: Agent) -> None:
        """Has the host gather room on `agent` for one waiting task. The placeholder shows in the next round."""
        self._sdk_host.hold(request, agent)

    def release(self, request: Request) -> None:
        """Gives up the placeholders of `request`. What they held is free in the next round."""
        self._sdk_host.release(request)

    def __init__(self, settings: Mapping[str, object], seed: int) -> None:
        self._sdk_offered: set[Account] = set()
        # When each gang that used up a whole round may be tried again, by serial.
        self._sdk_slow_gangs: dict[int, int] = {}
        super().__init__(settings, seed)

    def _sdk_run(self, host: _Grants) -> None:
        self._sdk_host = host
        self._sdk_offered.clear()
        self._sdk_slow_gangs = {serial: time for serial, time in self._sdk_slow_gangs.items() if time > self.now}
        try:
            self.allocate()
        except RoundOver:
            return

    def _sdk_place(self, request: Request, count: int, bounds: dict[str, int], avoid: set[int]) -> _Refusal | None:
        """Places `count` tasks or none."""
        placed: list[Taken] = []
        for done in range(count):
            answer = self._sdk_host.place(request, bounds, avoid)
            if isinstance(answer, _Refusal):
                for undone in placed:
                    undone.apply(-1)
                    charge(request.account, undone.lots, -1)
                if done:
                    self._sdk_host.withdraw(done)
                if done and answer is _Refusal.ROUND_OVER:
                    self._sdk_slow_gangs[request.serial] = self.now + _RETRY_SLOW_GANG_MS
                return answer
            # A placement that does not fit is the placer's mistake, which the host will report.
            agent = self.cluster.agents.get(answer[0])
            if agent and (taken := plan(request, agent, answer[1])):
                taken.apply(1)
                charge(request.account, taken.lots, 1)
                bounds = {name: max(0, most - taken.lots.unreserved()[name]) for name, most in bounds.items()}
                placed.append(taken)
        return None

    def _sdk_meets_minimum(self, lots: Lots, account: Account | None) -> bool:
        if not lots:
            return False
        amounts = lots.amounts()
        for name in list(amounts):
            if base := self.cluster.resources[name].revocable_of:
                amounts[base] += amounts[name]
        sizes = account.minimum_offer if account and account.minimum_offer else self.cluster.minimum_offer
        return not sizes or any(map(amounts.covers, sizes))


def _tightest(role: Role, budget: Mapping[str, int] | None) -> dict[str, int]:
    bounds = role.budget()
    for resource, most in (budget or {}).items():
        bounds[resource] = max(0, min(most, bounds.get(resource, most)))
    return bounds


def _blame(role: Role, resource: str, amount: int) -> Cause:
    """What keeps a role from having this much more: its tightest limit, or else the policy's own budget."""
    rooms = {it: it.limit[resource] - it.consumed[resource] for it in role.path() if resource in it.limit}
    tightest = min(rooms, key=rooms.__getitem__, default=None)
    return Limit(tightest, resource) if tightest and rooms[tightest] < amount else Headroom(resource)
