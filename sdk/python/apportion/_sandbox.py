"""What WASI cannot give a component: log levels, a seeded `random`, and errors that say where they came from."""

import logging
import random
import sys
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


class _NoImports:
    @staticmethod
    def find_spec(name: str, *_: object) -> NoReturn:
        raise ModuleNotFoundError(
            f"{name} was not imported when the policy was built; import it at the top of a module"
        )


def enter(log: Log, seed: int) -> None:
    """Call it when an instance starts. Until then this is the build, which needs its files."""
    # The module was seeded during the build, and its state is a part of the component.
    random.seed(seed)
    logging.root.handlers = [_Handler(log)]
    logging.root.setLevel(logging.DEBUG)
    sys.meta_path[:] = [_NoImports]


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
