//! Works out a pod's size from its containers.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, PodSpec, PodStatus, ResourceRequirements};

use crate::size::{Size, thousandths};

/// Thousandths by resource name. Kubernetes rounds the pod's total, and not each container's part.
#[derive(Clone, Default)]
struct Requests<'a>(BTreeMap<&'a str, i128>);

impl<'a> Requests<'a> {
    fn add(&mut self, amounts: impl IntoIterator<Item = (&'a str, i128)>) {
        for (name, amount) in amounts {
            *self.0.entry(name).or_default() += amount;
        }
    }

    fn raise_to(&mut self, amounts: impl IntoIterator<Item = (&'a str, i128)>) {
        for (name, amount) in amounts {
            let most = self.0.entry(name).or_default();
            *most = amount.max(*most);
        }
    }
}

/// Returns what a pod takes of its node.
pub(crate) fn size_of_pod(spec: &PodSpec, status: &PodStatus) -> Size {
    let (mut total, mut peak) = (Requests::default(), Requests::default());
    for container in spec.init_containers.iter().flatten() {
        if is_sidecar(container) {
            total.add(held_by(container, status).0);
        } else {
            let mut with_sidecars = total.clone();
            with_sidecars.add(requested(&container.resources));
            peak.raise_to(with_sidecars.0);
        }
    }
    for container in &spec.containers {
        total.add(held_by(container, status).0);
    }
    total.raise_to(peak.0);

    let may_be_set_for_pod = |name: &str| matches!(name, "cpu" | "memory") || name.starts_with("hugepages-");
    total.0.extend(requested(&spec.resources).filter(|(name, _)| may_be_set_for_pod(name)));
    total.add(thousandths(spec.overhead.as_ref()));
    total.0.insert("pods", 1000);
    Size::from_thousandths(total.0)
}

/// Whether an init container keeps running beside the ordinary ones.
pub(crate) fn is_sidecar(container: &Container) -> bool {
    container.restart_policy.as_deref() == Some("Always")
}

/// Returns what a long-running container holds. While it is resized in place, that is the larger of old and new.
fn held_by<'a>(container: &'a Container, pod: &'a PodStatus) -> Requests<'a> {
    let mut statuses = pod.container_statuses.iter().chain(&pod.init_container_statuses).flatten();
    let status = statuses.find(|status| status.name == container.name && status.resources.is_some());
    let mut held = Requests::default();
    if status.is_none() || !is_resize_infeasible(pod) {
        held.raise_to(requested(&container.resources));
    }
    if let Some(status) = status {
        held.raise_to(requested(&status.resources));
        held.raise_to(thousandths(status.allocated_resources.as_ref()));
    }
    held
}

fn is_resize_infeasible(pod: &PodStatus) -> bool {
    let pending = pod.conditions.iter().flatten().find(|condition| condition.type_ == "PodResizePending");
    pending.is_some_and(|condition| condition.reason.as_deref() == Some("Infeasible"))
}

fn requested(resources: &Option<ResourceRequirements>) -> impl Iterator<Item = (&str, i128)> {
    thousandths(resources.as_ref().and_then(|resources| resources.requests.as_ref()))
}
