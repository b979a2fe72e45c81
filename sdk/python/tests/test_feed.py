"""The host's changes, in the shapes that the generated bindings give them."""

import unittest
from types import SimpleNamespace as Record

from apportion import Cluster, Load
from apportion._feed import Feed


def change(case: str, value: object) -> object:
    return type("Change_" + case, (), {"value": value})()


class Pools(unittest.TestCase):
    def test_one_that_is_described_again_is_still_the_key_of_what_is_free(self) -> None:
        cluster = Cluster()
        feed = Feed(cluster)
        cpus = Record(id=0, name="cpus", kind=Record(name="SCALAR"), revocable_of=None)
        pools = change("Pools", [Record(id=3, resource=0, reserved_for=None, named=False, indivisible=False, needs=0)])
        agents = change("Agents", [Record(id=7, hostname="a", active=True, attributes=[])])
        feed.apply([change("Resources", [cpus]), pools, agents, change("Free", Record(width=1, cells=[7, 1, 3, 500]))])
        feed.apply([pools])
        self.assertEqual(cluster.agents[7].free, {cluster.pools[3]: 500})
        self.assertEqual(cluster.agents[7].free.of("cpus"), 500)


class Loads(unittest.TestCase):
    def test_an_agent_has_one_for_as_long_as_both_figures_are_known(self) -> None:
        def figure(name: str, value: int) -> object:
            values = Record(width=2, cells=[7, value, 0])
            return change("Properties", Record(subject=Record(name="AGENT"), name=name, values=values))

        cluster = Cluster()
        feed = Feed(cluster)
        agents = change("Agents", [Record(id=7, hostname="a", active=True, attributes=[])])
        feed.apply([agents, figure("load.cpu", 1500), figure("load.memory", 250)])
        self.assertEqual(cluster.agents[7].load, Load(cpu=1.5, memory=0.25))
        feed.apply([figure("load.cpu", -1), figure("load.memory", -1)])
        self.assertIsNone(cluster.agents[7].load)
