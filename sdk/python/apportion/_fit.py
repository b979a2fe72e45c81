"""Counting proposals into the picture, by the same rules as the host will apply."""

from typing import NamedTuple

from ._cluster import UNIT, Account, Agent, Amounts, Lots, Request

GPUS = "gpus"


class Taken(NamedTuple):
    """What one task takes from an agent."""

    agent: Agent
    lots: Lots
    devices: dict[int, int]

    def mask(self) -> int:
        return sum(1 << index for index in self.devices)

    def apply(self, times: int) -> None:
        """Takes it off the agent, or puts it back if `times` is -1."""
        self.agent.free.add(self.lots, -times)
        for index, amount in self.devices.items():
            self.agent.devices[index].free -= times * amount


def plan(request: Request, agent: Agent, allowed: int = 0) -> Taken | None:
    """What a task would take, if it fits. It may use the GPUs whose bits are set in `allowed`, or any if none is."""
    owners = [*request.account.role.path(), None]
    lots, wanted = Lots(), dict(request.size)
    gpus = wanted.pop(GPUS, 0)
    for owner in owners:
        for pool, free in agent.free.items():
            if pool.reserved_for is owner and not pool.named and (short := wanted.get(pool.resource)):
                lots[pool] = amount = min(free, short)
                wanted[pool.resource] = short - amount
    if any(wanted.values()):
        return None
    if not gpus:
        return Taken(agent, lots, {})

    each = min(gpus, UNIT)
    usable = sorted(
        (owners.index(device.pool.reserved_for), device.pool.id, device.free, index)
        for index, device in enumerate(agent.devices)
        if device.free >= each and device.pool.reserved_for in owners and (not allowed or allowed >> index & 1)
    )
    if len(usable) < gpus // each:
        return None
    devices = {index: each for *_, index in usable[: gpus // each]}
    for index in devices:
        lots.add({agent.devices[index].pool: each})
    return Taken(agent, lots, devices)


def take_offer(agent: Agent, lots: Lots) -> None:
    """An offer takes the lowest untouched GPUs."""
    agent.free.add(lots, -1)
    for pool, amount in lots.items():
        for device in [it for it in agent.devices if it.pool == pool and it.free == UNIT][: amount // UNIT]:
            device.free = 0


def charge(account: Account, lots: Lots, times: int) -> None:
    """Counts a grant to an account and its roles, or takes it back if `times` is -1."""
    amounts, unreserved = lots.amounts(), lots.unreserved()
    account.grants += times
    account.held.add(amounts, times)
    for role in account.role.path():
        role.grants += times
        role.held.add(amounts, times)
        role.consumed.add(unreserved, times)


def restate_held(account: Account, held: Amounts) -> None:
    for role in account.role.path():
        role.held.add(account.held, -1)
        role.held.add(held)
    account.held = held
