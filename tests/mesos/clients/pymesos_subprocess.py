"""Runs commands through the scheduler and the executor of pymesos.subprocess.

`Process` stands in for its Popen, which works only on Python 2 and listens on every interface.
"""

import socket
from queue import Queue
from threading import Event

from pymesos.subprocess.scheduler import ProcScheduler

PATIENCE = 100


class Process:
    cpus, mem, gpus = 1.0, 128.0, 0

    def __init__(self, id, argv):
        self.id = id
        self.outcome = Queue()
        # The executor connects to these for stdin, stdout and stderr.
        self.listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(3)]
        ports = [listener.getsockname()[1] for listener in self.listeners]
        self.params = {"a": (argv,), "kw": {}, "handlers": ports, "hostname": "127.0.0.1"}

    def _started(self):
        pass

    def _finished(self, success, message, data):
        self.outcome.put((success, message, data))

    def wait(self):
        success, message, data = self.outcome.get(timeout=PATIENCE)
        assert success, message
        stdout, _ = self.listeners[1].accept()
        return data[0], stdout.makefile().read()


class Scheduler(ProcScheduler):
    subscribed = Event()

    def registered(self, *arguments):
        super().registered(*arguments)
        self.subscribed.set()


scheduler = Scheduler()
scheduler.start()
try:
    # pymesos counts as connected once it has the headers, and a call fails until SUBSCRIBED has been read too.
    assert scheduler.subscribed.wait(PATIENCE)
    for id, script in enumerate(["echo hello from afar", "echo again; exit 3"]):
        process = Process(id, ["sh", "-c", script])
        scheduler.submit(process)
        code, output = process.wait()
        print(code, output, end="")
finally:
    scheduler.stop()
