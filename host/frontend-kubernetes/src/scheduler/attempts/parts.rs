//! One part of an attempt: choosing its members, waiting for their offers, and giving up on them.

use std::sync::Arc;
use std::time::Duration;

use apportion_core::Standing;
use apportion_driver::Driver;
use apportion_kubernetes::Size;
use rustc_hash::FxHashSet;

use super::detours::Detour;
use super::{Held, PATIENCE, RESTRAINT_AFTER_MARKS, Search};
use crate::scheduler::asking::{Ask, Terms};
use crate::scheduler::gangs::GangKey;
use crate::scheduler::pods::Entry;
use crate::scheduler::{Obstacle, Scheduler, Timer};

/// How long an attempt waits for a part that the reclaimer has yet to look at. It looks once a second.
const PATIENCE_FOR_VICTIMS: Duration = Duration::from_millis(2500);

impl Scheduler {
    /// Asks for the member that is likeliest to find no place, and for those like it. So little is held for a gang that
    /// cannot start.
    pub(super) fn ask_for_part(&mut self, driver: &mut Driver, key: &GangKey) {
        let Search { attempt: Some(attempt), hardest, detour, .. } = &self.gangs[key].search else { return };
        let served = FxHashSet::from_iter(attempt.held.iter().map(|held| &held.member));
        let left =
            self.members_of(key).filter(|it| attempt.members.contains(&it.pod.uid) && !served.contains(&it.pod.uid));
        let left =
            Vec::from_iter(left.filter_map(|member| Some((member, self.terms_of(member, driver.cluster.now()).ok()?))));
        let bulk = |size: &Size| [self.settings.gpu_resource.as_str(), "cpu", "memory"].map(|name| size.get(name));
        let precedence = |(member, terms): &&(&Entry, Terms)| {
            let is_barred = self.placement.allowed(terms.class).next().is_none();
            // The pod that it wants to be near may be another member.
            let must_follow = is_barred && member.pod.has_affinity();
            (!must_follow, is_barred, hardest.as_ref() == Some(&member.pod.uid), bulk(&terms.size))
        };
        let Some((first, terms)) = left.iter().rev().max_by_key(precedence) else { return };
        let seat = |member: &Entry| detour.as_ref().and_then(|detour| detour.seat_of(&member.pod.uid));
        let alike = left
            .iter()
            .filter(|(member, its)| its == terms && seat(member) == seat(first) && !member.pod.is_entangled());
        let pods = match first.pod.is_entangled() {
            true => vec![first.pod.uid.clone()],
            false => alike.map(|(member, _)| member.pod.uid.clone()).collect(),
        };
        let (has_sequel, ask) = (pods.len() < left.len(), Ask { terms: terms.clone(), pods, gang: Some(key.clone()) });
        match self.ask(driver, ask, has_sequel) {
            Some(id) => self.search_mut(key).attempt.iter_mut().for_each(|attempt| attempt.parts.push(id.clone())),
            None => self.abandon_attempt(driver, key),
        }
        // The next review starts the time for which the attempt waits, or says why there is none.
        self.due_gangs.insert(key.clone());
    }

    /// Sees to the last part, which has no offers yet. So many members are `unplaced`, its own included.
    pub(super) fn await_part(
        &mut self,
        driver: &mut Driver,
        key: &GangKey,
        part: &Arc<str>,
        unplaced: usize,
        timeout: Duration,
    ) {
        let (now, Ask { terms, pods, .. }) = (driver.cluster.now(), &self.asks[part]);
        if pods.iter().any(|uid| self.terms_of(&self.pods[uid], now).ok().as_ref() != Some(terms)) {
            self.withdraw(driver, part);
            self.search_mut(key).attempt.iter_mut().for_each(|attempt| drop(attempt.parts.pop()));
            return self.ask_for_part(driver, key);
        }
        let Standing { gathering_on, preempting_on, may_yet_preempt, .. } = driver.cluster.view().standing(part);
        if preempting_on.is_some() && gathering_on.len() == pods.len() {
            if pods.len() == unplaced {
                return self.await_victims(key, now);
            }
            for (member, node) in pods.clone().into_iter().zip(gathering_on) {
                self.hold(key, Held { member, offer: None, node }, now);
            }
            let search = self.search_mut(key);
            search.stake = search.stake.max(RESTRAINT_AFTER_MARKS);
            return self.ask_for_part(driver, key);
        }
        let Some((first, latest)) = self.gangs[key].search.attempt.as_ref().and_then(|it| it.holding) else { return };
        let patience = if may_yet_preempt { PATIENCE_FOR_VICTIMS } else { PATIENCE };
        if now < latest + patience || (now < first + timeout && !gathering_on.is_empty()) {
            self.timers.insert((now + PATIENCE, Timer::Gang(key.clone())));
        } else {
            self.give_up_on_part(driver, key, part);
        }
    }

    /// Ends an attempt whose last part has found no place. The next follows at once if there is a detour to try.
    fn give_up_on_part(&mut self, driver: &mut Driver, key: &GangKey, part: &str) {
        let (gang, ask) = (&self.gangs[key], &self.asks[part]);
        let held = gang.search.attempt.as_ref().map_or(&[][..], |attempt| &attempt.held);
        if held.is_empty()
            && let Some(of_last_dead_end) = gang.obstacle.clone()
        {
            return self.fail_attempt(driver, key, of_last_dead_end);
        }
        let member = self.pods[&ask.pods[0]].pod.clone();
        let cause = self.diagnose_ask(driver, part, &mut Default::default());
        let obstacle =
            Obstacle { message: format!("Its gang has no place for {}. {}", member.name, cause.message), ..cause };
        let tried = held.iter().filter_map(|held| self.placement.find_node(&held.node));
        let dead_ends = member.has_affinity().then(|| tried.chain(self.placement.allowed(ask.terms.class)).collect());
        let has_begun = !held.is_empty();
        let members = Vec::from_iter(gang.search.attempt.iter().flat_map(|attempt| &attempt.members).cloned());
        self.search_mut(key).hardest = Some(member.uid.clone());
        self.abandon_attempt(driver, key);

        let detour = match (dead_ends, self.search_mut(key).detour.take()) {
            (Some(dead_ends), former) if has_begun => Some(Detour::avoiding(dead_ends, former)),
            (None, None) if has_begun => self.seated(&members),
            _ => None,
        };
        match detour {
            Some(_) => {
                let gang = self.gang_mut(key);
                (gang.search.detour, gang.obstacle) = (detour, Some(obstacle));
            }
            None => self.fail_attempt(driver, key, obstacle),
        }
    }
}
