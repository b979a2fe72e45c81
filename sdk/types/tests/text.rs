//! Stores and recordings hold these types as text, so every value must come back from what it prints.

use std::fmt::{Debug, Display};
use std::str::FromStr;
use std::time::Duration;

use apportion_types::{
    Attributes, Constraint, DiskKind, DiskSource, Quantities, Quantity, Reservation, Resource, Resources, Role, Terms,
    Value, Volume, parse_duration,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Mostly characters that mean something in one syntax or another.
const AWKWARD: &str = r"([ab]|%41|[ é%:;,=!*/(){}\[\]]){1,3}";

#[track_caller]
fn assert_prints_back<T: FromStr + Display + Debug + PartialEq>(value: T) {
    assert_eq!(value.to_string().parse().ok().as_ref(), Some(&value), "printed as {value}");
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(2000)
    })]

    #[test]
    fn any_terms_survive(role in AWKWARD, key in AWKWARD, text in AWKWARD, id in AWKWARD) {
        let Ok(role) = role.parse::<Role>() else { return Ok(()) };
        let mut reservation = Reservation::dynamic(role);
        reservation.principal = Some(text.clone());
        reservation.labels.insert(key, text.clone());
        let (mut source, mut volume) = (DiskSource::new(DiskKind::Path), Volume::new(id, true));
        (source.root, volume.path) = (Some(text.clone()), Some(text));
        let mut terms = Terms::default();
        (terms.reservations, terms.source, terms.volume) = (vec![reservation], Some(source.into()), Some(volume));
        let mut resources = Resources::default();
        if resources.add(Resource::new("disk", Value::Scalar(Quantity::ONE)).on(terms)).is_ok() {
            assert_prints_back(resources);
        }
    }

    #[test]
    fn any_attribute_survives(name in "[a!é]{1,2}", value in AWKWARD) {
        let mut attributes = Attributes::default();
        if attributes.push(&name, &value).is_ok() {
            assert_prints_back(attributes);
        }
    }

    #[test]
    fn any_constraint_survives(text in "[ab! ]{1,4}(=[a,=! ]{1,4})?") {
        text.parse::<Constraint>().into_iter().for_each(assert_prints_back);
    }

    #[test]
    fn any_amount_survives(name in AWKWARD, thousandths in 0..=Quantity::MAX.thousandths()) {
        let (amount, mut quantities) = (Quantity::from_thousandths(thousandths), Quantities::default());
        assert_eq!(Quantity::from_f64(amount.to_f64()), Ok(amount));
        if quantities.set(&name, amount).is_ok() {
            assert_prints_back(quantities);
        }
    }

    #[test]
    fn a_duration_is_the_sum_of_its_parts(hours in 0..800_000u64, millis: u32, gap in " ?") {
        let sum = Duration::from_hours(hours) + Duration::from_millis(millis.into());
        assert_eq!(parse_duration(&format!("{hours}h{gap}{millis}ms")), Ok(sum));
    }

    #[test]
    fn a_size_or_a_duration_prints_back_to_itself(text in "[0-9]{0,8}[.e -]?[0-9]{0,3} ?(GiB|k|ms|h|y|é|İ)?") {
        if let Ok(size) = Quantity::from_size(&text) {
            prop_assert_eq!(Quantity::from_size(&size.to_string()), Ok(size));
        }
        if let Ok(time) = parse_duration(&text) {
            prop_assert_eq!(parse_duration(&humantime::format_duration(time).to_string()), Ok(time));
        }
    }
}
