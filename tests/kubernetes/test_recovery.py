"""Kubernetes is the truth, whatever the master has missed."""

from collections import Counter
from contextlib import closing

from rig.case import ClusterTest
from rig.gangs import define_pod_groups, pod_group, pod_group_members, yunikorn_members
from rig.master import LEASE
from rig.objects import node, pod
from rig.pods import BOUND, PODS, is_answered, is_terminating, node_of, placements
from rig.waiting import steady
from rig.watch import watch

NODES, NODE_CPUS = 40, 16
GANG = [1, 1, 2, 2]
# With no room kept for anybody, each pod that is left pending must fit nowhere.
CONFIG = "allocator.settings.gather = false"


def cpus(pod):
    return int(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"])


class Recovery(ClusterTest):
    def create_wave(self, name):
        """Creates pods for 240 of the 640 CPUs. Half of that is gangs."""
        items = [pod(f"{name}-{index}", 1 + index % 3, namespace="beta") for index in range(60)]
        for index in range(10):
            group = f"{name}-group-{index}"
            items += [pod_group(group, len(GANG), timeout_seconds=10), *pod_group_members(group, GANG)]
            items += yunikorn_members(f"{name}-app-{index}", GANG, timeout_seconds=10)
        self.api.create_all(items)

    def check_and_reap(self):
        """Checks that no node is overcommitted, removes what was evicted, and returns the pods and each node's use."""
        pods, used = self.api.items(PODS), Counter()
        for each in filter(node_of, pods):
            used[node_of(each)] += cpus(each)
        self.assertEqual({name: amount for name, amount in used.items() if amount > NODE_CPUS}, {})
        for each in filter(is_terminating, pods):
            self.api.delete(each)
        return pods, used

    def test_the_master_and_the_api_server_are_killed_during_a_burst(self):
        define_pod_groups(self.plane)
        self.api.create_all(node(f"n{index}", NODE_CPUS) for index in range(NODES))
        master = self.start_master(CONFIG)

        def kill_at_the_first_binding_of(wave, victim):
            master.kill()
            self.create_wave(wave)
            # The Lease has its own test, and would only make this one slower.
            self.api.delete(LEASE)
            with closing(watch(self.api, PODS, BOUND)) as bindings:
                master.start()
                next(each for each in bindings if "gang" in each["metadata"].get("labels", {}))
                victim.kill()

        kill_at_the_first_binding_of("first", master)
        kill_at_the_first_binding_of("second", master)
        kill_at_the_first_binding_of("third", self.plane.api_server)
        self.plane.restart_api_server()

        def settled():
            master.check_running()
            pods, used = self.check_and_reap()
            gangs = Counter(each["metadata"].get("labels", {}).get("gang") for each in pods if node_of(each))
            in_part = [name for name, count in gangs.items() if name and count != len(GANG)]
            most_free = max(NODE_CPUS - used[f"n{index}"] for index in range(NODES))
            singles = [each for each in pods if each["metadata"]["namespace"] == "beta"]
            overlooked = [each for each in singles if not node_of(each) and cpus(each) <= most_free]
            return not in_part and not overlooked and all(map(is_answered, pods)) and placements(pods)

        steady("each gang to be whole or unbound, and each pod that fits to be bound", settled, seconds=180)
        self.assert_books_right(master)

    def test_changes_that_no_watch_reported_are_found(self):
        gone, renamed, ended = (pod(name, cpu=2) for name in ["gone", "renamed", "ended"])
        doomed = node("doomed", cpu=1)
        self.api.create(node("n1", cpu=6), doomed, gone, renamed, ended)
        master = self.start_master(CONFIG)
        self.bound(gone, renamed, ended)

        # A server that has restarted answers 410 to a watch from a version before that.
        master.pause()
        self.plane.restart_api_server()
        self.api.delete(gone)
        self.api.delete(renamed)
        self.api.delete(doomed)
        self.finish(ended)
        successor = pod("renamed", cpu=6)
        self.api.create(successor)
        master.resume()

        self.until("the successor to be bound", lambda: master.check_running() or node_of(self.now(successor)))
        self.until("the node to go", lambda: master.ask("status")["total"]["cpus"] == 6)
        self.assertEqual(master.role("alpha")["used"]["cpus"], 6)
        self.assert_books_right(master)
