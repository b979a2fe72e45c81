import unittest

from apportion.testing import TestCluster
from policy import ShortestFirst


class Test(unittest.TestCase):
    def test_a_short_job_passes_a_long_one(self) -> None:
        cluster = TestCluster()
        cluster.agent("node", "cpus:3")
        cluster.request("long", "batch", "cpus:2", estimate=3_600_000)
        cluster.request("short", "batch", "cpus:2", estimate=60_000)
        cluster.framework("spark", "batch")

        decisions = cluster.run(ShortestFirst)
        self.assertEqual(decisions.placed("short"), ["node"])
        self.assertEqual(decisions.reason("long"), "no room")
        self.assertEqual(decisions.offered("spark"), ["node cpus:1"])
