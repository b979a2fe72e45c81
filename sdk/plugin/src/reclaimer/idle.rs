//! Rescinding offers that sit unused while somebody else waits for them.

use std::collections::BTreeMap;

use apportion_abi::{AccountId, AgentId, OfferId, RequestId, RoleId};
use serde::Deserialize;

use crate::{Budget, Cause, Cluster, Forecast, Holding, Pace, Reclaiming, RoleSums, Setting, Span};

/// How long the loser is passed over there, so that whoever waits gets a turn even if they are richer.
const REFUSE_MS: i64 = 5000;
/// One check ends once it has looked at about this many agents or accounts.
const MOST_STEPS: usize = 50_000;

/// Rescinds offers that have gone unused for too long, but only those that another account waits for.
///
/// It is read from a setting: a [`Span`], or `"off"`.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct IdleOffers {
    after: Option<i64>,
    has_stale: bool,
    pace: Pace,
}

impl Default for IdleOffers {
    fn default() -> Self {
        Self::after(Some(30_000))
    }
}

impl TryFrom<String> for IdleOffers {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text == "off" {
            return Ok(Self::after(None));
        }
        match Span::try_from(text) {
            Ok(Span(0)) => Err("it must be longer than 0, or \"off\"".to_owned()),
            Ok(Span(after)) => Ok(Self::after(Some(after))),
            Err(error) => Err(error + ", or \"off\""),
        }
    }
}

impl IdleOffers {
    /// Describes the setting to operators.
    pub const SETTING: Setting = Setting {
        name: "idle",
        default: "\"30s\"",
        description: "How long an offer may sit unused while somebody else waits for it, or \"off\".",
    };

    fn after(after: Option<i64>) -> Self {
        Self { after, has_stale: false, pace: Pace::default() }
    }

    /// Call it in every round. Most cost it nothing.
    pub fn reclaim(&mut self, round: &mut Reclaiming<'_>) {
        let Some(after) = self.after else { return };
        if let Some(made_at) = round.changes.offered_since {
            self.pace.poke_at(made_at + after);
        }
        if self.has_stale && round.changes.restated {
            self.pace.poke();
        }
        if let Some(start) = self.pace.start(round) {
            let mut check = Check::new(round.cluster, self.find_stale(round, after));
            let resume_at = check.run(start);
            self.pace.stop(round, resume_at);
            for id in check.supposed.rescinded {
                round.rescind_refusing(id, Cause::Idle(round.now - round.cluster[id].made_at), REFUSE_MS);
            }
        }
    }

    /// The stale offers, oldest first.
    fn find_stale(&mut self, round: &Reclaiming<'_>, after: i64) -> Vec<OfferId> {
        let offers = round.cluster.offers().iter().map(|(id, offer)| (offer.made_at + after, id));
        let (mut stale, fresh): (Vec<_>, Vec<_>) = offers.partition(|&(stale_at, _)| stale_at <= round.now);
        fresh.into_iter().for_each(|(stale_at, _)| self.pace.poke_at(stale_at));
        self.has_stale = !stale.is_empty();
        stale.sort_unstable();
        stale.into_iter().map(|(_, id)| id).collect()
    }
}

/// One look at who waits for the stale offers.
struct Check<'a> {
    cluster: &'a Cluster,
    stale: Vec<OfferId>,
    stale_on: BTreeMap<AgentId, Vec<OfferId>>,
    supposed: Supposed<'a>,
    steps: usize,
}

/// What the check has decided so far, so that nothing is rescinded twice over for the same demand.
#[derive(Clone)]
struct Supposed<'a> {
    forecast: Forecast<'a>,
    consumed: RoleSums,
    rescinded: Vec<OfferId>,
}

impl<'a> Check<'a> {
    fn new(cluster: &'a Cluster, stale: Vec<OfferId>) -> Self {
        let mut stale_on: BTreeMap<_, Vec<_>> = BTreeMap::new();
        stale.iter().for_each(|&id| stale_on.entry(cluster[id].agent).or_default().push(id));
        let supposed =
            Supposed { forecast: Forecast::new(cluster), consumed: RoleSums::default(), rescinded: Vec::new() };
        Self { cluster, stale, stale_on, supposed, steps: 0 }
    }

    /// Goes through the waiting requests and then the stale offers. Returns where it ran out of steps.
    fn run(&mut self, start: usize) -> Option<usize> {
        if self.stale.is_empty() {
            return None;
        }
        let cluster = self.cluster;
        let mut requests: Vec<_> = cluster.requests().iter().filter(|(_, request)| request.waiting > 0).collect();
        requests.sort_unstable_by_key(|(_, request)| request.serial);
        let open: Vec<_> = cluster.accounts().iter().filter(|(_, it)| it.is_open()).map(|(id, _)| id).collect();
        for index in start..requests.len() + self.stale.len() {
            if self.steps > MOST_STEPS {
                return Some(index);
            }
            match index.checked_sub(requests.len()) {
                None => self.make_room(requests[index].0),
                Some(index) => self.pass_on(self.stale[index], &open),
            }
        }
        None
    }

    /// Rescinds what the request's tasks need, once they have used what is free.
    fn make_room(&mut self, id: RequestId) {
        let cluster = self.cluster;
        let request = &cluster[id];
        let (role, size) = (cluster[request.account].role, &cluster[request.shape].size);
        let before = request.gang.then(|| self.supposed.clone());
        for (placeholder, _) in cluster.placeholders_of(id).filter(|(_, placeholder)| !placeholder.is_full) {
            self.supposed.vacate(cluster, Holding::Placeholder(placeholder));
        }

        let mut left = request.waiting;
        for (agent, _) in cluster.agents().iter() {
            self.steps += 1;
            if self.supposed.forecast.may_fit(agent, size) && cluster.may_go(id, agent) {
                left -= self.supposed.seat(cluster, id, agent, left);
            }
            if left == 0 {
                return;
            }
        }
        for (&agent, offers) in self.stale_on.iter().filter(|&(&agent, _)| cluster.may_go(id, agent)) {
            self.steps += offers.len();
            let others = offers.iter().filter(|&&offer| cluster[offer].account != request.account);
            let mut needed: Vec<_> = others.map(|&offer| Holding::Offer(offer)).collect();
            needed.retain(|&offer| !self.supposed.forecast.is_vacated(offer));
            let seats = |without: &[Holding]| {
                let budget = self.supposed.budget(cluster, role, without);
                self.supposed.forecast.seats(agent, without, role, size, &budget).count.min(left)
            };
            let most = seats(&needed);
            for index in (0..needed.len()).rev() {
                let offer = needed.remove(index);
                if most > 0 && seats(&needed) < most {
                    needed.insert(index, offer);
                }
            }
            needed.into_iter().for_each(|offer| self.supposed.vacate(cluster, offer));
            left -= self.supposed.seat(cluster, id, agent, most);
            if left == 0 {
                return;
            }
        }
        if let Some(before) = before {
            self.supposed = before;
        }
    }

    /// Rescinds the offer if other open demand would take any of it.
    fn pass_on(&mut self, id: OfferId, open: &[AccountId]) {
        let (cluster, offer) = (self.cluster, Holding::Offer(id));
        let (agent, supposed) = (cluster[id].agent, &mut self.supposed);
        if supposed.forecast.is_vacated(offer) {
            return;
        }
        let rooms =
            [&[], std::slice::from_ref(&offer)].map(|without| (without, supposed.forecast.room(agent, without)));
        for &account in open.iter().filter(|&&account| account != cluster[id].account) {
            self.steps += 1;
            let role = cluster[account].role;
            let candidate = |index: usize| {
                let (without, room) = &rooms[index];
                cluster.candidate_from(
                    &room.lots,
                    &room.devices,
                    account,
                    agent,
                    &supposed.budget(cluster, role, without),
                )
            };
            let with = candidate(1);
            if with.unfit.is_none() && with.lots != candidate(0).lots {
                supposed.vacate(cluster, offer);
                return supposed.consumed.add(cluster, role, &with.lots.unreserved(), 1);
            }
        }
    }
}

impl Supposed<'_> {
    fn vacate(&mut self, cluster: &Cluster, holding: Holding) {
        self.forecast.vacate(holding);
        self.consumed.add(cluster, holding.role(cluster), &holding.lots(cluster).unreserved(), -1);
        if let Holding::Offer(id) = holding {
            self.rescinded.push(id);
        }
    }

    /// Puts up to `most` tasks of a request on `agent`, and returns how many.
    fn seat(&mut self, cluster: &Cluster, id: RequestId, agent: AgentId, most: u32) -> u32 {
        let (role, size) = (cluster[cluster[id].account].role, &cluster[cluster[id].shape].size);
        let count = self.forecast.seats(agent, &[], role, size, &self.budget(cluster, role, &[])).count.min(most);
        if count > 0 {
            self.consumed.add(cluster, role, &self.forecast.expect(agent, role, size, count), 1);
        }
        count
    }

    /// What limits would allow `role`, if `without` went too. Those may be under the same limit.
    fn budget(&self, cluster: &Cluster, role: RoleId, without: &[Holding]) -> Budget {
        let mut budget = Budget::default();
        for (id, role) in cluster.path(role) {
            for &(resource, limit) in &role.limit {
                let inside = without.iter().filter(|holding| cluster.is_within(holding.role(cluster), id));
                let relief: i64 = inside.map(|holding| holding.lots(cluster).unreserved()[resource]).sum();
                budget.restrict(resource, limit - role.consumed[resource] - self.consumed.of(id, resource) + relief);
            }
        }
        budget
    }
}
