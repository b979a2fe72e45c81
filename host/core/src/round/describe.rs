//! Describing things to policies, in the types of `wit/types.wit`.

use std::borrow::Cow;

use apportion_abi::wire::{self, Change, Rows};
use apportion_abi::{Id, MINIMUM_PROPERTY, PoolId, ResourceId, Topics, UNIT, headers};
use smallvec::SmallVec;

use super::feed::Scope;
use crate::Cluster;
use crate::agents::Agent;
use crate::filters::Refused;
use crate::ledger::{Bundle, Form, Lot, Tally};
use crate::requests::Request;
use crate::time::millis;
use crate::tracking::{AMOUNTS, AVOIDED, INFO};

/// A mirror's front end keeps an offer only while the rest of its gang is being placed, and bounds that time itself.
/// Such offers are dated this far ahead, so that no reclaimer takes them for idle.
const MIRRORED_OFFER_LEAD_MS: i64 = 24 * 60 * 60 * 1000;

pub(super) fn amounts(amounts: &[(ResourceId, i64)]) -> Vec<wire::Amount> {
    amounts.iter().map(|&(resource, amount)| wire::Amount { resource: resource.0, amount }).collect()
}

fn list<T>(out: &mut Vec<Change>, change: fn(Vec<T>) -> Change, items: impl Iterator<Item = T>) {
    let items: Vec<T> = items.collect();
    out.extend((!items.is_empty()).then(|| change(items)));
}

/// Adds a table for which `write` writes at most one row for each of `ids`.
#[inline]
fn table<I>(
    out: &mut Vec<Change>,
    change: fn(Rows) -> Change,
    mut rows: Rows,
    ids: &[I],
    write: impl FnOnce(&mut Rows),
) {
    const USUAL_PAIRS: usize = 4;
    if ids.is_empty() {
        return;
    }
    rows.cells.reserve(ids.len() * (rows.width as usize + 1 + 2 * USUAL_PAIRS));
    write(&mut rows);
    out.extend((!rows.cells.is_empty()).then(|| change(rows)));
}

impl Cluster {
    /// Things come before whatever refers to them.
    pub(super) fn describe(&self, scope: Scope, topics: Topics, out: &mut Vec<Change>) {
        self.describe_roles(scope, out);
        self.describe_agents(scope, out);
        self.describe_accounts(scope, out);
        if topics.contains(Topics::MINIMUMS) {
            self.describe_minimums(scope, out);
        }
        if topics.contains(Topics::REQUESTS) {
            self.describe_requests(scope, out);
        }
        if topics.contains(Topics::REQUESTS | Topics::AFFINITY) {
            self.describe_affinities(&scope.ids(&self.requests, INFO), out);
        }
        if topics.contains(Topics::FREE) {
            self.describe_free(scope, out);
        }
        if topics.contains(Topics::LOAD) {
            self.describe_loads(scope == Scope::All, out);
        }
        if topics.contains(Topics::USAGE) {
            self.describe_usage(scope, out);
        }
        if topics.contains(Topics::HISTORY) {
            let ids =
                if scope == Scope::All { self.roles.nodes.ids().collect() } else { Cow::from(&*self.feed.history) };
            list(out, Change::History, ids.iter().filter_map(|&id| self.history.describe(id)));
        }
        if topics.contains(Topics::WAITING) {
            self.describe_waiting(scope, out);
        }
        if topics.contains(Topics::FILTERS) {
            self.describe_filters(scope, out);
        }
        if topics.contains(Topics::OFFERS) {
            let offers_ids = scope.ids(&self.offers, INFO);
            table(out, Change::Offers, Rows::of::<headers::Offer>(), &offers_ids, |rows| {
                for (id, offer) in self.offers.select(&offers_ids) {
                    let serial = offer.request.map_or(0, |request| self.requests[request].origin.serial);
                    let (account, agent, made_at) = (offer.account, offer.agent, offer.made_at.as_millis());
                    let made_at = made_at + self.config.mirrored.map_or(0, |_| MIRRORED_OFFER_LEAD_MS);
                    rows.add(headers::Offer { offer: id, account, agent, serial, made_at }, offer.bundle.amounts());
                }
            });
        }
        if topics.contains(Topics::TASKS) {
            let tasks_ids = scope.ids(&self.tasks.live, INFO);
            table(out, Change::Tasks, Rows::of::<headers::Task>(), &tasks_ids, |rows| {
                for (id, task) in self.tasks.select(&tasks_ids).filter(|(_, task)| task.is_exposed()) {
                    let header = headers::Task {
                        task: id,
                        account: task.account,
                        agent: task.agent,
                        serial: task.origin.serial,
                        launched_at: task.launch.at.as_millis(),
                        priority: task.origin.priority,
                        estimate: millis(task.origin.estimate),
                        fate: if task.kill.is_some() { 2 } else { task.preemption.is_some().into() },
                        devices: self
                            .catalog
                            .gpus_of(&task.bundle)
                            .fold(0, |mask, (_, share)| mask | 1 << share.device),
                    };
                    rows.add(header, task.bundle.amounts());
                }
            });
        }
    }

    fn describe_roles(&self, scope: Scope, out: &mut Vec<Change>) {
        let resource_ids = match scope {
            Scope::Changed => Cow::from(&*self.catalog.changed_resources),
            Scope::All => self.catalog.resources().map(|(id, _)| id).collect(),
        };
        let resources = resource_ids.iter().map(|&id| {
            let resource = self.catalog.resource(id);
            let kind = match resource.form {
                Form::Scalar => wire::ResourceKind::Scalar,
                Form::Devices => wire::ResourceKind::Devices,
                Form::Ranges | Form::Set => wire::ResourceKind::Items,
            };
            let revocable_of = resource.revocable_of.map(|base| base.0);
            wire::ResourceInfo { id: id.0, name: resource.name.to_string(), kind, revocable_of }
        });
        list(out, Change::Resources, resources);

        let roles_ids = scope.ids(&self.roles.nodes, INFO);
        let mut roles: Vec<_> = self.roles.nodes.select(&roles_ids).collect();
        roles.sort_by_key(|(_, role)| role.depth);
        let roles = roles.into_iter().map(|(id, role)| wire::RoleInfo {
            id: id.0,
            name: role.name.to_string(),
            parent: role.parent.map(|parent| parent.0),
            weight: role.settings.weight,
            guarantee: amounts(&role.settings.guarantee),
            limit: amounts(&role.settings.limit),
        });
        list(out, Change::Roles, roles);

        let pools_ids = scope.ids(&self.catalog.pools, INFO);
        let pools = self.catalog.pools.select(&pools_ids).filter(|(_, pool)| !pool.terms.is_shared());
        let pools = pools.map(|(id, pool)| wire::PoolInfo {
            id: id.0,
            resource: pool.resource.0,
            reserved_for: pool.reserved_for.map(|role| role.0),
            named: !pool.terms.is_general(),
            indivisible: pool.terms.is_indivisible(),
            needs: pool.needs,
        });
        list(out, Change::Pools, pools);
    }

    fn describe_agents(&self, scope: Scope, out: &mut Vec<Change>) {
        let attribute = |(name, value): (&str, &str)| wire::Attribute { name: name.into(), value: value.into() };
        let agents_ids = scope.ids(&self.agents, INFO);
        let agents = self.agents.select(&agents_ids).map(|(id, agent)| wire::AgentInfo {
            id: id.0,
            hostname: agent.spec.hostname.clone(),
            attributes: agent.spec.attributes.iter().map(attribute).collect(),
            active: *agent.is_active,
        });
        list(out, Change::Agents, agents);
        table(out, Change::Totals, Rows::new(1), &agents_ids, |rows| {
            for (id, agent) in self.agents.select(&agents_ids) {
                rows.push(
                    [id.into()],
                    agent.details.total.amounts().filter(|&(pool, _)| !self.catalog.is_shared(pool)),
                );
            }
        });

        // A new selector is sent whole. Of the others, only the words that cover new agents are.
        let mut words: Vec<_> = self.agents.select(&agents_ids).map(|(id, _)| id.index() / 64).collect();
        words.sort_unstable();
        words.dedup();
        let selectors = if words.is_empty() { scope } else { Scope::All }.ids(&self.selectors.all, INFO);
        table(out, Change::Selectors, Rows::new(1), &selectors, |rows| {
            for (id, selector) in self.selectors.all.select(&selectors) {
                let word = |index: usize| (index as i64, selector.words[index] as i64);
                if scope == Scope::All || self.selectors.all.changed(INFO).contains(id) {
                    rows.push([id.into()], (0..selector.words.len()).map(word));
                } else {
                    rows.push([id.into()], words.iter().copied().map(word));
                }
            }
        });
    }

    fn describe_accounts(&self, scope: Scope, out: &mut Vec<Change>) {
        let accounts_ids = scope.ids(&self.accounts, INFO);
        let accounts = self.accounts.select(&accounts_ids).map(|(id, account)| wire::AccountInfo {
            id: id.0,
            role: account.role.0,
            framework: self.frameworks[account.framework].id.to_string(),
            open: account.open.then(|| wire::OpenDemand {
                selector: account.selector.map(|selector| selector.0),
                capabilities: *account.capabilities,
            }),
        });
        list(out, Change::Accounts, accounts);
    }

    fn describe_minimums(&self, scope: Scope, out: &mut Vec<Change>) {
        let change = |values| {
            Change::Properties(wire::Property {
                subject: wire::Subject::Account,
                name: MINIMUM_PROPERTY.into(),
                values,
            })
        };
        let accounts_ids = scope.ids(&self.accounts, INFO);
        table(out, change, Rows::of::<headers::Property>(), &accounts_ids, |rows| {
            for (id, account) in self.accounts.select(&accounts_ids) {
                let header = headers::Property { id: id.0, value: 0 };
                account.minimum_offer.iter().flatten().for_each(|size| rows.add(header, size.iter().copied()));
            }
        });
    }

    fn describe_requests(&self, scope: Scope, out: &mut Vec<Change>) {
        let shapes_ids = scope.ids(&self.shapes.all, INFO);
        let shapes = self.shapes.all.select(&shapes_ids).map(|(id, shape)| wire::ShapeInfo {
            id: id.0,
            size: amounts(&shape.size),
            selector: shape.selector.map(|selector| selector.0),
        });
        list(out, Change::Shapes, shapes);
        let requests_ids = scope.ids(&self.requests, INFO);
        let requests = self.requests.select(&requests_ids).map(|(id, request)| wire::RequestInfo {
            id: id.0,
            account: request.account.0,
            shape: request.shape.0,
            serial: request.origin.serial,
            arrived_at: request.arrived_at.as_millis(),
            priority: request.origin.priority,
            estimate: millis(request.origin.estimate),
            gang: request.origin.gang,
        });
        list(out, Change::Requests, requests);
        let avoiding_ids = scope.ids(&self.requests, AVOIDED);
        table(out, Change::Avoided, Rows::new(1), &avoiding_ids, |rows| {
            let is_news = |(_, request): &(_, &Request)| scope == Scope::Changed || !request.filters.is_empty();
            for (id, request) in self.requests.select(&avoiding_ids).filter(is_news) {
                rows.push([id.into()], request.filters.iter().map(|&filter| (self.filters[filter].agent, 1)));
            }
        });
    }

    fn describe_waiting(&self, scope: Scope, out: &mut Vec<Change>) {
        let waiting_ids = scope.ids(&self.requests, AMOUNTS);
        table(out, Change::Waiting, Rows::of::<headers::Waiting>(), &waiting_ids, |rows| {
            for (id, request) in self.requests.select(&waiting_ids) {
                let (waiting, may_hold_from) = (*request.waiting, request.may_hold_from.as_millis());
                rows.add(headers::Waiting { request: id, waiting, may_hold_from }, [(0, 0); 0]);
            }
        });
        let placeholders_ids = scope.ids(&self.placeholders, INFO);
        table(out, Change::Placeholders, Rows::of::<headers::Placeholder>(), &placeholders_ids, |rows| {
            for (id, it) in self.placeholders.select(&placeholders_ids) {
                let (request, agent, is_full, preempts) = (it.request, it.agent, *it.is_full, it.preempts);
                rows.add(
                    headers::Placeholder { placeholder: id, request, agent, is_full, preempts },
                    it.bundle.amounts(),
                );
            }
        });
    }

    fn describe_free(&self, scope: Scope, out: &mut Vec<Change>) {
        let mut with_gpus = Vec::new();
        let free_ids = scope.ids(&self.agents, AMOUNTS);
        table(out, Change::Free, Rows::new(1), &free_ids, |rows| {
            for (id, agent) in self.agents.select(&free_ids) {
                rows.push([id.into()], agent.free.amounts().take(if *agent.is_active { usize::MAX } else { 0 }));
                with_gpus.extend(agent.has_gpus.then_some(id));
            }
        });
        table(out, Change::Devices, Rows::new(1), &with_gpus, |rows| {
            self.agents.select(&with_gpus).for_each(|(id, agent)| {
                rows.push([id.into()], self.devices(agent, agent.is_active.then_some(&agent.free)))
            });
        });
    }

    pub(super) fn devices(&self, agent: &Agent, free: Option<&Bundle>) -> SmallVec<[(PoolId, i64); 8]> {
        let mut all: SmallVec<[_; 8]> = self.catalog.gpus_of(&agent.details.total).collect();
        all.sort_unstable_by_key(|(_, share)| share.device);
        let mut devices: SmallVec<[_; 8]> = all.iter().map(|&(pool, _)| (pool, 0)).collect();
        for (_, share) in free.into_iter().flat_map(|free| self.catalog.gpus_of(free)) {
            devices[share.device as usize].1 = share.thousandths.into();
        }
        devices
    }

    fn describe_usage(&self, scope: Scope, out: &mut Vec<Change>) {
        let account_usage_ids = scope.ids(&self.accounts, AMOUNTS);
        table(out, Change::AccountUsage, Rows::of::<headers::AccountUsage>(), &account_usage_ids, |rows| {
            for (id, account) in self.accounts.select(&account_usage_ids) {
                let header = headers::AccountUsage { account: id, grants: *account.grants };
                rows.add(header, account.books.column(Tally::total_held));
            }
        });
        let role_usage_ids = scope.ids(&self.roles.nodes, AMOUNTS);
        table(out, Change::RoleUsage, Rows::of::<headers::RoleUsage>(), &role_usage_ids, |rows| {
            for (id, role) in self.roles.nodes.select(&role_usage_ids) {
                let header = headers::RoleUsage { role: id, grants: *role.grants, own_grants: *role.own_grants };
                rows.add(header, role.books.column(Tally::consumed));
            }
        });
    }

    fn describe_filters(&self, scope: Scope, out: &mut Vec<Change>) {
        let filters_ids = scope.ids(&self.filters, INFO);
        table(out, Change::Filters, Rows::of::<headers::Filter>(), &filters_ids, |rows| {
            for (id, filter) in self.filters.select(&filters_ids) {
                let Refused::Resources(refused) = &filter.refused else { continue };
                let free_items = &self.agents[filter.agent].filters.described_against;
                let lots = refused.iter().map(|lot| (lot.pool, covered_amount(lot, free_items)));
                rows.add(headers::Filter { filter: id, account: filter.account, agent: filter.agent }, lots);
            }
        });
    }
}

/// The most of a pool that could be offered and still be within `refused`. An offer of ranges or a set
/// takes the lowest free items, so it is the number of those that come before the first new one.
fn covered_amount(refused: &Lot, free_items: &[Lot]) -> i64 {
    // The free items are not updated while there are none, so their pool's id may since have gone to another resource.
    let is_same_pool = |free: &Lot| (free.pool, free.resource) == (refused.pool, refused.resource);
    let free = free_items.iter().find(|free| is_same_pool(free) && *free != refused);
    let Some((free, items)) = free.and_then(|free| free.items.as_ref().zip(refused.items.as_ref())) else {
        return refused.amount;
    };
    let Some(&(first_new, _)) = free.difference(items).intervals().first() else { return refused.amount };
    free.intersection(&apportion_types::Ranges::span(0, first_new)).len() as i64 * UNIT
}
