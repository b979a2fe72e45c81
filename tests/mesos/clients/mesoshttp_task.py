"""Asks for 1 CPU and 1000 MB without naming a reservation, as GoDocker does."""

import getpass
import os

from mesoshttp.client import MesosClient

client = MesosClient(
    mesos_urls=["http://" + os.environ["MESOS_MASTER"]],
    frameworkName="god",
    frameworkUser=getpass.getuser(),
    max_reconnect=1,
)
client.set_role("god_r")
waiting = ["only"]


def on_offers(offers):
    for offer in offers:
        if not waiting:
            offer.decline()
            continue
        task = {
            "name": "naïve",
            "task_id": {"value": waiting.pop()},
            "agent_id": offer.get_offer()["agent_id"],
            "resources": [
                {"name": "cpus", "type": "SCALAR", "scalar": {"value": 1}},
                {"name": "mem", "type": "SCALAR", "scalar": {"value": 1000}},
            ],
            "command": {"value": "echo hello"},
        }
        offer.accept([task])


def on_update(update):
    state = update["status"]["state"]
    print(state)
    if state not in ("TASK_STARTING", "TASK_RUNNING"):
        client.get_driver().tearDown()
        client.tearDown()


client.on(MesosClient.OFFERS, on_offers)
client.on(MesosClient.UPDATE, on_update)
client.register()
