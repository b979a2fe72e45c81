use apportion_mesos::json::to_value;
use apportion_mesos::v1::{self, master, scheduler};
use apportion_mesos::{Encoding, Message};
use serde_json::json;

use crate::{assert_refused, decode, message};

fn text(message: &impl Message) -> String {
    String::from_utf8(Encoding::Json.encode(message)).unwrap()
}

#[test]
fn numbers_may_be_quoted_and_fractions_are_cut_off() {
    for (given, read) in
        [(json!("7"), 7), (json!(7.9), 7), (json!("-7.9"), -7), (json!(i64::MIN.to_string()), i64::MIN)]
    {
        let time: v1::TimeInfo = message(json!({"nanoseconds": given}));
        assert_eq!(to_value(&time), json!({"nanoseconds": read}));
    }
    let range = json!({"begin": 0, "end": u64::MAX});
    assert_eq!(to_value(&message::<v1::value::Range>(range.clone())), range);
    for (given, written) in [("1.5", json!(1.5)), ("Infinity", json!("Infinity")), ("-Infinity", json!("-Infinity"))] {
        assert_eq!(to_value(&message::<v1::value::Scalar>(json!({"value": given})))["value"], written);
    }
}

#[test]
fn bare_elements_quoted_booleans_nulls_and_unknown_keys_are_tolerated() {
    let command: v1::CommandInfo =
        message(json!({"shell": "false", "arguments": "a", "uris": {"value": "u"}, "user": null, "outputFile": []}));
    assert_eq!(
        to_value(&command),
        json!({"uris": [{"value": "u", "extract": true}], "shell": false, "arguments": ["a"]})
    );
}

#[test]
fn an_unknown_enum_name_is_an_error_only_where_one_is_required() {
    assert_eq!(message::<scheduler::Call>(json!({"type": "NOVEL"})).r#type, None);
    let listed: v1::CapabilityInfo = message(json!({"capabilities": ["NOVEL", "CHOWN"]}));
    assert_eq!(to_value(&listed), json!({"capabilities": ["CHOWN"]}));
    assert_refused(decode::<v1::Value>(json!({"type": "NOVEL"})), "type: expected a known value");
}

#[test]
fn bytes_are_base64() {
    for given in ["+/8=", "+/8", "+/8=\n"] {
        let uuid: v1::Uuid = message(json!({"value": given}));
        assert_eq!((text(&uuid).as_str(), uuid.value), (r#"{"value":"+/8="}"#, vec![0xfb, 0xff]));
    }
}

#[test]
fn a_refusal_names_the_field() {
    let launch = |task| json!({"accept": {"operations": [{}, {"launch": {"task_infos": [task]}}]}});
    for (call, start) in [
        (json!([]), "expected an object, not an array"),
        (json!({"type": 1}), "type: expected the name of a value, not 1"),
        (json!({"framework_id": "f"}), "framework_id: expected an object"),
        (json!({"framework_id": [{"value": "f"}]}), "framework_id: expected an object, not an array"),
        (json!({"framework_id": {"value": 1}}), "framework_id.value: expected a string"),
        (json!({"framework_id": {"value": null}}), "framework_id.value: this field is required"),
        (json!({"acknowledge": {"uuid": "!"}}), "acknowledge.uuid: expected base64"),
        (json!({"decline": {"filters": {"refuse_seconds": "soon"}}}), "decline.filters.refuse_seconds: expected a"),
        (json!({"subscribe": {"framework_info": {"checkpoint": 1}}}), "subscribe.framework_info.checkpoint: expected"),
        (launch(json!({"name": "n"})), "accept.operations[1].launch.task_infos[0].task_id: this field is required"),
        (launch(json!({"limits": {"mem": 1}})), "accept.operations[1].launch.task_infos[0].limits.mem: expected an"),
    ] {
        assert_refused(decode::<scheduler::Call>(call), start);
    }
    assert_refused(decode::<v1::Port>(json!({"number": -1})), "number: the number is not between 0 and");
    assert_refused(Encoding::Json.decode::<v1::Port>(b"{"), "this is not JSON");
    assert_refused(Encoding::Json.decode::<v1::Port>(&[b'['; 100_000]), "this is not JSON");
}

#[test]
fn declared_defaults_are_written_but_for_roles() {
    let framework: v1::FrameworkInfo = message(json!({"user": "u", "name": "n"}));
    assert_eq!(text(&framework), r#"{"user":"u","name":"n","failover_timeout":0.0,"checkpoint":false}"#);
    assert_eq!(text(&v1::Resource::default()), r#"{"name":"","type":"SCALAR"}"#);
    assert_eq!(text(&v1::network_info::IpAddress::default()), r#"{"protocol":"IPv4"}"#);
    assert_eq!(text(&v1::Filters::default()), r#"{"refuse_seconds":5.0}"#);
}

#[test]
fn output_is_one_line_of_ascii() {
    assert_eq!(text(&v1::TaskId { value: "é\n😀a".into() }), r#"{"value":"\u00e9\n\ud83d\ude00a"}"#);
}

#[test]
fn maps_oneofs_and_durations_survive_both_encodings() {
    fn assert_survives<M: Message>(value: serde_json::Value) {
        let bytes = Encoding::Protobuf.encode(&message::<M>(value.clone()));
        assert_eq!(to_value(&Encoding::Protobuf.decode::<M>(&bytes).unwrap()), value);
    }
    assert_survives::<v1::quota::QuotaConfig>(
        json!({"role": "r", "limits": {"": {"value": 1.5}, "gpus": {"value": 0.0}}}),
    );
    assert_survives::<scheduler::AttributeConstraint>(
        json!({"selector": {"pseudoattribute_type": "HOSTNAME"}, "predicate": {"exists": {}}}),
    );
    assert_survives::<master::call::DrainAgent>(
        json!({"agent_id": {"value": "a"}, "max_grace_period": {"seconds": 3, "nanos": 4}, "mark_gone": true}),
    );
}
