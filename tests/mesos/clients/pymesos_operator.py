"""Reads and changes the cluster through the operator API, and watches a task on its event stream."""

import getpass
import os
from queue import Queue

from pymesos import MesosOperatorMasterDriver, MesosSchedulerDriver, OperatorMaster, Scheduler

MASTER = os.environ["MESOS_MASTER"]
PATIENCE = 60
seen = Queue()


class Watcher(OperatorMaster):
    def taskAdded(self, task):
        seen.put("added " + task["task_id"]["value"])

    def taskUpdated(self, update):
        if update["state"] not in ("TASK_STARTING", "TASK_RUNNING"):
            seen.put(update["state"])


class Driver(MesosOperatorMasterDriver):
    def on_subscribed(self, info):
        super().on_subscribed(info)
        seen.put(info["get_state"]["get_agents"]["agents"][0]["agent_info"]["hostname"])


class OneTask(Scheduler):
    def resourceOffers(self, driver, offers):
        driver.suppressOffers()
        task = {
            "name": "watched",
            "task_id": {"value": "watched"},
            "agent_id": offers[0]["agent_id"],
            "command": {"value": "true"},
            "resources": [{"name": "cpus", "type": "SCALAR", "scalar": {"value": 1}}],
        }
        driver.launchTasks(offers[0]["id"], [task])


operator = Driver(MASTER, Watcher())
operator.start()
scheduler = MesosSchedulerDriver(OneTask(), {"user": getpass.getuser(), "name": "one task"}, MASTER)
try:
    print(seen.get(timeout=PATIENCE))
    assert operator.getHealth()["get_health"]["healthy"]
    operator.updateWeights([{"role": "batch", "weight": 2.5}])
    print("weight", operator.getWeights()["get_weights"]["weight_infos"][0]["weight"])
    scheduler.start()
    print(seen.get(timeout=PATIENCE))
    print(seen.get(timeout=PATIENCE))
finally:
    scheduler.stop()
    operator.stop()
