"""Child processes, and ports for them."""

import os
import random
import signal
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from .waiting import PATIENCE_SECONDS

Command = Sequence[str | Path]

# A proxy, a kubeconfig or a master that the caller's environment names must not lead a child away from the rig.
ENVIRONMENT = {"PATH": os.environ["PATH"]}


def free_ports(count: int) -> list[int]:
    """Finds ports below those that the kernel gives to clients, so that a server can have its own again."""
    found = []
    for port in random.sample(range(10_300, 20_000), 200):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        found.append(port)
        if len(found) == count:
            return found
    raise OSError("too few ports are free")


def run(command: Command, check: bool = True) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end."""
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=ENVIRONMENT, timeout=PATIENCE_SECONDS
    )
    if check and result.returncode != 0:
        raise AssertionError(f"{' '.join(map(str, command))} failed:\n{result.stdout}{result.stderr}")
    return result


class Process:
    """A server that runs until the end of its `with` block, and can be started again. It appends to one log."""

    def __init__(self, command: Command, log: Path) -> None:
        self._command = command
        self._log = log
        self.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        with self._log.open("ab") as log:
            self._child = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=ENVIRONMENT
            )

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()

    def stop(self) -> int:
        """Asks the process to end, and returns its exit code."""
        self._child.terminate()
        return self._child.wait(PATIENCE_SECONDS)

    def pause(self) -> None:
        self._child.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._child.send_signal(signal.SIGCONT)

    def is_running(self) -> bool:
        return self._child.poll() is None

    def check_running(self) -> None:
        if not self.is_running():
            raise AssertionError(f"{self._command[0]} exited with {self._child.returncode}:\n{self.log_tail()}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Adds the end of the log to an error that is raised in the block."""
        try:
            yield
        except Exception as error:
            error.add_note(f"The log of {self._command[0]} ends with:\n{self.log_tail()}")
            raise

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def log_tail(self) -> str:
        return "\n".join(self.log().splitlines()[-30:])

    def cpu_seconds(self) -> float:
        """User and system time so far, with that of the children that have ended."""
        fields = Path(f"/proc/{self._child.pid}/stat").read_text().rpartition(")")[2].split()
        return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")

    def peak_rss_mib(self) -> float:
        status = Path(f"/proc/{self._child.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024
