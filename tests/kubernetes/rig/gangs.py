"""Builds gangs by each convention."""

import json
from typing import Any

from .api import ApiError, Json
from .control_plane import ControlPlane
from .objects import new, pod
from .waiting import until

GROUP_LABEL = "scheduling.x-k8s.io/pod-group"

# The part of scheduler-plugins' PodGroup that a scheduler needs.
POD_GROUPS = new(
    "apiextensions.k8s.io/v1",
    "CustomResourceDefinition",
    {"name": "podgroups.scheduling.x-k8s.io"},
    spec={
        "group": "scheduling.x-k8s.io",
        "names": {"kind": "PodGroup", "plural": "podgroups"},
        "scope": "Namespaced",
        "versions": [
            {
                "name": "v1alpha1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
            }
        ],
    },
)


def define_pod_groups(plane: ControlPlane) -> None:
    def is_served() -> bool:
        try:
            return bool(plane.api.get("/apis/scheduling.x-k8s.io/v1alpha1/podgroups"))
        except ApiError:
            return False

    if not plane.api.find(POD_GROUPS):
        plane.api.create(POD_GROUPS)
    until("PodGroups to be served", is_served)


def pod_group(name: str, minimum: int, timeout_seconds: int = 60) -> Json:
    spec = {"minMember": minimum, "scheduleTimeoutSeconds": timeout_seconds}
    return new("scheduling.x-k8s.io/v1alpha1", "PodGroup", {"name": name, "namespace": "alpha"}, spec=spec)


def pod_group_members(name: str, cpus: list[int], **spec: Any) -> list[Json]:
    """A pod of each size, with the label `gang`."""
    labels = {GROUP_LABEL: name, "gang": name}
    return [pod(f"{name}-{index}", cpu, labels=labels, **spec) for index, cpu in enumerate(cpus)]


def yunikorn_members(name: str, cpus: list[int], timeout_seconds: int = 60, **spec: Any) -> list[Json]:
    """A pod of each size, with the label `gang`. Those of one size are a task group."""
    groups = [
        {"name": f"cpus-{cpu}", "minMember": cpus.count(cpu), "minResource": {"cpu": str(cpu)}}
        for cpu in sorted(set(cpus))
    ]
    shared = {
        "yunikorn.apache.org/task-groups": json.dumps(groups),
        "yunikorn.apache.org/schedulingPolicyParameters": f"placeholderTimeoutInSeconds={timeout_seconds}",
    }
    return [
        pod(
            f"{name}-{index}",
            cpu,
            labels={"applicationId": name, "gang": name},
            annotations=shared | {"yunikorn.apache.org/task-group-name": f"cpus-{cpu}"},
            **spec,
        )
        for index, cpu in enumerate(cpus)
    ]
