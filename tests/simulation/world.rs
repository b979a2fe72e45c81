//! The event loop, which plays the master's driver: it makes one call at a time, passes on the effects,
//! and has the books checked.

use std::fmt::Debug;
use std::time::Duration;

use apportion_core::{AgentState, Cluster, Config, Effect, Outcome, Policy, PolicyKind, Proposal, Time};
use apportion_runtime::Policies;

use crate::agent::Order;
use crate::attempts;
use crate::batch::Run;
use crate::counts::Seen;
use crate::courses::doubtful_job;
use crate::dice::Dice;
use crate::disk::Disk;
use crate::framework::{self, Framework};
use crate::network::{self, Machine};
use crate::operator::{self, Operator};
use crate::recount::{Recount, Restraint};
use crate::setup::{Setup, Whim};
use crate::stage::{Event, Stage};
use crate::witness::Witness;

/// More rounds than this with nothing else between them are a livelock.
const MOST_ROUNDS_IN_A_ROW: u32 = 30;

enum Round {
    Idle,
    Due,
    Proposed(Box<Proposal>),
}

pub(crate) struct World {
    seed: u64,
    trace_from: Option<u64>,
    pub(crate) setup: Setup,
    pub(crate) stage: Stage,
    pub(crate) cluster: Cluster,
    pub(crate) disk: Disk,
    policies: Policies,
    /// The kind of policy that traps, if any does.
    trapping: Option<PolicyKind>,
    round: Round,
    rounds_in_a_row: u32,
    pub(crate) machines: Vec<Machine>,
    pub(crate) frameworks: Vec<Framework>,
    pub(crate) operator: Operator,
    pub(crate) witness: Witness,
    recount: Recount,
}

impl World {
    pub(crate) fn new(seed: u64, trace_from: Option<u64>) -> Self {
        let mut dice = Dice::new(seed);
        let setup = Setup::new(&mut dice);
        let mut stage = Stage::new(dice, setup.faults);
        let mut disk = Disk::default();
        Self {
            seed,
            trace_from,
            cluster: disk.restore(setup.config.clone(), stage.now).0,
            disk,
            policies: setup.policies(seed, None),
            trapping: None,
            round: Round::Idle,
            rounds_in_a_row: 0,
            machines: (0..setup.machines).map(|index| Machine::new(index, &mut stage)).collect(),
            frameworks: (0..setup.frameworks).map(|index| Framework::new(index, &mut stage)).collect(),
            operator: Operator::new(setup.reclaimer()),
            witness: Witness::default(),
            recount: Recount::default(),
            setup,
            stage,
        }
    }

    pub(crate) fn run(&mut self, events: u64) -> Run {
        self.stage.counts.note(Seen::Seeds);
        self.stage.at(self.stage.now, Event::Whim);
        while self.events() < events || self.disk.is_stalled() {
            self.step();
        }
        self.calm_down();
        self.tear_down();
        Run { counts: std::mem::take(&mut self.stage.counts), digest: self.witness.digest() }
    }

    pub(crate) fn events(&self) -> u64 {
        self.stage.counts.of(Seen::Events)
    }

    fn trace(&self, indent: &str, what: &dyn Debug) {
        if self.trace_from.is_some_and(|first| first <= self.events()) {
            println!("{} at {}: {indent}{what:?}", self.events(), self.stage.now.as_secs_f64());
        }
    }

    /// When anything next happens, if it does.
    pub(crate) fn next_time(&self) -> Option<Time> {
        self.stage.next_time().into_iter().chain(self.cluster.next_deadline()).min()
    }

    pub(crate) fn step(&mut self) {
        self.stage.now = self.stage.now.max(self.next_time().expect("something is still to happen"));
        self.stage.counts.note(Seen::Events);
        let has_deadline_come = self.cluster.next_deadline().is_some_and(|deadline| deadline <= self.stage.now);
        self.cluster.advance(self.stage.now);
        if has_deadline_come {
            self.trace("", &"deadline");
            self.rounds_in_a_row = 0;
            return self.follow_up(Restraint::Everything);
        }

        let event = self.stage.pop().expect("an event is due");
        self.trace("", &event);
        if !matches!(event, Event::BeginRound | Event::Commit) {
            self.rounds_in_a_row = 0;
        }
        let (cluster, stage) = (&mut self.cluster, &mut self.stage);
        match event {
            Event::Whim if stage.is_calm => {}
            Event::Whim => self.act_on_a_whim(),
            Event::BeginRound => self.begin_round(),
            Event::Commit => self.commit_late(),
            Event::RestartMaster => self.restart_master(),
            // They would hear nothing, and try again after the crash.
            Event::Machine(_, network::Event::Register(..)) | Event::Framework(_, framework::Event::Subscribe)
                if self.disk.is_stalled() => {}
            Event::Machine(index, network::Event::Register(..))
                if operator::is_gone(cluster, &self.machines[index].agent.spec.id) =>
            {
                let refusal = cluster.register_agent(self.machines[index].agent.registration());
                assert!(refusal.is_err(), "an agent that is gone has been taken back");
                self.machines[index].replace_agent(stage);
            }
            Event::Machine(index, event) => {
                if self.machines[index].handle(event, cluster, stage) {
                    self.follow_up(Restraint::None);
                }
                attempts::check_no_overlap(&self.machines);
            }
            Event::Framework(index, event) => {
                // A newcomer may claim operations that nobody was charged for.
                let is_arrival = matches!(event, framework::Event::Subscribe);
                if self.frameworks[index].handle(event, cluster, stage) {
                    self.follow_up(if is_arrival { Restraint::None } else { Restraint::Commitments });
                }
            }
        }
    }

    fn act_on_a_whim(&mut self) {
        let whim = self.stage.dice.weighted(&self.setup.whims);
        self.trace("", &whim);
        let (cluster, stage) = (&mut self.cluster, &mut self.stage);
        let (machine, framework) = (stage.dice.index(self.machines.len()), stage.dice.index(self.frameworks.len()));
        let gap = stage.dice.millis(0..=1500);
        stage.after(gap, Event::Whim);
        match whim {
            Whim::Machine(whim) => self.machines[machine].act(whim, stage),
            Whim::Framework(whim) => {
                self.frameworks[framework].act(whim, cluster, &mut self.witness, stage);
                self.follow_up(Restraint::Everything);
            }
            Whim::Operator(whim) => {
                let restraint = self.operator.act(whim, &self.machines[machine].agent.spec.id, cluster, stage);
                if matches!(whim, operator::Whim::Squeeze) && stage.dice.percent(50) {
                    self.frameworks.iter().for_each(|framework| framework.hurry(stage));
                }
                self.follow_up(restraint);
            }
            Whim::Pause => stage.now = stage.now + stage.dice.seconds(&[2, 10, 70]),
            Whim::RestartMaster if self.disk.is_stalled() => {}
            Whim::RestartMaster => {
                self.disk.stall(cluster, &self.operator.quotas);
                let delay = stage.dice.seconds(&[0, 1, 10]);
                stage.after(delay, Event::RestartMaster);
            }
            Whim::SwapPolicy => {
                let trapping = stage.dice.percent(20).then(|| stage.dice.pick(&PolicyKind::ALL));
                self.swap_policies(trapping);
            }
        }
    }

    /// A round that is under way is still committed.
    pub(crate) fn swap_policies(&mut self, trapping: Option<PolicyKind>) {
        (self.policies, self.trapping) = (self.setup.policies(self.seed, trapping), trapping);
        self.cluster.call_for_round();
        self.follow_up(Restraint::Everything);
    }

    fn restart_master(&mut self) {
        self.stage.counts.note(Seen::MasterRestarts);
        // No two masters start in the same millisecond, which launch ids count on.
        self.stage.now = self.stage.now + Duration::from_millis(1);
        let config = Config { instance: self.events().to_string(), ..self.setup.config.clone() };
        (self.cluster, self.operator.quotas) = self.disk.restore(config, self.stage.now);
        self.stage.counts.note_if(self.cluster.view().summary().live_tasks > 0, Seen::RestoredTasks);
        (self.policies, self.trapping) = (self.setup.policies(self.seed, None), None);
        (self.recount, self.round) = (Recount::default(), Round::Idle);
        self.witness.lose_master();
        self.machines.iter_mut().for_each(|machine| machine.lose_master(&mut self.stage));
        self.frameworks.iter_mut().for_each(|framework| framework.lose_master(&mut self.stage));
        self.follow_up(Restraint::None);
    }

    fn begin_round(&mut self) {
        let Round::Due = self.round else { return };
        self.stage.counts.note(Seen::Rounds);
        self.rounds_in_a_row += 1;
        assert!(self.rounds_in_a_row <= MOST_ROUNDS_IN_A_ROW, "the policies do not come to rest");
        let input = self.cluster.begin_round(self.policies.wanted(self.stage.now));
        // Without effects, all it can have done is to top up placeholders, which the next check sees.
        let has_effects = self.pass_on_effects();
        let proposal = self.policies.propose(input);
        self.trace("  ", &proposal);
        let is_delayed = self.stage.dice.percent(self.stage.faults.delayed_commit);
        if has_effects || is_delayed {
            self.check(Restraint::Everything);
        }
        if is_delayed {
            self.stage.counts.note(Seen::DelayedRounds);
            self.round = Round::Proposed(proposal.into());
            let delay = self.stage.dice.millis(1..=2500);
            return self.stage.after(delay, Event::Commit);
        }

        let placeholders = self.recount.placeholders();
        let outcome = self.commit(proposal);
        if let Some(rejection) = outcome.first_rejection {
            let is_excused = match rejection.by {
                PolicyKind::Reclaimer => rejection.is_against_config(),
                // The reclaimer's actions, or which ports earlier grants took, are not for them to foresee.
                PolicyKind::Allocator | PolicyKind::Placer => outcome.stale,
            };
            assert!(is_excused, "with nothing in between, {rejection}");
        }
        // Placeholders from before a limit was lowered become offers after the reclaimer has run, so its next
        // round is the one to check.
        let is_put_off = self.recount.placeholders() < placeholders && matches!(self.round, Round::Due);
        if self.setup.has_reclaimer() && self.trapping != Some(PolicyKind::Reclaimer) && !is_put_off {
            self.recount.check_reclaimed(&self.operator.quotas);
        }
    }

    fn commit_late(&mut self) {
        match std::mem::replace(&mut self.round, Round::Idle) {
            Round::Proposed(proposal) => {
                let outcome = self.commit(*proposal);
                self.stage.counts.note_if(outcome.rejected > 0, Seen::StaleRejections);
            }
            // The master that proposed it is no more.
            other => self.round = other,
        }
    }

    fn commit(&mut self, proposal: Proposal) -> Outcome {
        let outcome = self.cluster.commit(proposal);
        self.trace("  ", &outcome);
        assert!(outcome.faults.iter().all(|fault| fault.policy == "rogue"), "{:?}", outcome.faults);
        self.stage.counts.note_if(!outcome.faults.is_empty(), Seen::PolicyFaults);
        self.round = Round::Idle;
        self.follow_up(Restraint::Everything);
        outcome
    }

    /// What follows every call to the master.
    pub(crate) fn follow_up(&mut self, restraint: Restraint) {
        self.pass_on_effects();
        // A stall saves the rest first, so this only varies how many changes go into one batch.
        if self.stage.dice.percent(30) {
            self.disk.save(&mut self.cluster);
        }
        self.check(restraint);
        if matches!(self.round, Round::Idle) && self.cluster.wants_round() {
            self.round = Round::Due;
            let delay = self.stage.dice.millis(0..=30);
            self.stage.after(delay, Event::BeginRound);
        }
    }

    fn check(&mut self, restraint: Restraint) {
        let counts = &mut self.stage.counts;
        self.witness.check_gangs(counts);
        self.recount.check(&self.cluster, &self.witness, &self.operator.quotas, restraint, counts);
    }

    /// Returns whether there were any.
    fn pass_on_effects(&mut self) -> bool {
        let effects = self.cluster.take_effects();
        for effect in &effects {
            self.trace("  ", effect);
            self.witness.note(effect, &mut self.stage.counts);
            self.stage.doubtful_jobs.extend(doubtful_job(effect));
            if self.disk.is_stalled() { self.hold_back(effect) } else { self.pass_on(effect) }
        }
        !effects.is_empty()
    }

    /// Peers only stop making calls that the master would have to refuse.
    fn hold_back(&mut self, effect: &Effect) {
        self.stage.counts.note(Seen::UnsavedEffects);
        match effect {
            Effect::Offered(keys) => {
                let offers = keys.iter().filter_map(|&key| self.cluster.offer_as_made(key));
                offers.for_each(|offer| self.witness.note_offer(&offer, &mut self.stage.counts));
            }
            Effect::FrameworkRemoved { framework } => self.tell(framework, Framework::lose_master),
            Effect::AgentLost { .. } => self.pass_on(effect),
            _ => {}
        }
    }

    fn pass_on(&mut self, effect: &Effect) {
        match effect {
            Effect::Offered(keys) => {
                for offer in Vec::from_iter(keys.iter().filter_map(|&key| self.cluster.offer_as_made(key))) {
                    self.trace("    ", &format_args!("{} to {}: {}", offer.id, offer.role, offer.resources));
                    self.witness.note_offer(&offer, &mut self.stage.counts);
                    self.tell(&offer.framework.clone(), |it, stage| it.hear_of_offer(offer, stage));
                }
            }
            Effect::Rescinded { offer, .. } => {
                self.tell(&offer.framework, |it, stage| it.hear_of_rescind(&offer.id, stage));
            }
            Effect::Status(status) => self.tell(&status.framework, |it, stage| it.hear_of_task(status, stage)),
            Effect::OperationStatus(status) => {
                let framework = status.framework.as_deref().unwrap_or_default();
                self.tell(framework, |it, stage| it.hear_of_operation(status, stage));
            }
            Effect::FrameworkRemoved { framework } => self.tell(framework, Framework::hear_of_removal),
            Effect::Launch(launch) => self.order(&launch.agent.id, Order::Launch(launch.clone())),
            Effect::Kill { launch, .. } => {
                self.order(&launch.agent.id, Order::Kill((launch.framework.clone(), launch.task.clone())));
            }
            Effect::Acknowledge { agent, framework, task, sequence } => {
                self.order(agent, Order::Acknowledge((framework.clone(), task.clone()), *sequence));
            }
            Effect::Apply { agent, apply } => self.order(agent, Order::Apply(apply.clone())),
            Effect::AcknowledgeOperation { agent, number } => self.order(agent, Order::AcknowledgeOperation(*number)),
            Effect::AgentLost { agent, is_gone } => {
                let state = self.cluster.view().agent(agent).map(|agent| agent.state);
                let is_unreachable = state == Some(AgentState::Unreachable);
                self.stage.counts.note_if(is_unreachable, Seen::UnreachableAgents);
                self.stage.counts.note_if(*is_gone, Seen::GoneAgents);
                let machine = self.machines.iter_mut().find(|machine| *is_gone && machine.agent.spec.id == *agent);
                machine.into_iter().for_each(|machine| machine.lose_master(&mut self.stage));
            }
            Effect::Answered { .. }
            | Effect::AgentHealthChanged { .. }
            | Effect::TimeLimit { .. }
            | Effect::UnknownOffers { .. }
            | Effect::OperationEnded(_)
            | Effect::TaskChanged(_)
            | Effect::JobChanged(_) => {}
        }
    }

    fn tell(&mut self, id: &str, news: impl FnOnce(&mut Framework, &mut Stage)) {
        if let Some(framework) = self.frameworks.iter_mut().find(|framework| framework.id.as_deref() == Some(id)) {
            news(framework, &mut self.stage);
        }
    }

    fn order(&mut self, agent: &str, order: Order) {
        if let Some(machine) = self.machines.iter_mut().find(|machine| &*machine.agent.spec.id == agent) {
            machine.send(order, &mut self.stage);
        }
    }
}
