//! Choosing agents for all the tasks of a claim.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use apportion_plugin::{AgentId, Budget, Cluster, Forecast, Holding, Reclaiming, Seating};

use crate::MOST_STEPS;
use crate::claim::Claim;
use crate::scene::Scene;
use crate::victims::{Cost, Site, Victim};

/// The search ends once it has this many more agents to choose from than there are tasks.
const CHOICE: usize = 64;
/// A gang cannot be planned in parts, so it may take longer than a round otherwise would.
const MOST_STEPS_FOR_A_GANG: usize = 20 * MOST_STEPS;
/// How many [orders](Order) are tried for one plan.
const MOST_ORDERS: usize = 4;

/// The order in which agents give up victims. Taking the cheapest seat each time is not always best, nor always enough.
#[derive(Default, Clone, PartialEq)]
struct Order {
    /// Whether victims are priced by all the seats that they make. One large task may do in place of many small ones.
    counts_seats: bool,
    /// The agents that go first, because victims elsewhere used up what the roles of theirs could lose.
    first: BTreeSet<AgentId>,
}

/// What a plan frees on one agent, and for how many tasks there is then room.
#[derive(Default)]
struct Stake {
    /// The claim's own placeholders, and then victims.
    freed: Vec<Holding>,
    seats: u32,
}

pub(crate) struct Plan<'a> {
    claim: &'a Claim<'a>,
    /// The agents that it keeps to, in order, if the claim's tasks must be together.
    domain: Option<Vec<AgentId>>,
    /// Where they must be apart: for each value of that attribute, the one agent that has a seat.
    seated: BTreeMap<String, AgentId>,
    victims: Vec<Victim>,
    stakes: BTreeMap<AgentId, Stake>,
    seats: u32,
}

impl<'a> Plan<'a> {
    /// The plan for the first claim that has one. Its victims are counted in the scene's floors.
    pub(crate) fn for_any(scene: &mut Scene<'_>, claims: &'a [Claim<'a>]) -> Option<Self> {
        let plan = claims.iter().find_map(|claim| Self::draw_up(scene, claim))?;
        let is_twin = |it: &&Claim<'_>| it.takes_straddlers && it.ground == plan.claim.ground;
        let Some(twin) = claims.iter().find(is_twin).filter(|_| !plan.claim.takes_straddlers && !plan.is_whole())
        else {
            return Some(plan);
        };
        // A straddler that is taken later for the other tasks could make room for these too, and their victims die in vain.
        plan.count_in_floors(scene, -1);
        let bolder = Self::draw_up(scene, twin).inspect(|it| it.count_in_floors(scene, -1));
        let better = bolder.filter(|it| it.seats > plan.seats).unwrap_or(plan);
        better.count_in_floors(scene, 1);
        Some(better)
    }

    fn is_whole(&self) -> bool {
        self.seats >= self.claim.tasks
    }

    fn count_in_floors(&self, scene: &mut Scene<'_>, sign: i64) {
        self.victims.iter().flatten().for_each(|&holding| scene.floors.count(scene.cluster, holding, sign));
    }

    /// Finds room for some of the claim's tasks, or for all of a gang's.
    fn draw_up(scene: &mut Scene<'_>, claim: &'a Claim<'a>) -> Option<Self> {
        let (cluster, id) = (scene.cluster, claim.request);
        let last_step = scene.steps.get() + if cluster[id].gang { MOST_STEPS_FOR_A_GANG } else { MOST_STEPS };
        let Some(domains) = Seating::new(cluster, id).domains(|agent| cluster.may_go(id, agent)) else {
            return Self::draw_up_in(scene, claim, None, last_step);
        };
        let mut plans = Vec::new();
        for domain in domains {
            plans.extend(
                Self::draw_up_in(scene, claim, Some(domain), last_step).inspect(|it| it.count_in_floors(scene, -1)),
            );
            if plans.len() == CHOICE || scene.steps.get() > last_step {
                break;
            }
        }
        Self::best_of(scene, plans)
    }

    /// Chooses among plans that are not counted in the scene's floors, and counts that one.
    fn best_of(scene: &mut Scene<'_>, plans: Vec<Self>) -> Option<Self> {
        let rank = |it: &Self| (Reverse(it.seats.min(it.claim.tasks)), Cost::of(scene, &it.victims.concat()));
        plans.into_iter().min_by_key(rank).inspect(|plan| plan.count_in_floors(scene, 1))
    }

    fn draw_up_in(
        scene: &mut Scene<'_>,
        claim: &'a Claim<'a>,
        domain: Option<Vec<AgentId>>,
        last_step: usize,
    ) -> Option<Self> {
        let is_gang = scene.cluster[claim.request].gang;
        let (mut plans, mut order) = (Vec::new(), Order::default());
        for _ in 0..MOST_ORDERS {
            let (seated, victims, stakes) = Default::default();
            let mut plan = Self { claim, domain: domain.clone(), seated, victims, stakes, seats: 0 };
            plan.use_free_room(scene);
            let mut next = if plan.is_whole() { order.clone() } else { plan.take_in_order(scene, &order, last_step) };
            let is_enough = plan.seats >= if is_gang { claim.tasks } else { 1 };
            if is_enough {
                plan.spare(scene);
                next = Order {
                    counts_seats: order.counts_seats || next.counts_seats && plan.victims.len() > 1,
                    ..order.clone()
                };
            }
            plan.count_in_floors(scene, -1);
            plans.extend(is_enough.then_some(plan));
            if std::mem::replace(&mut order, next) == order || scene.steps.get() > last_step {
                break;
            }
        }
        Self::best_of(scene, plans)
    }

    fn site(&self, agent: AgentId) -> Site<'_> {
        Site { claim: self.claim, agent, freed: self.stakes.get(&agent).map_or(&[], |stake| &stake.freed) }
    }

    fn agents<'b>(&self, cluster: &'b Cluster) -> impl Iterator<Item = AgentId> + use<'b> {
        let all = self.domain.is_none().then(|| cluster.agents().iter().map(|(agent, _)| agent));
        all.into_iter().flatten().chain(self.domain.clone().into_iter().flatten())
    }

    /// How many of the claim's tasks may be on `agent`, whatever room it has.
    fn most_on(&self, cluster: &Cluster, agent: AgentId) -> u32 {
        let is_outside = self.domain.as_ref().is_some_and(|domain| domain.binary_search(&agent).is_err());
        match Seating::new(cluster, self.claim.request).exclusive_value(agent) {
            _ if is_outside || !cluster.may_go(self.claim.request, agent) => 0,
            Some(value) => self.seated.get(value).is_none_or(|&seated| seated == agent).into(),
            None => u32::MAX,
        }
    }

    fn recount(&mut self, scene: &Scene<'_>, agent: AgentId) {
        let most = self.most_on(scene.cluster, agent);
        let seats = if most > 0 { self.site(agent).seats(scene, &[]).count.min(most) } else { 0 };
        match Seating::new(scene.cluster, self.claim.request).exclusive_value(agent).filter(|_| most > 0) {
            Some(value) if seats > 0 => _ = self.seated.insert(value.into(), agent),
            Some(value) => _ = self.seated.remove(value),
            None => {}
        }
        self.seats = self.seats + seats - std::mem::replace(&mut self.stakes.entry(agent).or_default().seats, seats);
    }

    /// Counts what is free or coming free, and what the allocator has gathered.
    fn use_free_room(&mut self, scene: &Scene<'_>) {
        let (cluster, claim) = (scene.cluster, self.claim);
        claim.replaces.iter().for_each(|&it| self.stakes.entry(it.agent(cluster)).or_default().freed.push(it));
        for agent in self.agents(cluster) {
            scene.steps.set(scene.steps.get() + 1);
            if self.stakes.contains_key(&agent) || scene.forecast.may_fit(agent, claim.size) {
                self.recount(scene, agent);
            }
            if self.seats >= claim.tasks {
                return;
            }
        }
    }

    /// The victims that would make one more seat on `agent`, and how many of the missing seats they make.
    fn one_more(&self, scene: &Scene<'_>, agent: AgentId) -> Option<(Vec<Victim>, u32)> {
        let (seats, most) =
            (self.stakes.get(&agent).map_or(0, |stake| stake.seats), self.most_on(scene.cluster, agent));
        if seats >= most {
            return None;
        }
        let site = self.site(agent);
        let victims = site.victims(scene, seats + 1, self.seats + 1)?;
        let wanted = (self.claim.tasks - self.seats).min(most - seats);
        let gained = if wanted > 1 { site.seats(scene, &victims.concat()).count.saturating_sub(seats) } else { 1 };
        Some((victims, gained.clamp(1, wanted)))
    }

    /// Takes victims until there are seats for all the tasks. Returns an order that may do better.
    fn take_in_order(&mut self, scene: &mut Scene<'_>, order: &Order, last_step: usize) -> Order {
        let (cluster, claim, mut next) = (scene.cluster, self.claim, order.clone());
        let price = |scene: &Scene<'_>, agent, (victims, seats): &(Vec<Victim>, u32)| {
            let cost = Cost::of(scene, &victims.concat());
            (!order.first.contains(&agent), if order.counts_seats { cost.per_seat(*seats) } else { cost })
        };
        // Agents that cannot both have a seat widen the choice, but count as one.
        let (seating, mut values, mut choices) =
            (Seating::new(cluster, claim.request), BTreeSet::new(), BinaryHeap::new());
        let mut wanted = claim.tasks as usize + CHOICE;
        for agent in self.agents(cluster) {
            let Some(quote) = self.one_more(scene, agent) else { continue };
            choices.push(Reverse((price(scene, agent, &quote), agent)));
            next.counts_seats |= quote.1 > 1;
            wanted -= usize::from(seating.exclusive_value(agent).is_none_or(|value| values.insert(value)));
            if wanted == 0 {
                break;
            }
        }
        while !self.is_whole()
            && scene.steps.get() <= last_step
            && let Some(Reverse((quoted, agent))) = choices.pop()
        {
            // Victims elsewhere may have used up what a role can lose since this was quoted.
            let Some(quote) = self.one_more(scene, agent) else {
                let is_unused = self.stakes.get(&agent).is_none_or(|stake| stake.seats == 0);
                next.first.extend((is_unused && self.most_on(cluster, agent) > 0).then_some(agent));
                continue;
            };
            let price = price(scene, agent, &quote);
            for victim in quote.0.into_iter().filter(|_| price <= quoted) {
                self.count(scene, &victim, 1);
                self.victims.push(victim);
            }
            choices.push(Reverse((price, agent)));
        }
        next
    }

    /// Counts a victim in with a `sign` of 1, or out with -1.
    fn count(&mut self, scene: &mut Scene<'_>, victim: &Victim, sign: i64) {
        let cluster = scene.cluster;
        for &holding in victim {
            scene.floors.count(cluster, holding, sign);
            let freed = &mut self.stakes.entry(holding.agent(cluster)).or_default().freed;
            if sign > 0 { freed.push(holding) } else { freed.retain(|&other| other != holding) }
        }
        BTreeSet::from_iter(victim.iter().map(|it| it.agent(cluster)))
            .into_iter()
            .for_each(|agent| self.recount(scene, agent));
    }

    /// A large victim may have made the seats that others were taken for.
    fn spare(&mut self, scene: &mut Scene<'_>) {
        let (wanted, mut victims) = (self.seats.min(self.claim.tasks), std::mem::take(&mut self.victims));
        victims.sort_by_cached_key(|victim| Reverse(Cost::of(scene, victim)));
        for victim in victims {
            self.count(scene, &victim, -1);
            if self.seats < wanted {
                self.count(scene, &victim, 1);
                self.victims.push(victim);
            }
        }
    }

    /// Takes the actions, and counts them into the scene. Returns whether there were any.
    pub(crate) fn propose(self, scene: &mut Scene<'_>, round: &mut Reclaiming<'_>, kill_at: i64) -> bool {
        let (cluster, claim, cause) = (scene.cluster, self.claim, self.claim.ground.cause());
        let (mut left, mut placeholders) = (claim.tasks, Vec::new());
        for (&agent, stake) in &self.stakes {
            let tasks = stake.seats.min(left);
            left -= tasks;
            let own = stake.freed.iter().take_while(|it| matches!(it, Holding::Placeholder(_))).count();
            let seats = |freed: usize| Site { claim, agent, freed: &stake.freed[..freed] }.seats(scene, &[]).count;
            let free_now = Forecast::new(cluster).seats(agent, &[], claim.role, claim.size, &Budget::default()).count;
            // A placeholder takes what is free at once, so either all of the tasks here get one or none does.
            let fits_now = tasks <= free_now.min(seats(own));
            // Each victim goes with the first task that needs it, so that the host may take just some.
            let mut taken = own;
            for seat in 1..=tasks {
                let from = taken;
                while taken < stake.freed.len() && seats(taken) < seat {
                    taken += 1;
                }
                let is_left = fits_now && !scene.is_contested(claim, agent, placeholders.len() as u32 + 1);
                placeholders.push((agent, &stake.freed[from..taken], is_left));
            }
            stake.freed.iter().for_each(|&holding| scene.forecast.vacate(holding));
            if tasks > 0 {
                scene.forecast.expect(agent, claim.role, claim.size, tasks);
            }
        }
        self.victims
            .concat()
            .into_iter()
            .for_each(|it| scene.doomed.add(cluster, it.role(cluster), &it.lots(cluster).unreserved(), 1));
        scene.promised.add(cluster, claim.role, claim.size, placeholders.len() as i64);
        scene.promised.add(cluster, claim.role, &claim.gives_up, -1);

        // What fits now is left for the allocator to place, and what needs no victim for it to go on gathering.
        if !claim.replaces.is_empty() && self.victims.is_empty() || placeholders.iter().all(|&(.., is_left)| is_left) {
            return false;
        } else if !cluster[claim.request].gang {
            placeholders.retain(|&(.., is_left)| !is_left);
        }
        if !claim.replaces.is_empty() {
            round.release(claim.request);
        }
        for &victim in placeholders.iter().flat_map(|(_, victims, _)| *victims) {
            if let Holding::Offer(id) = victim {
                round.rescind(id, cause.clone());
            }
        }
        for &(agent, victims, _) in &placeholders {
            let tasks = victims.iter().filter_map(|&it| if let Holding::Task(id) = it { Some(id) } else { None });
            round.preempt(claim.request, agent, tasks, kill_at, cause.clone());
        }
        true
    }
}
