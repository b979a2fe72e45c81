use apportion_abi::{AccountId, FilterId};

use super::Lots;

/// After this many declines with no launch, those who have declined an agent wait until the others have had it.
const DECLINES_BEFORE_TURNS: u32 = 8;

/// The filters on one agent, and those that have lapsed since open demand last launched a task there.
///
/// Many accounts tend to decline the very same resources, so those are stored once.
#[derive(Debug, Default)]
pub(crate) struct Refusals {
    /// Sorted by account, each with its index in `refused`.
    filters: Vec<(AccountId, FilterId, u32)>,
    /// Each with the number of filters that refer to it. One with none is free for another use.
    refused: Vec<(Lots, u32)>,
    /// Each account's last, with its index in `refused`.
    lapsed: Vec<(AccountId, u32)>,
    declines: u32,
}

impl Refusals {
    pub(crate) fn insert(&mut self, account: AccountId, filter: FilterId, refused: Lots) {
        let index = self.refused.iter().position(|entry| entry.0 == refused).unwrap_or_else(|| {
            let index = self.refused.iter().position(|entry| entry.1 == 0).unwrap_or(self.refused.len());
            if index == self.refused.len() {
                self.refused.reserve_exact(1);
                self.refused.push((refused, 0));
            } else {
                self.refused[index].0 = refused;
            }
            index
        });
        self.refused[index].1 += 1;
        self.declines = self.declines.saturating_add(1);
        self.filters.insert(self.first_of(account), (account, filter, index as u32));
    }

    pub(crate) fn remove(&mut self, filter: FilterId) {
        let Some(position) = self.filters.iter().position(|entry| entry.1 == filter) else { return };
        let (account, _, index) = self.filters.remove(position);
        match self.lapsed.binary_search_by_key(&account, |entry| entry.0) {
            Ok(at) => self.refused[std::mem::replace(&mut self.lapsed[at].1, index) as usize].1 -= 1,
            Err(at) => self.lapsed.insert(at, (account, index)),
        }
    }

    #[inline]
    pub(crate) fn has_had_its_turn(&self, account: AccountId, lots: &Lots) -> bool {
        self.declines >= DECLINES_BEFORE_TURNS && {
            let lapsed = self.lapsed.binary_search_by_key(&account, |entry| entry.0);
            lapsed.is_ok_and(|at| self.refused[self.lapsed[at].1 as usize].0.covers(lots))
        }
    }

    pub(crate) fn start_turns_again(&mut self) {
        self.lapsed.drain(..).for_each(|(_, index)| self.refused[index as usize].1 -= 1);
        self.declines = 0;
    }

    /// Whether one of the account's filters has all of `lots`.
    #[inline]
    pub(crate) fn block(&self, account: AccountId, lots: &Lots) -> bool {
        !self.filters.is_empty() && {
            let mut own = self.filters[self.first_of(account)..].iter().take_while(|entry| entry.0 == account);
            own.any(|entry| self.refused[entry.2 as usize].0.covers(lots))
        }
    }

    #[inline]
    fn first_of(&self, account: AccountId) -> usize {
        self.filters.partition_point(|entry| entry.0 < account)
    }
}
