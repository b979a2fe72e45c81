"""A real Kubernetes control plane on loopback, with no kubelet, and the schedulers that run against it."""
