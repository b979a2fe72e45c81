//! Adding up where a candidate differs, in names rather than ids.

use std::collections::{BTreeMap, VecDeque};

use apportion_abi::wire::AccountInfo;
use apportion_abi::{AccountId, AgentId, Row, headers};
use apportion_core::Time;
use apportion_types::Quantity;

use super::Comparison;
use super::decisions::Decision;
use super::mirror::Mirror;

const MAX_ROLES: usize = 10_000;
const DIFFERENCES_KEPT: usize = 10;
/// For each side of one round.
const DECISIONS_SHOWN: usize = 5;

/// Each round starts from the cluster as the live policy has left it, so this sums single steps. It does
/// not say where the candidate would have led.
#[derive(Debug, Clone, Default)]
pub struct ShadowReport {
    pub rounds: u64,
    pub differing_rounds: u64,
    pub roles: BTreeMap<String, RoleEffect>,
    /// The latest rounds that differed, oldest first.
    pub differences: VecDeque<Difference>,
}

/// What a role would have had from the candidate, next to what it had.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RoleEffect {
    /// In thousandths: more granted or less taken back. A loss is negative.
    pub gain: BTreeMap<String, i64>,
    /// Tasks that both would start, but in different places.
    pub tasks_moved: u64,
}

#[derive(Debug, Clone, Default)]
pub struct Difference {
    pub at: Time,
    pub only_live: Vec<String>,
    pub only_candidate: Vec<String>,
}

impl ShadowReport {
    pub fn add(&mut self, round: &Comparison<'_>) {
        self.rounds += 1;
        if round.surplus.is_empty() {
            return;
        }
        self.differing_rounds += 1;
        let (mut shown, mut counts) = ([Vec::new(), Vec::new()], [0, 0]);
        // How many of each request's tasks only the live policy placed, and how many only the candidate.
        let mut placed = BTreeMap::<u32, [u64; 2]>::new();
        for (decision, &surplus) in &round.surplus {
            let (side, meaning) = (usize::from(surplus > 0), Meaning::of(decision, round.mirror));
            counts[side] += 1;
            if shown[side].len() < DECISIONS_SHOWN {
                let text = meaning.as_ref().map_or_else(|| "name something that does not exist".into(), Meaning::text);
                shown[side].push(if surplus.abs() > 1 { format!("{text}, {} times", surplus.abs()) } else { text });
            }
            let Some(meaning) = meaning else { continue };
            let Some(effect) = self.role(meaning.role) else { continue };
            for (resource, amount) in meaning.amounts {
                let gain = effect.gain.entry(resource.to_owned()).or_default();
                *gain = gain.saturating_add(amount.saturating_mul(surplus * meaning.sign));
            }
            effect.gain.retain(|_, gain| *gain != 0);
            if let Decision::Place { request, .. } = decision {
                let sides = placed.entry(*request).or_default();
                let moved_before = sides[0].min(sides[1]);
                sides[side] += surplus.unsigned_abs();
                effect.tasks_moved += sides[0].min(sides[1]) - moved_before;
            }
        }
        for (shown, count) in shown.iter_mut().zip(counts).filter(|side| side.1 > DECISIONS_SHOWN) {
            shown.push(format!("and {} more", count - DECISIONS_SHOWN));
        }
        let [only_live, only_candidate] = shown;
        self.differences.push_back(Difference { at: round.now, only_live, only_candidate });
        self.differences.drain(..self.differences.len().saturating_sub(DIFFERENCES_KEPT));
    }

    fn role(&mut self, name: &str) -> Option<&mut RoleEffect> {
        (self.roles.len() < MAX_ROLES || self.roles.contains_key(name))
            .then(|| self.roles.entry(name.into()).or_default())
    }
}

/// A decision with its ids looked up.
struct Meaning<'a> {
    verb: &'static str,
    role: &'a str,
    amounts: Vec<(&'a str, i64)>,
    /// 1 if the role gets the amounts, -1 if it loses them, and 0 if neither yet.
    sign: i64,
    hostname: Option<&'a str>,
    devices: u64,
}

impl<'a> Meaning<'a> {
    fn of(decision: &Decision, mirror: &'a Mirror) -> Option<Self> {
        let resource = |id: u32, amount| Some((mirror.resources.get(&id)?.as_str(), amount));
        let lot = |(pool, amount): (u32, i64)| resource(*mirror.pools.get(&pool)?, amount);
        let meaning = |verb, sign, account: &AccountInfo, agent: Option<u32>, amounts| {
            let hostname = agent.map_or(Some(None), |id| mirror.hostnames.get(&id).map(|it| Some(it.as_str())))?;
            Some(Self { verb, role: &mirror.roles.get(&account.role)?.name, amounts, sign, hostname, devices: 0 })
        };
        let for_request = |verb, sign, request, agent| {
            let request = mirror.requests.get(&request)?;
            let size = mirror.shapes.get(&request.shape)?.iter().map(|it| resource(it.resource, it.amount));
            meaning(verb, sign, mirror.accounts.get(&request.account)?, agent, size.collect::<Option<_>>()?)
        };
        let taking = |verb, account: AccountId, agent: AgentId, row: Row<'_, 0>| {
            let amounts = row.pairs().map(lot).collect::<Option<_>>()?;
            meaning(verb, -1, mirror.accounts.get(&account.0)?, Some(agent.0), amounts)
        };
        match *decision {
            Decision::Offer { account, agent, ref lots } => {
                let amounts = lots.iter().map(|(&pool, &amount)| lot((pool, amount))).collect::<Option<_>>()?;
                meaning("offer", 1, mirror.accounts.get(&account)?, Some(agent), amounts)
            }
            Decision::Place { request, agent, devices } => {
                Some(Self { devices, ..for_request("start a task of", 1, request, Some(agent))? })
            }
            Decision::Hold { request, agent } => for_request("hold room for a task of", 0, request, Some(agent)),
            Decision::Release { request } => for_request("stop holding room for tasks of", 0, request, None),
            Decision::Rescind { offer } => {
                let rows = mirror.offers.select([offer]);
                let (headers::Offer { account, agent, .. }, row) = rows.read().next()?;
                taking("rescind an offer of", account, agent, row)
            }
            Decision::Kill { task } => {
                let rows = mirror.tasks.select([task]);
                let (headers::Task { account, agent, .. }, row) = rows.read().next()?;
                taking("preempt a task of", account, agent, row)
            }
        }
    }

    fn text(&self) -> String {
        let amount = |&(name, amount): &(&str, i64)| format!("{name}:{}", Quantity::from_thousandths(amount.max(0)));
        let amounts = self.amounts.iter().map(amount).collect::<Vec<_>>().join(";");
        let place = self.hostname.map(|hostname| format!(" on {hostname}")).unwrap_or_default();
        let gpus: Vec<_> = (0..u64::BITS).filter(|gpu| self.devices >> gpu & 1 == 1).collect();
        let gpus = if gpus.is_empty() { String::new() } else { format!(", GPUs {gpus:?}") };
        format!("{} {amounts} for {}{place}{gpus}", self.verb, self.role)
    }
}
