"""What the three kinds of policy share."""

from collections.abc import Mapping
from enum import Flag, auto
from random import Random
from typing import Any, ClassVar

from ._causes import Cause
from ._cluster import Account, Cluster, Request
from ._settings import resolve


class Topic(Flag):
    """The optional parts of the picture. A policy is told only those that it asks for."""

    FREE = auto()
    REQUESTS = auto()
    WAITING = auto()
    USAGE = auto()
    FILTERS = auto()
    OFFERS = auto()
    TASKS = auto()
    HISTORY = auto()
    JOBS = auto()
    USERS = auto()
    ENDINGS = auto()
    LOAD = auto()
    """Agents' measured load. A change of it starts no round."""
    MINIMUMS = auto()


class Policy:
    """A policy may be started again at any time, so it must keep nothing that it cannot rebuild."""

    extra_topics: ClassVar[Topic] = Topic(0)
    """What it wants to know besides what its kind always does."""
    _sdk_topics: ClassVar[Topic]

    cluster: Cluster
    now: int
    """The time on the master's clock."""
    random: Random
    """Seeded by the master."""

    def __init__(self, settings: Mapping[str, object], seed: int) -> None:
        """The SDK calls this. Override `start` instead."""
        vars(self).update(resolve(type(self), settings))
        self.cluster, self.now, self.random = Cluster(), 0, Random(seed)
        self._sdk_reasons: dict[Request | Account | None, Cause] = {}
        self._sdk_alarm: int | None = None
        self.start()

    def start(self) -> None:
        """Runs once the settings are in place, while the cluster is still empty. A `ValueError` refuses them."""

    def inherit(self, former: Any) -> None:
        """Takes what is worth keeping from the policy that ran until an operator changed the settings.

        This one has just been made from the new settings, and `start` has run.
        """

    def explain(self, about: Request | Account | None, cause: Cause) -> None:
        """Records why somebody is not served. `None` stands for whoever has no reason of their own."""
        self._sdk_reasons[about] = cause

    def wake_at(self, time: int) -> None:
        """Asks for a round by `time` even if nothing changes. It holds until the next round."""
        self._sdk_alarm = time if self._sdk_alarm is None else min(time, self._sdk_alarm)
