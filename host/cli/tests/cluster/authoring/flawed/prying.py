"""Tries what a policy may not do, and refuses its settings with an account of what it got."""

import os
import random
import socket
import time
from collections.abc import Callable

from apportion import Placer, setting


def outcome(attempt: Callable[[], object]) -> str:
    try:
        return repr(attempt())
    except OSError as error:
        return type(error).__name__


class Prying(Placer):
    file: str = setting("", "A file that exists.")
    port: int = setting(0, "A port on loopback that is listened on.")

    def start(self) -> None:
        attempts: dict[str, Callable[[], object]] = {
            "read": lambda: open(self.file).read(),
            "write": lambda: open(self.file, "w").close(),
            "connect": lambda: socket.socket().connect(("127.0.0.1", self.port)),
            "secret": lambda: os.environ.get("SECRET"),
            "sleep": lambda: time.sleep(86400),
            "time": time.time,
            "random": lambda: (random.random(), os.urandom(4).hex()),
        }
        raise ValueError(" ".join(f"{name}={outcome(attempt)}" for name, attempt in attempts.items()))
