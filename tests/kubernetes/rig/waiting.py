"""Bounded waits."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Only a failing test waits this long, so it can allow for a machine that is very busy.
PATIENCE_SECONDS = 90.0


def until(what: str, probe: Callable[[], T | None], seconds: float = PATIENCE_SECONDS, pause: float = 0.1) -> T:
    """Returns the first true value that `probe` gives."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {seconds:.0f} s for {what}")
        time.sleep(pause)
    return value


def steady(what: str, probe: Callable[[], T | None], quiet: float = 2.0, seconds: float = PATIENCE_SECONDS) -> T:
    """Returns the first true value that `probe` keeps giving for `quiet` seconds."""
    last: T | None = None
    since = time.monotonic()

    def unchanged() -> T | None:
        nonlocal last, since
        asked = time.monotonic()
        value = probe()
        if value != last:
            last, since = value, time.monotonic()
        return value if asked - since >= quiet else None

    return until(what, unchanged, seconds, pause=0.5)
