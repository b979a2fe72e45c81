"""Unit tests for policies, with no WebAssembly.

Describe a `TestCluster`, run one round of a policy on it, and look at the `Decisions`. Everything has a name of
your choice, and amounts are text such as `cpus:4;mem:4096;cpus(web):2`. The decisions are not checked against the
master's rules: `apportion plugin check` does that.
"""

from ._cluster import TestCluster
from ._decisions import Decisions

__all__ = ["Decisions", "TestCluster"]
