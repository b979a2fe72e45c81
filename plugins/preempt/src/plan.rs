//! Choosing agents for all the tasks of a claim.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use apportion_plugin::{AgentId, Budget, Cause, Forecast, Holding, Reclaiming};

use crate::MOST_STEPS;
use crate::claim::Claim;
use crate::scene::Scene;
use crate::victims::{Cost, Site, worth};

/// The search ends once it has this many more agents to choose from than there are tasks.
const CHOICE: usize = 64;
/// A gang cannot be planned in parts, so it may take longer than a round otherwise would.
const MOST_STEPS_FOR_A_GANG: usize = 20 * MOST_STEPS;

/// What a plan takes on one agent, and for how many tasks that makes room.
struct Stake<'a> {
    site: Site<'a>,
    victims: Vec<Holding>,
    seats: u32,
}

pub(crate) struct Plan<'a> {
    claim: &'a Claim<'a>,
    stakes: BTreeMap<AgentId, Stake<'a>>,
    seats: u32,
}

impl<'a> Plan<'a> {
    /// Finds room for some of the claim's tasks, or for all of a gang's. Its victims are counted in
    /// the scene's floors.
    pub(crate) fn draw_up(scene: &mut Scene<'_>, claim: &'a Claim<'a>) -> Option<Self> {
        let cluster = scene.cluster;
        let is_gang = cluster[claim.request].gang;
        let last_step = scene.steps + if is_gang { MOST_STEPS_FOR_A_GANG } else { MOST_STEPS };
        let mut plan = Self { claim, stakes: BTreeMap::new(), seats: 0 };
        plan.use_free_room(scene);
        if plan.seats < claim.tasks {
            let choices = plan.survey(scene);
            plan.take_cheapest(scene, choices, last_step);
        }
        if plan.seats < if is_gang { claim.tasks } else { 1 } {
            plan.stakes.values().for_each(|stake| count(scene, &stake.victims, -1));
            return None;
        }
        plan.spare(scene);
        Some(plan)
    }

    fn stake(&mut self, agent: AgentId) -> &mut Stake<'a> {
        let site = Site::new(self.claim, agent, Vec::new());
        self.stakes.entry(agent).or_insert(Stake { site, victims: Vec::new(), seats: 0 })
    }

    /// Counts what is free or coming free, and what the gang has gathered.
    fn use_free_room(&mut self, scene: &mut Scene<'_>) {
        let (cluster, claim) = (scene.cluster, self.claim);
        let mut own: BTreeMap<_, Vec<_>> = BTreeMap::new();
        claim.replaces.iter().for_each(|&it| own.entry(it.agent(cluster)).or_default().push(it));
        for (agent, _) in cluster.agents().iter() {
            scene.steps += 1;
            let own = own.remove(&agent);
            if (own.is_some() || scene.forecast.may_fit(agent, claim.size)) && cluster.may_go(claim.request, agent) {
                let site = Site::new(claim, agent, own.unwrap_or_default());
                let seats = site.seats(scene, &[]).count;
                self.stakes.insert(agent, Stake { site, victims: Vec::new(), seats });
                self.seats += seats;
            }
            if self.seats >= claim.tasks {
                return;
            }
        }
    }

    /// What one more seat would cost on each agent, until there is enough choice.
    fn survey(&mut self, scene: &mut Scene<'_>) -> BinaryHeap<Reverse<(Cost, AgentId)>> {
        let (cluster, claim) = (scene.cluster, self.claim);
        let agents = cluster.agents().iter().filter(|&(id, _)| cluster.may_go(claim.request, id));
        let choices = agents.filter_map(|(id, _)| Some(Reverse((self.one_more(scene, id)?.0, id))));
        choices.take(claim.tasks as usize + CHOICE).collect()
    }

    /// The victims that would make one more seat on `agent`, in place of those that it has there.
    fn one_more(&self, scene: &mut Scene<'_>, agent: AgentId) -> Option<(Cost, Vec<Holding>)> {
        let untouched = Stake { site: Site::new(self.claim, agent, Vec::new()), victims: Vec::new(), seats: 0 };
        let stake = self.stakes.get(&agent).unwrap_or(&untouched);
        count(scene, &stake.victims, -1);
        let victims = stake.site.victims(scene, stake.seats + 1);
        count(scene, &stake.victims, 1);
        victims.map(|victims| (Cost::of(scene.cluster, &victims, &stake.victims), victims))
    }

    fn take_cheapest(
        &mut self,
        scene: &mut Scene<'_>,
        mut choices: BinaryHeap<Reverse<(Cost, AgentId)>>,
        last_step: usize,
    ) {
        while self.seats < self.claim.tasks
            && let Some(Reverse((quoted, agent))) = choices.pop()
        {
            // Victims elsewhere may have used up what a role can lose since this was quoted.
            let Some((cost, victims)) = self.one_more(scene, agent) else { continue };
            if cost <= quoted {
                self.replace_victims(scene, agent, victims);
            }
            if scene.steps > last_step {
                return;
            }
            choices.push(Reverse((cost, agent)));
        }
    }

    fn replace_victims(&mut self, scene: &mut Scene<'_>, agent: AgentId, victims: Vec<Holding>) {
        let stake = self.stake(agent);
        count(scene, &stake.victims, -1);
        count(scene, &victims, 1);
        let (before, after) = (stake.seats, stake.site.seats(scene, &victims).count);
        (stake.victims, stake.seats) = (victims, after);
        self.seats = self.seats - before + after;
    }

    /// A large victim on one agent may have made the seats that others were taken for.
    fn spare(&mut self, scene: &mut Scene<'_>) {
        let (cluster, wanted) = (scene.cluster, self.seats.min(self.claim.tasks));
        let mut all: Vec<_> = self.stakes.values().flat_map(|stake| stake.victims.clone()).collect();
        all.sort_by_key(|&victim| Reverse(worth(cluster, victim)));
        for victim in all {
            let stake = &self.stakes[&victim.agent(cluster)];
            let others: Vec<_> = stake.victims.iter().copied().filter(|&other| other != victim).collect();
            if self.seats - stake.seats + stake.site.seats(scene, &others).count >= wanted {
                self.replace_victims(scene, victim.agent(cluster), others);
            }
        }
    }

    /// Takes the actions, and counts them into the scene. Returns whether there were any.
    pub(crate) fn propose(self, scene: &mut Scene<'_>, round: &mut Reclaiming<'_>, kill_at: i64) -> bool {
        let (cluster, claim) = (scene.cluster, self.claim);
        let cause = Cause::Guarantee(claim.guaranteed, claim.resource);
        let (mut left, mut placeholders) = (claim.tasks, Vec::new());
        for stake in self.stakes.values() {
            let (agent, tasks) = (stake.site.agent, stake.seats.min(left));
            left -= tasks;
            let free_now = Forecast::new(cluster).seats(agent, &[], claim.role, claim.size, &Budget::default()).count;
            // A placeholder takes what is free at once, so either all of the tasks here get one or none does.
            let fits_now = tasks <= free_now.min(stake.site.seats(scene, &[]).count);
            // Each victim goes with the first task that needs it, so that the host may take just some.
            let mut taken = 0;
            for seat in 1..=tasks {
                let from = taken;
                while taken < stake.victims.len() && stake.site.seats(scene, &stake.victims[..taken]).count < seat {
                    taken += 1;
                }
                placeholders.push((agent, &stake.victims[from..taken], fits_now));
            }
            stake.site.own.iter().chain(&stake.victims).for_each(|&holding| scene.forecast.vacate(holding));
            if tasks > 0 {
                scene.forecast.expect(agent, claim.role, claim.size, tasks);
            }
        }
        scene.promised.add(cluster, claim.role, claim.size, placeholders.len() as i64);
        scene.promised.add(cluster, claim.role, &claim.gives_up, -1);

        // What fits now is the allocator's to place, and a gang that needs no victim is its to gather.
        let needs_victims = placeholders.iter().any(|(_, victims, _)| !victims.is_empty());
        if !cluster[claim.request].gang {
            placeholders.retain(|&(.., fits_now)| !fits_now);
        } else if placeholders.iter().all(|&(.., fits_now)| fits_now) || !claim.replaces.is_empty() && !needs_victims {
            return false;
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
        !placeholders.is_empty()
    }
}

fn count(scene: &mut Scene<'_>, victims: &[Holding], sign: i64) {
    victims.iter().for_each(|&victim| scene.floors.count(scene.cluster, victim, sign));
}
