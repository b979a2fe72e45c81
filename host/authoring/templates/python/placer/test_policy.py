import unittest

from apportion.testing import TestCluster
from policy import Roomiest


class Test(unittest.TestCase):
    def test_tasks_go_where_the_most_is_free(self) -> None:
        cluster = TestCluster()
        cluster.agent("small", "cpus:4")
        cluster.agent("large", "cpus:5")
        cluster.agent("huge", "cpus:64", {"cordoned": "yes"})
        cluster.request("job", "web", "cpus:2", count=2)

        self.assertEqual(cluster.run(Roomiest).placed("job"), ["large", "small"])
