use apportion_mesos::Encoding::Protobuf;
use apportion_mesos::v1::{self, scheduler::Call};

use crate::assert_refused;

#[test]
fn a_refusal_names_the_field() {
    for (bytes, start) in [
        (&b"\x0a\x00"[..], "framework_id.value: this field is required"),
        (b"\x0a\x03\x0a\x01\xff", "framework_id.value: the text is not UTF-8"),
        (b"\x0a\x02\x0a\x05", "framework_id: this is not well-formed"),
        (b"\x08\x01", "framework_id: the value has the wrong wire type"),
    ] {
        assert_refused(Protobuf.decode::<Call>(bytes), start);
    }
}

#[test]
fn an_unknown_enum_number_is_skipped() {
    assert_eq!(Protobuf.decode::<Call>(b"\x10\x63").unwrap().r#type, None);
    assert_eq!(Protobuf.decode::<Call>(b"\x10\x01\x10\x63").unwrap().r#type, Some(1));
    assert_refused(Protobuf.decode::<v1::Value>(b"\x08\x63"), "type: the value is unknown");
    for list in [&b"\x08\x63\x08\x00"[..], b"\x0a\x02\x63\x00"] {
        assert_eq!(Protobuf.decode::<v1::CapabilityInfo>(list).unwrap().capabilities, [0]);
    }
}

#[test]
fn unknown_fields_are_skipped_and_parts_are_merged() {
    let call: Call = Protobuf.decode(b"\xfd\x07abcd\x0a\x00\x0a\x03\x0a\x01f").unwrap();
    assert_eq!(call.framework_id.unwrap().value, "f");
}

#[test]
fn nesting_and_lists_are_bounded() {
    let nested = |depth| {
        let wrap = |id, _| v1::ContainerId { value: "c".into(), parent: Some(Box::new(id)) };
        Protobuf.decode::<v1::ContainerId>(&Protobuf.encode(&(1..depth).fold(Default::default(), wrap)))
    };
    assert!(nested(32).is_ok());
    assert!(nested(33).unwrap_err().to_string().ends_with("nested more than 32 deep"));
    let labels = b"\x0a\x02\x0a\x00".repeat((1 << 17) + 1);
    assert_refused(Protobuf.decode::<v1::Labels>(&labels), "labels: the lists hold more than");
}

#[test]
fn parts_take_memory_in_proportion_to_the_input() {
    let accept = |operations| Protobuf.decode::<v1::scheduler::call::Accept>(&b"\x12\x00".repeat(operations));
    assert_eq!(accept(500).unwrap().operations.len(), 500);
    assert_refused(accept(10_000), "operations: the message has so many parts");

    let resource = v1::Resource { name: "cpus".into(), scalar: Some(Default::default()), ..Default::default() };
    let task = |index| v1::TaskInfo {
        task_id: v1::TaskId { value: format!("task-{index}") },
        agent_id: v1::AgentId { value: "a".repeat(32) },
        resources: vec![resource.clone(); 2],
        ..Default::default()
    };
    let launch = v1::offer::operation::Launch { task_infos: (0..10_000).map(task).collect() };
    assert!(Protobuf.decode(&Protobuf.encode(&launch)) == Ok(launch));
}
