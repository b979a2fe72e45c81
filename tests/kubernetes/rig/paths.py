"""Where the programs and the manifests are."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
APPORTION = Path(os.environ.get("APPORTION", ROOT / "target/debug/apportion")).absolute()
ETCD = ROOT / "target/etcd/bin/etcd"
KUBERNETES = ROOT / "target/kubernetes/bin"
MANIFESTS = ROOT / "host/cli/packaging/kubernetes"
