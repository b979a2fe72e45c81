"""Why somebody was not served, or something was taken back. Users get to read it."""

from dataclasses import dataclass
from enum import Enum

from ._cluster import Request, Role


class Plain(Enum):
    """The causes that name nothing."""

    NO_ROOM = "no room"
    FILTERED = "filtered"
    TOO_SMALL = "too small"


@dataclass(frozen=True)
class Limit:
    """This role's limit on this resource."""

    role: Role
    resource: str


@dataclass(frozen=True)
class Guarantee:
    """This role is short of its guarantee of this resource."""

    role: Role
    resource: str


@dataclass(frozen=True)
class Headroom:
    """What is free of this resource is kept for other roles' guarantees."""

    resource: str


@dataclass(frozen=True)
class Behind:
    """This request must be served first."""

    request: Request


@dataclass(frozen=True)
class Idle:
    """The offer has gone unused for this long, while others wait."""

    millis: int


Cause = Plain | Limit | Guarantee | Headroom | Behind | Idle | str
"""A string is a short sentence of the policy's own."""
