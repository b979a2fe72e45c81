//! Describing a test cluster as the host would.
//!
//! An id is a position in the cluster's list. Each request has a shape and a selector of its own. Each role has
//! an account, after those of the frameworks, which holds its requests, tasks and offers.

use std::collections::BTreeMap;

use apportion_abi::facts::{Job, News};
use apportion_abi::headers::{self, Header};
use apportion_abi::wire::{self, Change, ResourceKind, Rows};
use apportion_abi::{AccountId, AgentId, OfferId, RoleId, TaskId, UNIT};
use apportion_types::{GPUS, Quantities, Resources, Role, Value};

use super::{Held, TestCluster, TestJob, TestRole};

/// Amounts by pool or by resource.
type Sums = BTreeMap<u32, i64>;

/// The things that get their ids by being mentioned.
#[derive(Debug, Default)]
pub(super) struct Catalog {
    pub(super) resources: Vec<wire::ResourceInfo>,
    pub(super) pools: Vec<wire::PoolInfo>,
    pub(super) roles: Vec<Role>,
}

impl Catalog {
    fn resource(&mut self, name: &str, kind: ResourceKind) -> u32 {
        self.resources.iter().find(|known| known.name == name).map(|known| known.id).unwrap_or_else(|| {
            let (id, kind) = (self.resources.len() as u32, if name == GPUS { ResourceKind::Devices } else { kind });
            self.resources.push_mut(wire::ResourceInfo { id, name: name.into(), kind, revocable_of: None }).id
        })
    }

    fn role(&mut self, role: &Role) -> u32 {
        role.parent().inspect(|parent| _ = self.role(parent));
        self.roles.iter().position(|known| known == role).unwrap_or_else(|| {
            self.roles.push(role.clone());
            self.roles.len() - 1
        }) as u32
    }

    fn lots(&mut self, resources: &Resources) -> Sums {
        let mut lots = Sums::new();
        for entry in resources {
            assert!(entry.terms.is_general() && !entry.terms.revocable, "a test cluster cannot have {resources}");
            let kind = if matches!(entry.value, Value::Scalar(_)) { ResourceKind::Scalar } else { ResourceKind::Items };
            let (resource, reserved_for) =
                (self.resource(&entry.name, kind), entry.reserved_for().map(|it| self.role(it)));
            let known = self.pools.iter().find(|pool| (pool.resource, pool.reserved_for) == (resource, reserved_for));
            let pool = known.map(|pool| pool.id).unwrap_or_else(|| {
                let id = self.pools.len() as u32;
                let pool = wire::PoolInfo { id, resource, reserved_for, named: false, indivisible: false, needs: 0 };
                self.pools.push_mut(pool).id
            });
            *lots.entry(pool).or_default() += entry.value.quantity().thousandths();
        }
        lots
    }

    fn amounts(&mut self, amounts: &Quantities) -> Vec<wire::Amount> {
        let mut id = |name| self.resource(name, ResourceKind::Scalar);
        amounts.iter().map(|(name, amount)| wire::Amount { resource: id(name), amount: amount.thousandths() }).collect()
    }

    fn is_gpus(&self, pool: u32) -> bool {
        self.resources[self.pools[pool as usize].resource as usize].kind == ResourceKind::Devices
    }
}

/// A cluster's description while it is put together.
struct Books<'a> {
    cluster: &'a TestCluster,
    catalog: Catalog,
    free: Vec<Sums>,
    /// For each agent, the pool of each GPU and what is free of it.
    devices: Vec<Vec<(u32, i64)>>,
    held: BTreeMap<AccountId, Sums>,
    consumed: BTreeMap<RoleId, Sums>,
}

impl TestCluster {
    pub(super) fn describe(&self) -> (Catalog, Vec<Change>) {
        let (held, consumed) = Default::default();
        let mut books =
            Books { cluster: self, catalog: Catalog::default(), free: Vec::new(), devices: Vec::new(), held, consumed };
        let (agents, requests, holdings) = (books.agents(), books.requests(), books.holdings());
        let (roles, accounts) = books.roles_and_accounts();
        let Books { catalog, free, devices, held, consumed, .. } = books;
        let mut changes =
            vec![Change::Resources(catalog.resources.clone()), roles, Change::Pools(catalog.pools.clone())];
        changes.extend(agents.into_iter().chain([accounts]).chain(requests));
        changes.extend([
            Change::Free(by_id(free)),
            Change::Devices(by_id(devices)),
            Change::AccountUsage(table(held, |account| headers::AccountUsage { account, grants: 0 })),
            Change::RoleUsage(table(consumed, |role| headers::RoleUsage { role, grants: 0, own_grants: 0 })),
        ]);
        changes.extend(holdings);
        changes.extend(self.loads());
        (catalog, changes)
    }

    fn loads(&self) -> impl Iterator<Item = Change> {
        apportion_abi::LOAD_PROPERTIES.into_iter().enumerate().map(|(figure, name)| {
            let mut values = wire::Rows::new(2);
            for (id, load) in (0..).zip(&self.agents).filter_map(|(id, agent)| Some((id, agent.load?))) {
                values.push([id, (load[figure] * crate::UNIT as f64).round() as i64], [(0, 0); 0]);
            }
            Change::Properties(wire::Property { subject: wire::Subject::Agent, name: name.into(), values })
        })
    }

    pub(super) fn news(&self) -> News {
        let requests = (0..).zip(&self.requests).map(|(id, it)| Job {
            count: it.count,
            gang: it.gang,
            requests: vec![id],
            ..it.job.describe(&it.name)
        });
        let tasks = (0..).zip(&self.tasks).map(|(id, it)| Job { tasks: vec![id], ..it.job.describe(&it.held.name) });
        News { jobs: requests.chain(tasks).collect(), users: Vec::new(), endings: Vec::new() }
    }
}

impl TestJob {
    fn describe(&self, name: &str) -> Job {
        let label = |(name, value): (String, String)| wire::Attribute { name, value };
        Job {
            id: name.into(),
            user: self.user.clone(),
            name: name.into(),
            labels: self.labels.iter().cloned().map(label).collect(),
            time_limit: 0,
            count: 1,
            gang: false,
            may_requeue: true,
            requests: Vec::new(),
            tasks: Vec::new(),
        }
    }
}

impl Books<'_> {
    fn agents(&mut self) -> [Change; 2] {
        let mut infos = Vec::new();
        for (id, agent) in (0..).zip(&self.cluster.agents) {
            let attributes = agent.attributes.iter();
            let attributes = attributes.map(|(name, value)| wire::Attribute { name: name.into(), value: value.into() });
            infos.push(wire::AgentInfo {
                id,
                hostname: agent.name.clone(),
                attributes: attributes.collect(),
                active: true,
            });
            let total = self.catalog.lots(&agent.total);
            let gpus = total.iter().filter(|&(&pool, _)| self.catalog.is_gpus(pool));
            self.devices.push(gpus.flat_map(|(&pool, amount)| vec![(pool, UNIT); (amount / UNIT) as usize]).collect());
            for (&pool, &amount) in &total {
                let wire::PoolInfo { resource, reserved_for, .. } = self.catalog.pools[pool as usize];
                reserved_for.into_iter().for_each(|role| self.consume(role, resource, amount));
            }
            self.free.push(total);
        }
        [Change::Agents(infos), Change::Totals(by_id(self.free.clone()))]
    }

    fn requests(&mut self) -> [Change; 4] {
        let (mut selectors, mut shapes, mut infos, mut waiting) =
            (Rows::new(1), Vec::new(), Vec::new(), Rows::of::<headers::Waiting>());
        for (id, request) in (0..).zip(&self.cluster.requests) {
            let mut words = Sums::new();
            for (index, agent) in (0..).zip(&self.cluster.agents) {
                let passes = request.constraints.iter().all(|it| it.admits(&agent.name, &agent.attributes));
                *words.entry(index / 64).or_default() |= i64::from(passes) << (index % 64);
            }
            selectors.push([i64::from(id)], words);
            let selector = (!request.constraints.is_empty()).then_some(id);
            shapes.push(wire::ShapeInfo { id, size: self.catalog.amounts(&request.size), selector });
            infos.push(wire::RequestInfo {
                id,
                account: self.account(&request.role),
                shape: id,
                serial: u64::from(id) + 1,
                arrived_at: request.arrived_at,
                priority: request.priority,
                estimate: request.estimate,
                gang: request.gang,
            });
            waiting.add(headers::Waiting { request: id.into(), waiting: request.count, may_hold_from: 0 }, Sums::new());
        }
        [Change::Selectors(selectors), Change::Shapes(shapes), Change::Requests(infos), Change::Waiting(waiting)]
    }

    fn holdings(&mut self) -> [Change; 2] {
        let (mut offers, mut tasks) = (Rows::of::<headers::Offer>(), Rows::of::<headers::Task>());
        for (id, offer) in (0..).zip(&self.cluster.offers) {
            let (account, lots, _) = self.take(offer);
            let (agent, made_at) = (AgentId(offer.agent as u32), offer.since);
            offers.add(headers::Offer { offer: OfferId(id), account, agent, serial: 0, made_at }, lots);
        }
        for (id, task) in (0..).zip(&self.cluster.tasks) {
            let (account, lots, devices) = self.take(&task.held);
            let header = headers::Task {
                task: TaskId(id),
                account,
                agent: AgentId(task.held.agent as u32),
                serial: 0,
                launched_at: task.held.since,
                priority: task.priority,
                estimate: task.estimate,
                fate: 0,
                devices,
            };
            tasks.add(header, lots);
        }
        [Change::Offers(offers), Change::Tasks(tasks)]
    }

    /// Returns the account that is charged, the lots, and the mask of the GPUs.
    fn take(&mut self, held: &Held) -> (AccountId, Sums, u64) {
        let (account, lots, mut mask) = (AccountId(self.account(&held.role)), self.catalog.lots(&held.resources), 0);
        let no_room =
            format!("{:?} does not fit what is free on {:?}", held.name, self.cluster.agents[held.agent].name);
        for (&pool, &amount) in &lots {
            let free = self.free[held.agent].get_mut(&pool).filter(|free| **free >= amount);
            *free.expect(&no_room) -= amount;
            let each = amount.clamp(1, UNIT);
            for _ in 0..if self.catalog.is_gpus(pool) { amount / each } else { 0 } {
                let devices = &mut self.devices[held.agent];
                let index = devices.iter().position(|device| device.0 == pool && device.1 >= each).expect(&no_room);
                devices[index].1 -= each;
                mask |= 1 << index;
            }
            let wire::PoolInfo { resource, reserved_for, .. } = self.catalog.pools[pool as usize];
            *self.held.entry(account).or_default().entry(resource).or_default() += amount;
            if reserved_for.is_none() {
                let role = self.catalog.role(&held.role);
                self.consume(role, resource, amount);
            }
        }
        (account, lots, mask)
    }

    fn consume(&mut self, role: u32, resource: u32, amount: i64) {
        for role in std::iter::successors(Some(self.catalog.roles[role as usize].clone()), Role::parent) {
            *self.consumed.entry(self.catalog.role(&role).into()).or_default().entry(resource).or_default() += amount;
        }
    }

    fn account(&mut self, role: &Role) -> u32 {
        self.cluster.frameworks.len() as u32 + self.catalog.role(role)
    }

    fn roles_and_accounts(&mut self) -> (Change, Change) {
        let (mut roles, mut accounts) = (Vec::new(), Vec::new());
        for (id, (name, role)) in (0..).zip(&self.cluster.frameworks) {
            let open = Some(wire::OpenDemand { selector: None, capabilities: 0 });
            accounts.push(wire::AccountInfo { id, role: self.catalog.role(role), framework: name.clone(), open });
        }
        self.cluster.roles.iter().for_each(|role| _ = self.catalog.role(&role.name));
        for (id, name) in (0..).zip(self.catalog.roles.clone()) {
            accounts.push(wire::AccountInfo {
                id: self.account(&name),
                role: id,
                framework: "jobs".into(),
                open: None,
            });
            let role = self.cluster.roles.iter().find(|role| role.name == name).cloned();
            let TestRole { name, weight, guarantee, limit } = role.unwrap_or_else(|| TestRole::new(name));
            let (guarantee, limit) = (self.catalog.amounts(&guarantee), self.catalog.amounts(&limit));
            let parent = name.parent().map(|parent| self.catalog.role(&parent));
            roles.push(wire::RoleInfo { id, name: name.to_string(), parent, weight, guarantee, limit });
        }
        (Change::Roles(roles), Change::Accounts(accounts))
    }
}

fn table<K, H: Header>(rows: BTreeMap<K, Sums>, header: impl Fn(K) -> H) -> Rows {
    let mut table = Rows::of::<H>();
    rows.into_iter().for_each(|(key, pairs)| table.add(header(key), pairs));
    table
}

/// A table with a row for each position.
fn by_id<P: IntoIterator<Item = (u32, i64)>>(rows: Vec<P>) -> Rows {
    let mut table = Rows::new(1);
    (0..).zip(rows).for_each(|(id, pairs)| table.push([id], pairs));
    table
}
