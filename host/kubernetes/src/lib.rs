//! The rules by which Kubernetes allows a pod on a node.
