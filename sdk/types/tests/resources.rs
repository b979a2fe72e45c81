use std::collections::BTreeSet;

use apportion_types::{Quantities, Ranges, Resources};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[test]
fn text_is_read_into_one_normal_form() {
    for (text, normal) in [
        ("", ""),
        ("mem:1e3; cpus : 2 ;;cpus(*):0.5;disk:0", "cpus:2.5;mem:1000"),
        ("cpus(a/b):1;cpus:1;cpus(a):2", "cpus:1;cpus(a):2;cpus(a/b):1"),
        ("ports:[4-6, 1-3, 9]", "ports:[1-6,9-9]"),
        ("ports:[ 1 - 2 ]", "ports:[1-2]"),
        ("cpus(a[1]):1", "cpus(a%5B1%5D):1"),
        ("cpus(é%3ax/50%):1", "cpus(é%3Ax/50%25):1"),
        ("zones:{b, a};zones:{a,c}", "zones:{a,b,c}"),
        ("example.com/fpga:1.0005", "example.com/fpga:1.001"),
    ] {
        assert_eq!(text.parse::<Resources>().unwrap().to_string(), normal);
    }
}

#[test]
fn memory_and_disk_take_units_and_nothing_else_does() {
    let resources: Resources = "mem(web):4GiB;disk[raw]:0.5 TiB".parse().unwrap();
    assert_eq!(resources.to_string(), "disk[raw]:524288;mem(web):4096");
    assert_eq!("mem:4GiB;disk:512k".parse::<apportion_types::Quantities>().unwrap().to_string(), "disk:0.5;mem:4096");
    assert!("cpus:500m".parse::<Resources>().is_err() && "cpus:500m".parse::<apportion_types::Quantities>().is_err());
}

#[test]
fn errors_name_the_entry_and_the_cause() {
    for (text, message) in [
        ("cpus:1;mem", r#"in "mem": expected NAME:VALUE, with ';' between entries"#),
        ("cpus:1,mem:2", r#"in "cpus:1,mem:2": there is a second ':'; put ';' between entries"#),
        ("cpus:many", r#"in "cpus:many": "many" is not a number"#),
        ("cpus:-1", r#"in "cpus:-1": -1 is negative"#),
        ("cpus:nan", r#"in "cpus:nan": NaN is not a finite number"#),
        ("cpus:0.0004", r#"in "cpus:0.0004": 0.0004 is less than the smallest amount, 0.001"#),
        ("mem:1e300", r#"in "mem:1e300": 1e300 is more than the largest amount, 2^40"#),
        ("mem:1e12;mem:1e12", r#"in "mem:1e12": mem comes to more than the largest amount, 2^40"#),
        (":1", r#"in ":1": the resource name is empty"#),
        ("cpus(web:1", r#"in "cpus(web:1": the closing ')' is missing"#),
        ("cpus():1", r#"in "cpus():1": the role "" is empty"#),
        ("ports:[9-1]", r#"in "ports:[9-1]": the range 9-1 ends before it begins"#),
        ("ports:[1-x]", r#"in "ports:[1-x]": "1-x" is not a range such as 31000-32000"#),
        ("ports:[80 443]", r#"in "ports:[80 443]": "80 443" is not a range such as 31000-32000"#),
        ("cpus:1 2", r#"in "cpus:1 2": "1 2" is not a number"#),
        ("zones:{a b}", r#"in "zones:{a b}": the set item "a b" contains ' '"#),
        ("a(r dynamic label.k=1 label.k=2):1", r#"in "a(r dynamic label.k=1 label.k=2):1": "label.k" is repeated"#),
        ("a(r):1;a:{x}", r#"in "a:{x}": a is given both as a number and as a set"#),
    ] {
        assert_eq!(text.parse::<Resources>().unwrap_err().to_string(), message);
    }
}

#[test]
fn quantities_keep_zero_and_refuse_anything_but_plain_amounts() {
    assert_eq!("mem:0;cpus:1".parse::<Quantities>().unwrap().to_string(), "cpus:1;mem:0");
    for text in ["cpus(a):1", "ports:[1-2]", "cpus:1;cpus:2"] {
        assert!(text.parse::<Quantities>().is_err(), "{text} was accepted");
    }
}

fn ranges() -> impl Strategy<Value = Ranges> {
    let begin = prop_oneof![0..40u64, u64::MAX - 10..=u64::MAX];
    prop::collection::vec((begin, 0..6u64), 0..6)
        .prop_map(|spans| Ranges::new(spans.into_iter().map(|(at, len)| (at, at.saturating_add(len)))).unwrap())
}

fn members(ranges: &Ranges) -> BTreeSet<u64> {
    ranges.intervals().iter().flat_map(|&(begin, end)| begin..=end).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn ranges_behave_as_sets(a in ranges(), b in ranges(), count in 0..20usize) {
        let (set_a, set_b) = (members(&a), members(&b));
        prop_assert_eq!(members(&a.union(&b)), &set_a | &set_b);
        prop_assert_eq!(members(&a.difference(&b)), &set_a - &set_b);
        prop_assert_eq!(members(&a.intersection(&b)), &set_a & &set_b);
        prop_assert_eq!(a.contains(&b), set_a.is_superset(&set_b));
        prop_assert_eq!(a.len(), set_a.len() as u64);
        prop_assert_eq!(members(&a.lowest(count as u64)), set_a.into_iter().take(count).collect());
    }

    #[test]
    fn whatever_parses_prints_back_to_itself(text in r"([ab]{1,2}(\([a*/]{1,3}\))?:([0-9.e-]{1,5}|\[[0-9,-]{0,6}\]|\{[a,é]{0,4}\});){0,3}") {
        if let Ok(resources) = text.parse::<Resources>() {
            prop_assert_eq!(resources.to_string().parse(), Ok(resources));
        }
    }
}
