use apportion_mesos::convert::{
    parse_attributes, parse_resources, read_attributes, summarize_attributes, write_attributes,
};
use serde_json::json;

use crate::{all, assert_refused};

#[test]
fn resources_are_text_or_json_and_a_zero_still_names_one() {
    let json = r#" [{"name": "cpus", "type": "SCALAR", "scalar": {"value": 2}, "role": "a"},
                    {"name": "disk", "type": "SCALAR", "scalar": {"value": 0}}]"#;
    for text in ["cpus(a): 2; disk:0;", json] {
        let parsed = parse_resources(text).unwrap();
        assert_eq!(parsed.resources, all("cpus(a):2"));
        assert_eq!(Vec::from_iter(parsed.named), ["cpus", "disk"]);
    }
    assert_refused(parse_resources(r#"[{"name": "cpus"}]"#), "resources[0]: type: this field is required");
    assert_refused(parse_resources("{}"), "expected an array");
    assert_refused(parse_resources("cpus(a dynamic):1"), "cpus(a dynamic):1: an agent cannot start with");
}

#[test]
fn an_attribute_has_the_type_that_it_looks_like() {
    let attributes = parse_attributes("level:2.5;ids:[1-2, 5-6]\nzones:{a,b};url:http://x y;odd:nan").unwrap();
    let written = write_attributes(&attributes);
    let types: Vec<_> = written.iter().map(|attribute| attribute.r#type().as_str_name()).collect();
    assert_eq!(types, ["SCALAR", "RANGES", "SET", "TEXT", "TEXT"]);
    assert_eq!(
        summarize_attributes(&attributes),
        json!({"level": 2.5, "ids": "[1-2, 5-6]", "zones": "{a, b}", "url": "http://xy", "odd": "nan"})
    );
    assert_eq!(read_attributes("a", &written), Ok(attributes));
}

#[test]
fn attributes_may_be_json() {
    let parsed = parse_attributes(r#"[{"name": "rack", "type": "TEXT", "text": {"value": "r 1"}}]"#);
    assert_eq!(parsed.unwrap().get("rack"), Some("r 1"));
    assert_refused(parse_attributes(r#"[{"name": "rack", "type": "TEXT"}]"#), "attributes[0]: text: this field is");
}
