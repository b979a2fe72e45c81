//! Nodes and pods as an API server could send them: the nodes that a pod's class allows are those that the check before
//! a binding allows, room aside.

#![no_main]

use std::sync::Arc;

use apportion_kubernetes::{Placement, Pod};
use k8s_openapi::api::core::v1 as api;
use libfuzzer_sys::fuzz_target;

fuzz_target!(|json: &[u8]| {
    let Ok((nodes, pods)) = serde_json::from_slice::<(Vec<api::Node>, Vec<api::Pod>)>(json) else { return };
    let mut placement = Placement::default();
    nodes.into_iter().for_each(|node| _ = placement.set_node(node.into()));
    for (index, mut pod) in pods.into_iter().enumerate() {
        pod.metadata.uid = Some(index.to_string());
        place(&mut placement, Arc::new(pod.into()));
    }
});

fn place(placement: &mut Placement, pod: Arc<Pod>) {
    placement.wait(pod.clone());
    placement.take_changes();
    let allowed = placement.class_of(&pod.uid).map_or(Vec::new(), |class| placement.allowed(class).collect());
    for (node, _) in placement.nodes() {
        let objection = placement.objection(&pod.uid, node);
        assert_eq!(allowed.contains(&node), objection.as_ref().is_none_or(|it| it.is_room()), "{objection:?}");
    }
    placement.stop_waiting(&pod.uid);
    if let Some(name) = allowed.first().map(|&node| placement.node(node).name.clone()) {
        placement.place(pod, &name);
    }
}
