"""The glue between a policy and the bindings, which exist only while componentize-py builds a component."""

import functools
import json
import os
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, ParamSpec, TypeVar

from . import _sandbox
from ._allocator import Allocator, _Refusal
from ._causes import Behind, Cause, Guarantee, Headroom, Idle, Limit, Plain
from ._cluster import Account, Agent, Lots, Request
from ._feed import Feed
from ._fit import Taken
from ._placer import Placer
from ._placer import Placing as Task
from ._policy import Policy, Topic
from ._reclaimer import Reclaimer, _Preempt, _Rescind
from ._settings import declared

__all__ = ["Allocation", "Lifecycle", "Placing", "Reclaiming", "Tuning", "install"]

P = ParamSpec("P")
T = TypeVar("T")

Err: Any = import_module("componentize_py_types").Err
types: Any = import_module("wit_world.imports.types")
host: Any = import_module("wit_world.imports.host")
facts: Any = import_module("wit_world.imports.facts")
lifecycle: Any = import_module("wit_world.exports.lifecycle")

_FLAGS = 0xFF
"""The topics that the WIT has flags for. The others are asked for by name."""


class _State:
    policy_class: type[Policy]
    metadata: Any
    own: Any
    """The bindings that only this kind of policy has."""
    policy: Any = None
    feed: Feed
    topics: Topic
    moves: Any


state = _State()


def install(kind: str, module: str, name: str, version: str, description: str) -> None:
    """Chooses the policy that the component runs."""
    base = {"allocator": Allocator, "placer": Placer, "reclaimer": Reclaimer}[kind]
    classes = {it for it in vars(import_module(module)).values() if isinstance(it, type) and issubclass(it, base)}
    found = [it for it in classes if it is not base and not any(it in other.__mro__[1:] for other in classes)]
    if len(found) != 1:
        raise TypeError(f"{module} must have one subclass of apportion.{base.__name__}, and has {len(found)}")
    state.policy_class = found[0]
    settings = [
        lifecycle.Setting(key, json.dumps(it.default), it.description) for key, it in declared(found[0]).items()
    ]
    state.metadata = lifecycle.Metadata(name, version, description, settings)
    own = {"allocator": "imports.grants", "placer": "exports.placing", "reclaimer": "exports.reclaiming"}[kind]
    state.own = import_module("wit_world." + own)
    state.moves = import_module("wit_world.imports.moves") if kind == "reclaimer" else None


def _log(level: str, line: str) -> None:
    host.log(host.Level[level], line.encode(errors="replace").decode())


def _exported(call: Callable[P, T]) -> Callable[P, T]:
    """Passes on the notes that a call leaves. An exception becomes a trap, with the last error line as its cause."""

    @functools.wraps(call)
    def guarded(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            try:
                result = call(*arguments, **keywords)
            except Err:
                _send_notes()
                raise
            _send_notes()
        except Err:
            raise
        except BaseException as error:
            _log("ERROR", _sandbox.describe(error))
            os.abort()
        return result

    return guarded


def _send_notes() -> None:
    policy = state.policy
    if policy and policy._sdk_reasons:
        host.explain([types.Reason(_waiter(about), _cause(cause)) for about, cause in policy._sdk_reasons.items()])
        policy._sdk_reasons.clear()
    if policy and policy._sdk_alarm is not None:
        host.wake_at(_s64(policy._sdk_alarm))
        policy._sdk_alarm = None


def _s64(number: float) -> int:
    """The bindings trap without a word on a float or on a number that is out of range."""
    return int(max(-(2**63), min(number, 2**63 - 1)))


def _waiter(about: Request | Account | None) -> Any:
    if about is None:
        return types.Waiter_Everyone()
    return (types.Waiter_Request if isinstance(about, Request) else types.Waiter_Account)(about.id)


def _cause(cause: Cause) -> Any:
    resources = state.policy.cluster.resources
    match cause:
        case Plain():
            return getattr(types, "Cause_" + cause.name.title().replace("_", ""))()
        case Limit(role, resource) | Guarantee(role, resource):
            case = types.Cause_Limit if isinstance(cause, Limit) else types.Cause_Guarantee
            return case(types.RoleResource(role.id, resources[resource].id))
        case Headroom(resource):
            return types.Cause_Headroom(resources[resource].id)
        case Behind(request):
            return types.Cause_Behind(request.id)
        case Idle(millis):
            return types.Cause_Idle(_s64(millis))
        case _:
            return types.Cause_Other(str(cause))


def _new_policy(settings: str, seed: int) -> Policy:
    try:
        return state.policy_class(json.loads(settings), seed)
    except ValueError as error:
        raise Err(str(error)) from None


class Lifecycle:
    def describe(self) -> Any:
        return state.metadata

    @_exported
    def configure(self, settings: str, seed: int) -> Any:
        _sandbox.enter(_log, seed)
        state.policy = _new_policy(settings, seed)
        state.feed, state.topics = Feed(state.policy.cluster), state.policy._sdk_topics | state.policy.extra_topics
        facts.subscribe([str(topic.name).lower() for topic in state.topics if topic.value > _FLAGS])
        return types.Topics(state.topics.value & _FLAGS)

    @_exported
    def update(self, changes: list[Any]) -> None:
        if isinstance(state.policy, Placer) and not all(isinstance(it, types.Change_Taken) for it in changes):
            state.policy._sdk_placed.clear()
        state.feed.apply(changes)
        if state.topics & (Topic.JOBS | Topic.USERS | Topic.ENDINGS):
            state.feed.learn(facts.take())


class Tuning:
    @_exported
    def tune(self, settings: str, seed: int) -> None:
        former, state.policy = state.policy, _new_policy(settings, seed)
        state.policy.cluster, state.policy.now = former.cluster, former.now
        state.policy.inherit(former)

    def reconsider(self) -> None:
        """An allocator is shown all that waits in every round, so there is nothing to undo."""


class Allocation:
    @_exported
    def allocate(self, now: int) -> None:
        state.policy.now = now
        state.policy._sdk_run(_Grants())


class _Grants:
    def offer(self, account: Account, agent: Agent, lots: Lots) -> None:
        pairs = [cell for pool, amount in lots.items() for cell in (pool.id, _s64(amount))]
        state.own.offer(types.Rows(2, [account.id, agent.id, len(lots), *pairs]))

    def place(self, request: Request, budget: Mapping[str, int], avoid: set[int]) -> tuple[int, int] | _Refusal:
        amounts = [types.Amount(state.policy.cluster.resources[name].id, _s64(most)) for name, most in budget.items()]
        try:
            placement = state.own.place(request.id, types.Bounds(amounts, sorted(avoid)) if budget or avoid else None)
        except Err as refusal:
            return _Refusal[refusal.value.name]
        return placement.agent, placement.devices

    def withdraw(self, count: int) -> None:
        state.own.withdraw(count)

    def hold(self, request: Request, agent: Agent) -> None:
        state.own.hold(request.id, agent.id)

    def release(self, request: Request) -> None:
        state.own.release(request.id)


class Placing:
    @_exported
    def place(self, now: int, request: int, bounds: Any) -> Any:
        state.policy.now, cluster = now, state.policy.cluster
        budget = {state.feed.resource_names[it.resource]: it.amount for it in bounds.unreserved} if bounds else {}
        answer = state.policy._sdk_decide(
            Task(cluster, cluster.requests[request], budget, set(bounds.avoid if bounds else ()))
        )
        if not isinstance(answer, Taken):
            raise Err(types.Refusal.NO_ROOM if answer is None else types.Refusal.DECLINED)
        return types.Placement(answer.agent.id, answer.mask())

    @_exported
    def withdraw(self, count: int) -> None:
        state.policy._sdk_withdraw(count)


class Reclaiming:
    @_exported
    def reclaim(self, now: int) -> list[Any]:
        state.policy.now = now
        actions, make = state.policy._sdk_run(), state.moves.Relocation
        if moves := [make(it.task.id, it.to.id, _s64(it.kill_at), _cause(it.cause)) for it in state.policy._sdk_moves]:
            state.moves.relocate(moves)
        return [_action(action) for action in actions]


def _action(it: Any) -> Any:
    own = state.own
    if isinstance(it, _Rescind):
        return own.Action_Rescind(own.Rescind(it.offer.id, _cause(it.cause), _s64(it.refuse_for)))
    if isinstance(it, _Preempt):
        victims = [task.id for task in it.victims]
        return own.Action_Preempt(
            own.Preemption(it.request.id, it.agent.id, victims, _s64(it.kill_at), _cause(it.cause))
        )
    return own.Action_Release(it.request.id)
