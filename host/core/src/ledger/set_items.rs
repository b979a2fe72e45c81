//! Numbers for the items of sets, so that sets can be counted as ranges are.

use std::sync::Arc;

use apportion_types::Ranges;
use rustc_hash::FxHashMap;

/// An item is known for as long as it is in some agent's total.
#[derive(Debug, Default)]
pub(super) struct SetItems {
    numbers: FxHashMap<Arc<str>, u64>,
    by_number: FxHashMap<u64, Item>,
    /// No number is given twice, since a filter can outlast the items that it refuses.
    next_number: u64,
}

#[derive(Debug)]
struct Item {
    name: Arc<str>,
    /// How many lots of agents' totals have it.
    holders: u32,
}

impl SetItems {
    /// The item must be [held](Self::hold) at once.
    pub(super) fn intern(&mut self, name: &str) {
        if !self.numbers.contains_key(name) {
            let name = Arc::<str>::from(name);
            self.numbers.insert(name.clone(), self.next_number);
            self.by_number.insert(self.next_number, Item { name, holders: 0 });
            self.next_number += 1;
        }
    }

    pub(super) fn number_of(&self, name: &str) -> Option<u64> {
        self.numbers.get(name).copied()
    }

    pub(super) fn names<'a>(&'a self, items: &'a Ranges) -> impl Iterator<Item = &'a str> {
        numbers_in(items).filter_map(|number| Some(&*self.by_number.get(&number)?.name))
    }

    pub(super) fn hold(&mut self, items: &Ranges) {
        numbers_in(items).for_each(|number| self.item_mut(number).holders += 1);
    }

    pub(super) fn release(&mut self, items: &Ranges) {
        for number in numbers_in(items) {
            let item = self.item_mut(number);
            item.holders -= 1;
            if item.holders == 0 {
                self.by_number.remove(&number).map(|item| self.numbers.remove(&item.name));
            }
        }
    }

    fn item_mut(&mut self, number: u64) -> &mut Item {
        self.by_number.get_mut(&number).expect("the items of a total have been interned")
    }
}

fn numbers_in(items: &Ranges) -> impl Iterator<Item = u64> {
    items.intervals().iter().flat_map(|&(begin, end)| begin..=end)
}

#[cfg(test)]
mod tests {
    use crate::{AgentSpec, Cluster, Config, Registration, Time};

    #[test]
    fn an_item_is_forgotten_with_the_last_agent_that_has_it() {
        let mut cluster = Cluster::new(Config::default(), Time::default()).unwrap();
        let register = |cluster: &mut Cluster, id: &str, total: &str| {
            let spec = AgentSpec { id: id.into(), ..AgentSpec::default() };
            cluster.register_agent(Registration::new(spec, total.parse().unwrap())).unwrap();
        };
        register(&mut cluster, "stays", "slots:{both,own}");
        for index in 0..100 {
            register(&mut cluster, "leaves", &format!("slots:{{both,first-{index}}}"));
            register(&mut cluster, "leaves", &format!("slots:{{both,second-{index}}}"));
            cluster.remove_agent("leaves").unwrap();
        }
        let items = &cluster.catalog.set_items;
        assert_eq!((items.numbers.len(), items.by_number.len()), (2, 2));
        assert_eq!(cluster.view().agent("stays").unwrap().free.to_string(), "slots:{both,own}");
    }
}
