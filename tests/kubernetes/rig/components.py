"""Kubernetes's own scheduler and controller manager."""

import json

from .api import Json
from .control_plane import ControlPlane
from .paths import KUBERNETES
from .process import Process

NO_LISTENER = ["--secure-port=0", "--bind-address=127.0.0.1"]


def kube_scheduler(plane: ControlPlane, profile: Json | None = None) -> Process:
    """Starts kube-scheduler with its rate limit lifted."""
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "leaderElection": {"leaderElect": False},
        "clientConnection": {"kubeconfig": str(plane.kubeconfig("kube-scheduler")), "qps": 5000, "burst": 5000},
        "profiles": [profile or {}],
    }
    file = plane.directory / "kube-scheduler.json"
    file.write_text(json.dumps(config))
    return Process([KUBERNETES / "kube-scheduler", f"--config={file}", *NO_LISTENER], file.with_suffix(".log"))


def job_controller(plane: ControlPlane) -> Process:
    """Starts kube-controller-manager for Jobs alone. Its other controllers would taint nodes that have no kubelet."""
    flags = [
        f"--kubeconfig={plane.kubeconfig('admin')}",
        "--controllers=job-controller",
        "--leader-elect=false",
        f"--flex-volume-plugin-dir={plane.directory / 'flex'}",
    ]
    log = plane.directory / "kube-controller-manager.log"
    return Process([KUBERNETES / "kube-controller-manager", *flags, *NO_LISTENER], log)
