"""Policies change while pods arrive."""

import itertools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from rig.case import ClusterTest
from rig.objects import node, pod
from rig.pods import PODS, node_of


class Swapping(ClusterTest):
    @contextmanager
    def pods_arriving(self):
        done = threading.Event()

        def feed():
            for index in itertools.takewhile(lambda _: not done.wait(0.05), range(3000)):
                self.api.create(pod(f"stream-{index}", cpu="10m"))

        with ThreadPoolExecutor(1) as pool:
            feeder = pool.submit(feed)
            try:
                yield
            finally:
                done.set()
            feeder.result()

    def nodes_of_four(self, name):
        pods = [pod(f"{name}-{index}", namespace="beta") for index in range(4)]
        self.api.create(*pods)
        return Counter(self.bound(*pods))

    def test_a_placer_is_shadowed_and_swapped_in_while_pods_arrive(self):
        self.api.create(*(node(f"n{index}", cpu=64, more={"pods": "4000"}) for index in range(4)))
        master = self.start_master('placer.policy = "pack"')

        with self.pods_arriving():
            master.ask("policy", "shadow", "placer", "spread")
            self.until("the shadow to differ", lambda: master.ask("policy", "shadow", "placer")["differing_rounds"])
            self.assertEqual(len(self.nodes_of_four("packed")), 1)

            master.ask("policy", "swap", "placer", "spread")
            master.ask("policy", "swap", "allocator", "fairshare")
            self.assertGreaterEqual(len(self.nodes_of_four("spread")), 3)

        self.until("all pods to be bound", lambda: all(map(node_of, self.api.items(PODS))))
        faults = {policy["name"]: policy["faults"] for policy in master.ask("policy", "list")["policies"]}
        self.assertEqual(faults, {"fairshare": 0, "spread": 0, "limits": 0})
        self.assert_books_right(master)
