//! The master as a Kubernetes scheduler.
