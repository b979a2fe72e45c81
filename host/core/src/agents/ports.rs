//! Ports are handed out in rotation. Another program may hold a port, or one that was just closed may not be
//! usable yet, and always taking the lowest would give that port to task after task.

use apportion_types::{PORTS, Resources, Value};

use super::Agent;

impl Agent {
    /// Moves the rotation past the ports of a task that is starting.
    pub(crate) fn pass_ports(&mut self, resources: &Resources) {
        let ranges = resources.iter().filter_map(|entry| match &entry.value {
            Value::Ranges(ranges) if entry.name == PORTS => Some(ranges),
            _ => None,
        });
        let next = self.details.next_port;
        // Ports below `next` were reached by wrapping around, and so come last.
        let last = ranges.flat_map(|it| it.intervals()).map(|&(_, end)| end).max_by_key(|end| end.wrapping_sub(next));
        self.details.next_port = last.map_or(next, |last| last.wrapping_add(1));
    }
}
