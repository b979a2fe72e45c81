use std::time::Duration;

use apportion_mesos::convert::{
    Capabilities, format_duration, parse_duration, read_duration, read_task_state, write_task_state,
};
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
    for text in ["0ns", "7us", "1500ms", "5secs", "15mins", "25hrs", "2days", "1weeks"] {
        assert_eq!(format_duration(parse_duration(text).unwrap()), text);
    }
    assert_eq!(parse_duration("1.5secs"), Ok(Duration::from_millis(1500)));
    for text in ["", "5", "secs", "5 secs", "5s", "-1secs", "99999weeks"] {
        assert_refused(parse_duration(text), &format!("{text:?} is"));
    }
    assert_refused(read_duration("grace", &v1::DurationInfo { nanoseconds: -1 }), "grace: it is negative");
}
