"""Launches a task on a custom executor, and talks to that until it exits."""

import getpass
import os
import shlex
import sys
from pathlib import Path

from pymesos import MesosSchedulerDriver, Scheduler, decode_data, encode_data

EXECUTOR = {
    "executor_id": {"value": "reverser"},
    "command": {"value": shlex.join(["exec", sys.executable, str(Path(__file__).with_name("pymesos_executor.py"))])},
    "resources": [{"name": "mem", "type": "SCALAR", "scalar": {"value": 128}}],
}


class Conversation(Scheduler):
    has_launched = False

    def resourceOffers(self, driver, offers):
        for offer in offers:
            if self.has_launched:
                driver.declineOffer(offer.id)
                continue
            self.has_launched = True
            task = {
                "name": "reverse",
                "task_id": {"value": "reverse"},
                "agent_id": offer.agent_id,
                "executor": EXECUTOR,
                "data": encode_data(b"data"),
                "resources": [{"name": "cpus", "type": "SCALAR", "scalar": {"value": 1}}],
            }
            driver.launchTasks(offer.id, [task])

    def statusUpdate(self, driver, status):
        if status.state == "TASK_RUNNING":
            print(status.state)
            driver.sendFrameworkMessage(status.executor_id, status.agent_id, encode_data(b"PING"))
        elif status.state == "TASK_FINISHED":
            print(f"{status.state}: {decode_data(status.data).decode()}")
            driver.sendFrameworkMessage(status.executor_id, status.agent_id, encode_data(b"QUIT"))
        else:
            print(status)
            driver.stop()

    def frameworkMessage(self, driver, executor_id, agent_id, message):
        print("message:", decode_data(message).decode())
        driver.sendFrameworkMessage(executor_id, agent_id, encode_data(b"FINISH"))

    def executorLost(self, driver, executor_id, agent_id, status):
        print("executor lost" if status == 0 else f"executor failed with {status}")
        driver.stop()


framework = {"user": getpass.getuser(), "name": "conversation"}
MesosSchedulerDriver(Conversation(), framework, os.environ["MESOS_MASTER"], use_addict=True).run()
