"""Making the standard library at home in a component, where any call on the operating system would trap."""

import builtins
import io
import logging
import os
import random
import sys
import time
from collections.abc import Callable
from typing import NoReturn

Log = Callable[[str, str], None]
"""Takes the name of one of the host's levels, and a line."""

_MOST_FRAMES = 8


class _Handler(logging.Handler):
    def __init__(self, log: Log) -> None:
        super().__init__()
        self._log = log

    def emit(self, record: logging.LogRecord) -> None:
        levels = [(logging.ERROR, "ERROR"), (logging.WARNING, "WARN"), (logging.INFO, "INFO")]
        error = record.exc_info and record.exc_info[1]
        line = f"{record.getMessage()}: {describe(error)}" if error else record.getMessage()
        self._log(next((name for least, name in levels if record.levelno >= least), "DEBUG"), line)


class _Lines(io.TextIOBase):
    def __init__(self, log: Log, level: str) -> None:
        self._log, self._level, self._rest = log, level, ""

    def write(self, text: str) -> int:
        *lines, self._rest = (self._rest + text).split("\n")
        for line in lines:
            self._log(self._level, line)
        return len(text)


class _NoImports:
    @staticmethod
    def find_spec(name: str, *_: object) -> NoReturn:
        raise ModuleNotFoundError(
            f"{name} was not imported when the policy was built; import it at the top of a module"
        )


def set_clock(now: Callable[[], int]) -> None:
    """Call it before the policy is imported, so that `from time import time` gets this clock too."""
    for name in ("time", "monotonic", "perf_counter"):
        setattr(time, name, lambda: now() / 1000)
        setattr(time, name + "_ns", lambda: now() * 1_000_000)


def enter(log: Log, seed: int) -> None:
    """Call it when an instance starts. Until then this is the build, which needs its files."""
    random.seed(seed)
    sys.stdout, sys.stderr = _Lines(log, "INFO"), _Lines(log, "WARN")
    logging.root.handlers = [_Handler(log)]
    logging.root.setLevel(logging.DEBUG)
    sys.meta_path[:] = [_NoImports]
    for module, name in ((builtins, "open"), (io, "open"), (os, "urandom"), (time, "sleep")):
        setattr(module, name, _refusal(name))


def _refusal(name: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise OSError(f"a policy cannot use {name}")

    return refuse


def describe(error: BaseException) -> str:
    """An exception and where it came from, innermost first, without reading any source."""
    places, trace = [], error.__traceback__
    while trace:
        code, module = trace.tb_frame.f_code, trace.tb_frame.f_globals.get("__name__", "")
        if module != __name__ and not module.endswith("._component"):
            places.append(f"{module.replace('.', '/')}.py:{trace.tb_lineno} in {code.co_name}")
        trace = trace.tb_next
    where = ", from ".join(reversed(places[-_MOST_FRAMES:]))
    return f"{type(error).__name__}: {str(error)[:500]}" + (f" (at {where})" if where else "")
