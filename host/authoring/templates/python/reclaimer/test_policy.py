import unittest

from apportion.testing import TestCluster
from policy import Expiry


class Test(unittest.TestCase):
    def test_only_old_offers_are_taken_back(self) -> None:
        cluster = TestCluster()
        cluster.agent("node", "cpus:4")
        cluster.offer("old", "web", "node", "cpus:2")
        cluster.advance(10_000)
        cluster.offer("new", "web", "node", "cpus:2")

        decisions = cluster.run(Expiry, max_age_s=10)
        self.assertEqual(decisions.rescinded(), ["old"])
        self.assertEqual(decisions.wake_at(), 20_000)
