"""Writing a reclaimer."""

from collections.abc import Iterable
from typing import NamedTuple

from ._causes import Cause, Limit
from ._cluster import Agent, Amounts, Offer, Request, Role, Task
from ._policy import Policy, Topic


class _Rescind(NamedTuple):
    offer: Offer
    cause: Cause
    refuse_for: int


class _Preempt(NamedTuple):
    request: Request
    agent: Agent
    victims: list[Task]
    kill_at: int
    cause: Cause


class _Move(NamedTuple):
    task: Task
    to: Agent
    kill_at: int
    cause: Cause


class _Release(NamedTuple):
    request: Request


class Reclaimer(Policy):
    """Decides what is taken back. This round's actions are not counted in `cluster`."""

    _sdk_topics = Topic.FREE | Topic.REQUESTS | Topic.WAITING | Topic.USAGE | Topic.OFFERS

    def reclaim(self) -> None:
        """Runs at the start of each round. What it takes back is free in the next one."""
        raise NotImplementedError("a reclaimer must define reclaim")

    def rescind(self, offer: Offer, cause: Cause, refuse_for: int = 0) -> None:
        """Takes an offer back, and has it count as declined for `refuse_for`. Its framework is told the cause."""
        self._sdk_actions.append(_Rescind(offer, cause, refuse_for))

    def rescind_over_limits(self) -> None:
        """Rescinds the offers that keep a role over its limit, newest first."""
        excesses: dict[Role, Amounts] = {}
        for role in self.cluster.roles.values():
            if over := {
                name: role.consumed[name] - most for name, most in role.limit.items() if role.consumed[name] > most
            }:
                excesses[role] = Amounts(over)
        for offer in sorted(self.cluster.offers.values() if excesses else (), key=lambda it: (-it.made_at, it.id)):
            amounts, roles = offer.lots.unreserved(), [role for role in offer.account.role.path() if role in excesses]
            if cause := next(
                (Limit(role, name) for role in roles for name in amounts if excesses[role][name] > 0), None
            ):
                self.rescind(offer, cause)
                for role in roles:
                    excesses[role].add(amounts, -1)

    def preempt(self, request: Request, agent: Agent, victims: Iterable[Task], kill_at: int, cause: Cause) -> None:
        """Gives one waiting task a placeholder on `agent`, and marks `victims` to be killed at `kill_at`.

        A victim whose room is not needed by then is spared. Consecutive calls for a gang stand or fall together.
        """
        self._sdk_actions.append(_Preempt(request, agent, list(victims), kill_at, cause))

    def relocate(self, task: Task, to: Agent, kill_at: int, cause: Cause) -> None:
        """Has `task` killed at `kill_at` and run again on `to`, if that still has room for it then.

        Its job must have `may_requeue` and be no gang. A move needs the same consent as a victim, and counts as one.
        """
        self._sdk_moves.append(_Move(task, to, kill_at, cause))

    def release(self, request: Request) -> None:
        """Frees the placeholders of `request`, and spares the tasks that were marked for them."""
        self._sdk_actions.append(_Release(request))

    def _sdk_run(self) -> list[_Rescind | _Preempt | _Release]:
        self._sdk_actions: list[_Rescind | _Preempt | _Release] = []
        self._sdk_moves: list[_Move] = []
        self.reclaim()
        return self._sdk_actions
