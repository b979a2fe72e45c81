"""etcd and kube-apiserver, with the project's manifests applied."""

import http.client
import json
import secrets
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from .api import Api, ApiError
from .paths import ETCD, KUBERNETES, MANIFESTS
from .process import Process, free_ports, run
from .waiting import until


class ControlPlane:
    """Keeps all of its state in `directory`, and carries on from what is there.

    Unless it is `durable`, etcd does not wait for the disk.
    """

    def __init__(self, directory: Path, durable: bool = False) -> None:
        self.directory = directory
        self._durable = durable
        self._authority = directory / "certs/apiserver.crt"
        self._tokens = {"admin": secrets.token_hex(), "kube-scheduler": secrets.token_hex()}
        self._port, self._etcd_port, self._peer_port = free_ports(3)

    def __enter__(self) -> Self:
        self.directory.mkdir(exist_ok=True)
        is_new = not (self.directory / "etcd").exists()
        with ExitStack() as stack:
            self.etcd = stack.enter_context(self._start_etcd())
            self.api_server = stack.enter_context(self._start_api_server())
            until("the API server's certificate", self._has_certificate)
            self.api = Api(self._port, self._authority, self._tokens["admin"])
            stack.callback(self.api.close)
            until("the API server", self._is_ready)
            if is_new:
                self.kubectl("apply", "-f", MANIFESTS / "apportion.yaml", "-f", MANIFESTS / "observer.yaml")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def restart_api_server(self) -> None:
        self.api_server.kill()
        self.api.close()
        self.api_server.start()
        until("the API server", self._is_ready)

    def kubectl(self, *arguments: str | Path) -> str:
        options = [f"--kubeconfig={self.kubeconfig('admin')}", f"--cache-dir={self.directory / 'kubectl'}"]
        return run([KUBERNETES / "kubectl", *options, *arguments]).stdout

    def kubeconfig(self, user: str, proxy: str | None = None) -> Path:
        """Writes a kubeconfig for `admin`, `kube-scheduler`, or a ServiceAccount of the manifests."""
        if user not in self._tokens:
            path = f"/api/v1/namespaces/kube-system/serviceaccounts/{user}/token"
            self._tokens[user] = self.api.post(path, {"spec": {"expirationSeconds": 86_400}})["status"]["token"]
        cluster = {"server": proxy or f"https://127.0.0.1:{self._port}", "certificate-authority": str(self._authority)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "rig", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": self._tokens[user]}}],
            "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": user}}],
            "current-context": "rig",
        }
        file = self.directory / f"{user}.kubeconfig"
        # A process that is starting may be reading the file, so it is replaced whole.
        draft = file.with_suffix(".draft")
        draft.write_text(json.dumps(config))
        return draft.replace(file)

    def _start_etcd(self) -> Process:
        clients, peers = f"http://127.0.0.1:{self._etcd_port}", f"http://127.0.0.1:{self._peer_port}"
        flags = [
            f"--data-dir={self.directory / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            f"--unsafe-no-fsync={not self._durable}",
        ]
        return Process([ETCD, *flags], self.directory / "etcd.log")

    def _start_api_server(self) -> Process:
        key, tokens = self.directory / "accounts.key", self.directory / "tokens.csv"
        run(["openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", key])
        tokens.write_text(
            f"{self._tokens['admin']},admin,1,system:masters\n{self._tokens['kube-scheduler']},system:kube-scheduler,2\n"
        )
        flags = [
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self._port}",
            "--endpoint-reconciler-type=none",
            f"--cert-dir={self._authority.parent}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            f"--service-account-issuer=https://127.0.0.1:{self._port}",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--delete-collection-workers=8",
            # Each of these leaves work for a controller that the rig does not run.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection",
        ]
        return Process([KUBERNETES / "kube-apiserver", *flags], self.directory / "kube-apiserver.log")

    def _has_certificate(self) -> bool:
        self.api_server.check_running()
        # The server writes the key after the certificate.
        return self._authority.with_suffix(".key").exists()

    def _is_ready(self) -> bool:
        self.etcd.check_running()
        self.api_server.check_running()
        try:
            self.api.call("GET", "/readyz")
            self.api.call("GET", "/api/v1/namespaces/kube-system")
        except (ApiError, OSError, http.client.HTTPException):
            return False
        return True
