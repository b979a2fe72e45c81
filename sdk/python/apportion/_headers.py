"""The header of each table. It is generated from the crate apportion-abi, by one of its tests."""

from typing import NamedTuple


class Grant(NamedTuple):
    account: int
    agent: int


class AccountUsage(NamedTuple):
    account: int
    grants: int


class RoleUsage(NamedTuple):
    role: int
    grants: int
    own_grants: int


class Waiting(NamedTuple):
    request: int
    waiting: int
    may_hold_from: int


class Placeholder(NamedTuple):
    placeholder: int
    request: int
    agent: int
    is_full: int
    preempts: int


class Filter(NamedTuple):
    filter: int
    account: int
    agent: int


class Offer(NamedTuple):
    offer: int
    account: int
    agent: int
    serial: int
    made_at: int


class Task(NamedTuple):
    task: int
    account: int
    agent: int
    serial: int
    launched_at: int
    priority: int
    estimate: int
    fate: int
    devices: int


class Property(NamedTuple):
    id: int
    value: int
