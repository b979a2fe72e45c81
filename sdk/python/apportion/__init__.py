"""Write a policy for Apportion: subclass `Allocator`, `Placer` or `Reclaimer`.

Each has a `cluster` that is always current, with its own proposals already counted. Amounts are in thousandths,
so one CPU is `UNIT`, and times are in milliseconds. `apportion.testing` runs a policy without WebAssembly.

Roles, agents, requests and the other things in a `Cluster` refer to each other directly, compare by identity and can be
keys. An id may be used again after a removal. Only the SDK makes or changes them, and a later one may add fields to
them, as it may add cases to `Cause`, `Fate` and `Topic`. In a policy's class, names that start with `_sdk` are taken.

In the sandbox, `logging` and `print` write to the master's log, `random` is seeded by the master, and `time`
reads the master's clock. There are no files, sockets or threads.
"""

from ._allocator import Allocator, RoundOver
from ._causes import Behind, Cause, Guarantee, Headroom, Idle, Limit, Plain
from ._cluster import (
    UNIT,
    Account,
    Agent,
    Amounts,
    Average,
    Cluster,
    Device,
    Ending,
    Fate,
    Job,
    Load,
    Lots,
    Offer,
    Placeholder,
    Pool,
    Request,
    Resource,
    Role,
    Task,
)
from ._placer import Decline, Pick, Placer, Placing
from ._policy import Policy, Topic
from ._rankings import DependsOn
from ._reclaimer import Reclaimer
from ._settings import setting

__all__ = [
    "UNIT",
    "Account",
    "Agent",
    "Allocator",
    "Amounts",
    "Average",
    "Behind",
    "Cause",
    "Cluster",
    "Decline",
    "DependsOn",
    "Device",
    "Ending",
    "Fate",
    "Guarantee",
    "Headroom",
    "Idle",
    "Job",
    "Limit",
    "Load",
    "Lots",
    "Offer",
    "Pick",
    "Placeholder",
    "Placer",
    "Placing",
    "Plain",
    "Policy",
    "Pool",
    "Reclaimer",
    "Request",
    "Resource",
    "Role",
    "RoundOver",
    "Task",
    "Topic",
    "setting",
]
