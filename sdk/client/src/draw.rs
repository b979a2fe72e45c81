//! Choosing the entries of an offer that a task will use.

use std::cmp::Reverse;

use apportion_types::{Quantity, Resource, Resources, Role, Terms, Value};

use crate::{Missing, Offer, Shortfall};

impl Offer {
    /// Takes `wanted` out of this offer's [`resources`](Self::resources), and returns it with the
    /// terms of each part spelled out. Call it once for each task, and launch them in that order.
    ///
    /// | A wanted entry such as | Is drawn from |
    /// |---|---|
    /// | `mem:4500` | the role's reservations, the deepest role's first, and then what is unreserved |
    /// | `cpus[revocable]:1` | the same, among revocable resources |
    /// | `mem(web):64` | any of the reservations for `web` |
    /// | a volume, a disk or a dynamic reservation | the entry with exactly those terms |
    ///
    /// Entries that have less choice are served first. A number for a range or set resource takes
    /// that many items, rounded up, and ports from a random one on. A shared volume stays in the offer,
    /// for the next task. On error the offer is unchanged.
    ///
    /// ```
    /// # let mut offer = apportion_client::Offer::default();
    /// # offer.role = "web".parse()?;
    /// offer.resources = "mem:512;mem(web):4096".parse()?;
    /// assert_eq!(offer.draw(&"mem:4500".parse()?)?.to_string(), "mem:404;mem(web):4096");
    /// assert_eq!(offer.resources.to_string(), "mem:108");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn draw(&mut self, wanted: &Resources) -> Result<Resources, Shortfall> {
        let mut wanted = Vec::from_iter(wanted);
        wanted.sort_by_key(|asked| Choice::of(&asked.terms));
        let (mut left, mut drawn, mut missing) = (self.resources.clone(), Resources::default(), Vec::new());
        for asked in wanted {
            let (parts, enough) = gather(asked, &left, &self.role);
            match left.checked_sub(&parts.filtered(|part| !part.terms.is_shared())) {
                Some(rest) if enough => {
                    left = rest;
                    parts.iter().for_each(|part| include(&mut drawn, part.clone()));
                }
                _ => {
                    let amount = |reserved| {
                        let parts = parts.filtered(|part| part.reserved_for().is_some() == reserved);
                        parts.quantities().get(&asked.name).unwrap_or_default()
                    };
                    missing.push(Missing { asked: asked.clone(), reserved: amount(true), unreserved: amount(false) });
                }
            }
        }
        if !missing.is_empty() {
            return Err(Shortfall { missing });
        }
        self.resources = left;
        Ok(drawn)
    }
}

/// Which reservations a wanted entry may be drawn from, the narrowest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Choice {
    Exact,
    OfItsRole,
    Any,
}

impl Choice {
    fn of(asked: &Terms) -> Self {
        match asked.reservations.as_slice() {
            [] if asked.is_general() => Self::Any,
            [only] if asked.is_general() && !only.dynamic => Self::OfItsRole,
            _ => Self::Exact,
        }
    }
}

fn may_draw_on(asked: &Terms, entry: &Terms, role: &Role) -> bool {
    let alike = entry.is_general() && entry.revocable == asked.revocable;
    match Choice::of(asked) {
        Choice::Exact => entry == asked,
        Choice::OfItsRole => alike && entry.reserved_for() == asked.reserved_for(),
        Choice::Any => alike && entry.reserved_for().is_none_or(|owner| role.is_within(owner)),
    }
}

/// The parts of `available` that go towards `asked`, and whether they make it up.
fn gather(asked: &Resource, available: &Resources, role: &Role) -> (Resources, bool) {
    let sources = available.filtered(|entry| entry.name == asked.name && may_draw_on(&asked.terms, &entry.terms, role));
    if asked.terms.is_indivisible() {
        let is_whole = sources.iter().eq([asked]);
        return (sources, is_whole);
    }
    let mut sources = Vec::from_iter(&sources);
    // Every owner is on the path to one role, so a longer name is a deeper one.
    sources.sort_by_key(|entry| Reverse(entry.reserved_for().map(|owner| owner.as_str().len())));
    let (mut parts, mut need) = (Resources::default(), asked.value.clone());
    for source in sources {
        if let Some(part) = take(&mut need, source) {
            include(&mut parts, Resource::new(&source.name, part).on(source.terms.clone()));
        }
    }
    (parts, need.quantity() == Quantity::ZERO)
}

/// Meets as much of `need` as `source` can, and returns that part. `None` if their types do not go together.
fn take(need: &mut Value, source: &Resource) -> Option<Value> {
    let items = |amount: Quantity| amount.thousandths().unsigned_abs().div_ceil(1000);
    let part = match (&*need, &source.value) {
        // Another program may hold a port. An offer does not tell which ports came last, so chance rotates them.
        (Value::Scalar(need), Value::Ranges(ports)) if source.name == "ports" => {
            let passed = ports.lowest(fastrand::u64(0..=ports.len().saturating_sub(items(*need))));
            Value::Ranges(ports.difference(&passed).lowest(items(*need)))
        }
        (Value::Scalar(need), Value::Scalar(source)) => Value::Scalar(*need.min(source)),
        (Value::Scalar(need), Value::Ranges(source)) => Value::Ranges(source.lowest(items(*need))),
        (Value::Scalar(need), Value::Set(source)) => {
            Value::Set(source.iter().zip(0..items(*need)).map(|(item, _)| item.clone()).collect())
        }
        (Value::Ranges(need), Value::Ranges(source)) => Value::Ranges(need.intersection(source)),
        (Value::Set(need), Value::Set(source)) => Value::Set(need & source),
        _ => return None,
    };
    *need = match (&*need, &part) {
        (Value::Ranges(need), Value::Ranges(part)) => Value::Ranges(need.difference(part)),
        (Value::Set(need), Value::Set(part)) => Value::Set(need - part),
        (need, part) => Value::Scalar(need.quantity().saturating_sub(part.quantity())),
    };
    Some(part)
}

fn include(parts: &mut Resources, part: Resource) {
    let added = parts.add(part);
    debug_assert!(added.is_ok(), "parts of one valid offer always go together");
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offer(role: &str, resources: &str) -> Offer {
        Offer { role: role.parse().unwrap(), resources: resources.parse().unwrap(), ..Offer::default() }
    }

    fn draw(offer: &mut Offer, wanted: &str) -> String {
        offer.draw(&wanted.parse().unwrap()).map_or_else(|error| error.to_string(), |drawn| drawn.to_string())
    }

    #[test]
    fn tasks_draw_on_the_deepest_reservation_first_and_on_unreserved_resources_last() {
        let mut offer = offer("a/b", "cpus:2;cpus(a):2;cpus(a)(a/b dynamic):1;cpus(a/b):1");
        assert_eq!(draw(&mut offer, "cpus:2"), "cpus(a)(a/b dynamic):1;cpus(a/b):1");
        assert_eq!(draw(&mut offer, "cpus:2.5"), "cpus:0.5;cpus(a):2");
        assert_eq!(offer.resources.to_string(), "cpus:1.5");
    }

    #[test]
    fn a_shortfall_is_told_for_each_resource_and_takes_nothing() {
        let mut offer = offer("r", "cpus(r):4;disk:9;mem:512;mem(r):4096");
        let before = offer.clone();
        assert_eq!(
            draw(&mut offer, "cpus:5;disk:1;mem:5000"),
            "the offer falls short: cpus: asked 5, reserved available 4, unreserved available 0; \
             mem: asked 5000, reserved available 4096, unreserved available 512"
        );
        assert_eq!(offer, before);
    }

    #[test]
    fn a_framework_with_no_role_gets_only_unreserved_resources() {
        assert_eq!(draw(&mut offer("*", "mem:512;mem(r):4096"), "mem:500"), "mem:500");
    }

    #[test]
    fn narrower_claims_are_served_first() {
        let mut offer = offer("r", "cpus:1;cpus(r dynamic label.a=1):1;cpus(r dynamic label.a=2):1");
        let everything = offer.resources.to_string();
        assert_eq!(draw(&mut offer, "cpus:1;cpus(r):1;cpus(r dynamic label.a=1):1"), everything);
    }

    #[test]
    fn volumes_disks_and_revocable_resources_must_be_named() {
        let special = "cpus(r)[revocable]:2;disk[raw]:5;disk(r)[volume=v]:5;disk(r)[volume=w shared]:5";
        let mut offer = offer("r", special);
        for wanted in ["cpus:1", "cpus(r):1", "disk:1", "disk(r):1"] {
            assert!(draw(&mut offer, wanted).ends_with("reserved available 0, unreserved available 0"), "{wanted}");
        }
        assert!(draw(&mut offer, "disk(r)[volume=v]:4").contains("(all or nothing): asked 4, reserved available 5"));
        assert_eq!(draw(&mut offer, &special.replace("cpus(r)", "cpus")), special);
        assert_eq!(offer.resources.to_string(), "disk(r)[volume=w shared]:5");
    }

    #[test]
    fn items_are_drawn_by_number_or_by_name() {
        let mut offer = offer("r", "ports:[1-5];ports(r):[8-9];zones:{a,b};zones(r):{c}");
        assert_eq!(draw(&mut offer, "ports:[5-5,9-9];zones:{b}"), "ports:[5-5];ports(r):[9-9];zones:{b}");
        assert_eq!(draw(&mut offer, "ports:5;zones:2"), "ports:[1-4];ports(r):[8-8];zones:{a};zones(r):{c}");
        assert!(draw(&mut offer, "ports:[4-5]").ends_with("asked [4-5], reserved available 0, unreserved available 0"));
    }

    #[test]
    fn no_port_is_drawn_from_offer_after_offer() {
        fastrand::seed(1);
        let draws = Vec::from_iter((0..100).map(|_| draw(&mut offer("r", "ports:[1-2,7-8]"), "ports:2")));
        let counts =
            ["ports:[1-2]", "ports:[2-2,7-7]", "ports:[7-8]"].map(|it| draws.iter().filter(|d| *d == it).count());
        assert!(counts.iter().sum::<usize>() == 100 && counts.iter().all(|&count| count >= 20), "{counts:?}");
    }
}
