use std::time::Duration;

use apportion_mesos::convert::{Capabilities, format_duration, read_duration, read_task_state, write_task_state};
use apportion_mesos::v1::{self, TaskState::*};
use apportion_types::TaskState;
use serde_json::json;

use crate::{assert_refused, message};

#[test]
fn a_framework_hears_only_states_that_it_knows() {
    let capabilities = json!([{"type": "PARTITION_AWARE"}, {"type": "TASK_KILLING_STATE"}, {"type": "NOVEL"}]);
    let modern = Capabilities::of(&message(json!({"user": "", "name": "", "capabilities": capabilities})));
    for (ours, full, fallback) in [
        (TaskState::Starting, TaskStarting, TaskStarting),
        (TaskState::Killing, TaskKilling, TaskRunning),
        (TaskState::Dropped, TaskDropped, TaskLost),
        (TaskState::Unreachable, TaskUnreachable, TaskLost),
        (TaskState::Gone, TaskGoneByOperator, TaskLost),
    ] {
        assert_eq!((write_task_state(ours), read_task_state(full)), (full, Some(ours)));
        assert_eq!((modern.task_state(full), Capabilities::default().task_state(full)), (full, fallback));
    }
}

#[test]
fn durations_are_a_number_and_a_unit() {
    for (duration, text) in [
        (Duration::ZERO, "0ns"),
        (Duration::from_micros(7), "7us"),
        (Duration::from_millis(1500), "1500ms"),
        (Duration::from_secs(5), "5secs"),
        (Duration::from_mins(15), "15mins"),
        (Duration::from_hours(25), "25hrs"),
        (Duration::from_hours(48), "2days"),
        (Duration::from_hours(7 * 24), "1weeks"),
        (Duration::MAX, "9223372036854775807ns"),
    ] {
        assert_eq!(format_duration(duration), text);
    }
    assert_refused(read_duration("grace", &v1::DurationInfo { nanoseconds: -1 }), "grace: it is negative");
}
