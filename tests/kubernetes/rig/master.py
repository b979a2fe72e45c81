"""Apportion's master, and the commands that talk to it."""

import json
import subprocess
import tempfile
from pathlib import Path

from .api import Json
from .control_plane import ControlPlane
from .paths import APPORTION
from .process import Process, free_ports, run
from .waiting import until

LEASE: Json = {
    "apiVersion": "coordination.k8s.io/v1",
    "kind": "Lease",
    "metadata": {"namespace": "kube-system", "name": "apportion"},
}


class Master(Process):
    """Runs a Deployment of the manifests as a plain process, with its arguments and its ServiceAccount's token.

    The container's volumes are in `root`. `config` replaces the file in the ConfigMap. `proxy` is a URL to use
    in place of the API server's.
    """

    def __init__(
        self, plane: ControlPlane, config: str | None = None, deployment: str = "apportion", proxy: str | None = None
    ) -> None:
        self.root = Path(tempfile.mkdtemp(prefix="master-", dir=plane.directory))
        self._address = f"127.0.0.1:{free_ports(1)[0]}"
        pod = plane.api.get(f"/apis/apps/v1/namespaces/kube-system/deployments/{deployment}")["spec"]["template"]
        [container] = pod["spec"]["containers"]
        for mount in container["volumeMounts"]:
            (self.root / mount["mountPath"].lstrip("/")).mkdir(parents=True)
            if mount["name"] == "config":
                shipped = plane.api.get(f"/api/v1/namespaces/kube-system/configmaps/{deployment}")["data"]
                (self.root / "etc/apportion/master.toml").write_text(config or shipped["master.toml"])
        arguments = [argument.replace("=/", f"={self.root}/") for argument in container["args"]]
        kubeconfig = plane.kubeconfig(pod["spec"]["serviceAccountName"], proxy)
        command = [str(APPORTION), *arguments, f"--kubeconfig={kubeconfig}", f"--listen={self._address}"]
        super().__init__(command, self.root / "master.log")

    def wait_until_serving(self) -> None:
        def answers() -> bool:
            self.check_running()
            return self.attempt("status").returncode == 0

        until("the master to answer", answers)

    def attempt(self, command: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Runs a command that may fail."""
        return run([APPORTION, command, f"--master={self._address}", *arguments], check=False)

    def ask(self, *arguments: str) -> Json:
        """Runs a command that must succeed, and returns its JSON."""
        answer: Json = json.loads(run([APPORTION, *arguments, f"--master={self._address}", "--json"]).stdout)
        return answer

    def role(self, name: str) -> Json:
        """The role's entry in `apportion roles`, which is empty if there is none."""
        return next((role for role in self.ask("roles")["roles"] if role["name"] == name), {})

    def placements(self) -> dict[str, str]:
        """The node of each pod in the master's books, by NAMESPACE/NAME and in the order of the decisions."""
        return {task["id"]: task["hostname"] for task in self.ask("tasks")["tasks"] if task["ended_at"] is None}
