"""The host's changes, in the shapes that the generated bindings give them."""

import unittest
from types import SimpleNamespace as Record

from apportion import Cluster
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
