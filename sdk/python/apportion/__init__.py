"""Write a policy for Apportion: subclass `Allocator`, `Placer` or `Reclaimer`.

Each has a `cluster` that is always current, with its own proposals already counted. Amounts are in thousandths,
so one CPU is `UNIT`, and times are in milliseconds. `apportion.testing` runs a policy without WebAssembly.

In the sandbox, `logging` and `print` write to the master's log, `random` is seeded by the master, and `time`
reads the master's clock. There are no files, sockets or threads.
"""

from .allocator import Allocator, RoundOver
from .causes import Behind, Cause, Guarantee, Headroom, Idle, Limit, Plain
from .cluster import (
    UNIT,
    Account,
    Agent,
    Amounts,
    Average,
    Cluster,
    Device,
    Fate,
    Lots,
    Offer,
    Placeholder,
    Pool,
    Request,
    Resource,
    Role,
    Task,
)
from .placer import Decline, Pick, Placer, Placing
from .policy import Policy, Topic
from .reclaimer import Reclaimer
from .settings import setting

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
    "Device",
    "Fate",
    "Guarantee",
    "Headroom",
    "Idle",
    "Limit",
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
