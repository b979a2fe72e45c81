//! Keeping the picture current.

use apportion_abi::wire::{self, Change, ResourceKind, Subject};
use apportion_abi::{AccountId, AgentId, Amounts, FilterId, PoolId, RequestId, ResourceId, RoleId, Row, SelectorId};

use super::{Account, Changes, Cluster, Device, Lots, Offer, Pool, Request, Resource, Role, Shape, Task};

fn amounts<T: FromIterator<(ResourceId, i64)>>(amounts: &[wire::Amount]) -> T {
    amounts.iter().map(|entry| (entry.resource.into(), entry.amount)).collect()
}

fn known(estimate: i64) -> Option<i64> {
    (estimate > 0).then_some(estimate)
}

impl Cluster {
    pub(crate) fn update(&mut self, change: &Change, changes: &mut Changes) {
        changes.restated = true;
        match change {
            Change::Removed(removal) => removal.ids.iter().for_each(|&id| self.remove(removal.subject, id, changes)),
            Change::Resources(resources) => resources.iter().for_each(|info| self.set_resource(info)),
            Change::Roles(roles) => roles.iter().for_each(|info| self.set_role(info, changes)),
            Change::Pools(pools) => pools.iter().for_each(|info| self.add_pool(info, changes)),
            Change::Agents(agents) => agents.iter().for_each(|info| self.set_agent(info, changes)),
            Change::Totals(rows) => rows.iter().for_each(|row| self.set_total(row, changes)),
            Change::Selectors(rows) => rows.iter().for_each(|row| self.set_selector(row)),
            Change::Accounts(accounts) => accounts.iter().for_each(|info| self.set_account(info, changes)),
            Change::Shapes(shapes) => shapes.iter().for_each(|info| self.set_shape(info)),
            Change::Requests(requests) => requests.iter().for_each(|info| self.set_request(info, changes)),
            Change::MinimumOffer(sizes) => self.minimum_offer = sizes.iter().map(|size| amounts(size)).collect(),
            Change::Free(rows) => rows.iter().for_each(|row| self.set_free(row, changes)),
            Change::Devices(rows) => rows.iter().for_each(|row| self.set_devices(row, changes)),
            Change::Taken(rows) => rows.iter().for_each(|row| self.note_taken(row, changes)),
            Change::AccountUsage(rows) => rows.iter().for_each(|row| self.set_account_usage(row, changes)),
            Change::RoleUsage(rows) => rows.iter().for_each(|row| self.set_role_usage(row, changes)),
            Change::Waiting(rows) => rows.iter().for_each(|row| self.set_waiting(row, changes)),
            Change::Avoided(rows) => rows.iter().for_each(|row| self.set_avoided(row, changes)),
            Change::Filters(rows) => rows.iter().for_each(|row| self.set_filter(row, changes)),
            Change::Offers(rows) => rows.iter().for_each(|row| self.set_offer(row)),
            Change::Tasks(rows) => rows.iter().for_each(|row| self.set_task(row)),
            Change::Properties(property) => {
                let values =
                    property.values.iter::<2>().map(|row| ((property.subject as u8, row.id(0)), row.header[1]));
                self.properties.entry(property.name.clone()).or_default().extend(values);
            }
        }
    }

    #[inline(always)]
    fn lots<const W: usize>(&self, row: Row<'_, W>) -> Lots {
        let mut lots = Lots::default();
        row.pairs().for_each(|(pool, amount)| self.add_lot(&mut lots, pool, amount));
        lots
    }

    fn set_resource(&mut self, info: &wire::ResourceInfo) {
        *self.resources.slot(info.id.into()) = Some(Resource { name: info.name.clone(), kind: info.kind });
        if info.kind == ResourceKind::Devices {
            self.gpus = Some(info.id.into());
        }
    }

    fn set_role(&mut self, info: &wire::RoleInfo, changes: &mut Changes) {
        let id = RoleId(info.id);
        let role = self.roles.slot(id).get_or_insert_with(|| Role { name: info.name.clone(), ..Role::default() });
        (role.parent, role.weight) = (info.parent.map(RoleId), info.weight);
        let (guarantee, limit): (Vec<_>, Vec<_>) = (amounts(&info.guarantee), amounts(&info.limit));
        if (&role.guarantee, &role.limit) != (&guarantee, &limit) {
            (role.guarantee, role.limit) = (guarantee, limit);
            changes.loosened.extend(self.path(id).map(|(id, _)| id));
        }
        changes.roles.insert(id);
    }

    fn add_pool(&mut self, info: &wire::PoolInfo, changes: &mut Changes) {
        let reserved_for = info.reserved_for.map(RoleId);
        *self.pools.slot(info.id.into()) = Some(Pool { resource: info.resource.into(), reserved_for });
        match reserved_for {
            Some(role) => self.roles[role].reserved_pools += 1,
            None => self.unreserved_pools.push((info.id.into(), info.resource.into())),
        }
        self.unreserved_pools.sort_unstable();
        changes.pools = true;
    }

    fn set_agent(&mut self, info: &wire::AgentInfo, changes: &mut Changes) {
        self.agent_count += u32::from(self.agents.get(info.id.into()).is_none());
        let details = &mut self.agents.slot(info.id.into()).get_or_insert_default().details;
        details.hostname.clone_from(&info.hostname);
        details.attributes = info.attributes.iter().map(|it| (it.name.clone(), it.value.clone())).collect();
        changes.agents.insert(info.id.into());
    }

    fn set_total(&mut self, row: Row<'_, 1>, changes: &mut Changes) {
        self.replace_total(row.id(0), self.lots(row), changes);
    }

    fn replace_total(&mut self, id: AgentId, total: Lots, changes: &mut Changes) {
        self.total += &total.amounts();
        self.total -= &std::mem::replace(&mut self.agents[id].details.total, total).amounts();
        changes.capacity = true;
    }

    fn set_selector(&mut self, row: Row<'_, 1>) {
        let selector = self.selectors.slot(row.id(0)).get_or_insert_default();
        row.pairs::<u32>().for_each(|(index, word)| *selector.word_mut(index as usize) = word as u64);
    }

    fn set_account(&mut self, info: &wire::AccountInfo, changes: &mut Changes) {
        let id = AccountId(info.id);
        self.accounts.slot(id).get_or_insert_with(|| Account {
            role: info.role.into(),
            framework: info.framework.clone(),
            held: Amounts::default(),
            grants: 0,
            open: None,
        });
        let open = info.open.map(|open| open.selector.map(SelectorId));
        if open.is_some() && open != self.accounts[id].open {
            changes.opened.insert(id);
        }
        self.set_open(id, open);
        changes.accounts.insert(id);
    }

    fn set_open(&mut self, id: AccountId, open: Option<Option<SelectorId>>) {
        if let Some(former) = std::mem::replace(&mut self.accounts[id].open, open) {
            self.open_selectors.retain_mut(|(selector, accounts)| {
                *accounts -= u32::from(*selector == former);
                *accounts > 0
            });
        }
        if let Some(selector) = open {
            match self.open_selectors.iter_mut().find(|entry| entry.0 == selector) {
                Some((_, accounts)) => *accounts += 1,
                None => self.open_selectors.push((selector, 1)),
            }
        }
    }

    fn set_shape(&mut self, info: &wire::ShapeInfo) {
        let shape = Shape { size: amounts(&info.size), selector: info.selector.map(SelectorId) };
        *self.shapes.slot(info.id.into()) = Some(shape);
    }

    fn set_request(&mut self, info: &wire::RequestInfo, changes: &mut Changes) {
        *self.requests.slot(info.id.into()) = Some(Request {
            account: info.account.into(),
            shape: info.shape.into(),
            waiting: 0,
            serial: info.serial,
            arrived_at: info.arrived_at,
            priority: info.priority,
            estimate: known(info.estimate),
            gang: info.gang,
            avoided: Vec::new(),
        });
        changes.requests.insert(info.id.into());
    }

    fn set_waiting(&mut self, row: Row<'_, 2>, changes: &mut Changes) {
        let (id, waiting): (RequestId, _) = (row.id(0), row.header[1] as u32);
        if std::mem::replace(&mut self.requests[id].waiting, waiting) != waiting {
            changes.requests.insert(id);
        }
    }

    fn set_avoided(&mut self, row: Row<'_, 1>, changes: &mut Changes) {
        self.requests[row.id(0)].avoided = row.pairs().map(|(agent, _)| agent).collect();
        changes.requests.insert(row.id(0));
    }

    #[inline]
    fn set_free(&mut self, row: Row<'_, 1>, changes: &mut Changes) {
        let id: AgentId = row.id(0);
        let (free, now_free) = (&self.agents[id].free, self.lots(row));
        if *free == now_free {
            return;
        }
        if !free.covers(&now_free) {
            changes.freed.insert(id);
        }
        changes.agents.insert(id);
        self.replace_free(id, now_free);
    }

    #[inline(always)]
    fn replace_free(&mut self, id: AgentId, free: Lots) {
        let agent = &mut self.agents[id];
        self.unreserved_free -= &agent.free.unreserved;
        self.unreserved_free += &free.unreserved;
        agent.free = free;
        self.review_offerable(id);
    }

    #[inline(always)]
    pub(super) fn review_offerable(&mut self, id: AgentId) {
        if self.tracks_offerable {
            self.offerable.set(id, self.makes_an_offer(&self.agents[id].free));
        }
    }

    fn set_devices(&mut self, row: Row<'_, 1>, changes: &mut Changes) {
        let id: AgentId = row.id(0);
        let (devices, restated) = (&mut self.agents[id].devices, row.pairs().map(|(pool, free)| Device { pool, free }));
        if !devices.iter().copied().eq(restated.clone()) {
            devices.clear();
            devices.extend(restated);
            changes.agents.insert(id);
            changes.freed.insert(id);
        }
    }

    fn note_taken(&mut self, row: Row<'_, 2>, changes: &mut Changes) {
        // These come from the allocator unchecked, and a bad one must not bring the placer down.
        let id: AgentId = row.id(1);
        let Some(agent) = self.agents.get(id) else { return };
        let mut lots = Lots::default();
        for (pool, free) in self.by_pool(&agent.free) {
            let taken = row.pairs::<PoolId>().find(|entry| entry.0 == pool).map_or(0, |entry| entry.1);
            self.add_lot(&mut lots, pool, taken.clamp(0, free));
        }
        self.take_offer(id, &lots);
        changes.agents.insert(id);
    }

    fn set_account_usage(&mut self, row: Row<'_, 2>, changes: &mut Changes) {
        let id: AccountId = row.id(0);
        let account = &mut self.accounts[id];
        let (grants, mut difference): (_, Amounts) = (row.header[1] as u64, row.pairs().collect());
        difference -= &account.held;
        self.grants = self.grants - account.grants + grants;
        if std::mem::replace(&mut account.grants, grants) != grants || !difference.is_zero() {
            self.add_held(id, &difference, changes);
        }
    }

    fn add_held(&mut self, id: AccountId, difference: &Amounts, changes: &mut Changes) {
        let account = &mut self.accounts[id];
        account.held += difference;
        changes.accounts.insert(id);
        self.roles[account.role].own_held += difference;
        let mut next = Some(account.role);
        while let Some(id) = next {
            let role = &mut self.roles[id];
            role.held += difference;
            changes.roles.insert(id);
            next = role.parent;
        }
    }

    fn set_role_usage(&mut self, row: Row<'_, 3>, changes: &mut Changes) {
        let id: RoleId = row.id(0);
        let role = &mut self.roles[id];
        let grants = (row.header[1] as u64, row.header[2] as u64);
        let consumed: Amounts = row.pairs().collect();
        if (role.grants, role.own_grants) == grants && role.consumed == consumed {
            return;
        }
        if role.limit.iter().chain(&role.guarantee).any(|&(resource, _)| consumed[resource] < role.consumed[resource]) {
            changes.loosened.insert(id);
        }
        ((role.grants, role.own_grants), role.consumed) = (grants, consumed);
        changes.roles.insert(id);
    }

    fn set_filter(&mut self, row: Row<'_, 3>, changes: &mut Changes) {
        let (id, account, agent): (FilterId, AccountId, AgentId) = (row.id(0), row.id(1), row.id(2));
        self.remove_filter(id, changes);
        let refused = self.lots(row);
        self.agents[agent].refusals.insert(account, id, refused);
        *self.filters.slot(id) = Some(agent);
    }

    #[inline]
    fn remove_filter(&mut self, id: FilterId, changes: &mut Changes) {
        if let Some(agent) = self.filters.remove(id) {
            self.agents[agent].refusals.remove(id);
            changes.unfiltered.insert(agent);
        }
    }

    #[inline]
    fn set_offer(&mut self, row: Row<'_, 5>) {
        let [.., serial, made_at] = row.header;
        let offer =
            Offer { account: row.id(1), agent: row.id(2), serial: serial as u64, made_at, lots: self.lots(row) };
        if self.offers.slot(row.id(0)).replace(offer).is_none() {
            self.count_sibling(serial as u64, row.id(2), 1);
        }
    }

    fn set_task(&mut self, row: Row<'_, 7>) {
        let [.., serial, launched_at, priority, estimate] = row.header;
        let task = Task {
            account: row.id(1),
            agent: row.id(2),
            serial: serial as u64,
            launched_at,
            priority: priority as i32,
            estimate: known(estimate),
            lots: self.lots(row),
        };
        if self.tasks.slot(row.id(0)).replace(task).is_none() {
            self.count_sibling(serial as u64, row.id(2), 1);
        }
    }

    #[inline]
    pub(crate) fn count_sibling(&mut self, serial: u64, agent: AgentId, more: i32) {
        if !self.tracks_siblings || serial == 0 {
            return;
        }
        let agents = self.siblings.entry(serial).or_default();
        let count = agents.entry(agent).or_default();
        *count = count.saturating_add_signed(more);
        if *count == 0 {
            agents.remove(&agent);
        }
        if agents.is_empty() {
            self.siblings.remove(&serial);
        }
    }

    #[inline]
    fn remove(&mut self, subject: Subject, id: u32, changes: &mut Changes) {
        self.properties.values_mut().for_each(|values| _ = values.remove(&(subject as u8, id)));
        match subject {
            Subject::Filter => self.remove_filter(id.into(), changes),
            Subject::Offer => {
                if let Some(offer) = self.offers.remove(id.into()) {
                    self.count_sibling(offer.serial, offer.agent, -1);
                }
            }
            Subject::Task => {
                if let Some(task) = self.tasks.remove(id.into()) {
                    self.count_sibling(task.serial, task.agent, -1);
                }
            }
            Subject::Request => changes.requests.extend(self.requests.remove(id.into()).map(|_| RequestId(id))),
            Subject::Shape => drop(self.shapes.remove(id.into())),
            Subject::Selector => drop(self.selectors.remove(id.into())),
            Subject::Account => self.remove_account(id.into(), changes),
            Subject::Agent => self.remove_agent(id.into(), changes),
            Subject::Pool => {
                let owner = self.pools.remove(id.into()).and_then(|pool| pool.reserved_for);
                owner.into_iter().for_each(|role| self.roles[role].reserved_pools -= 1);
                self.unreserved_pools.retain(|entry| entry.0.0 != id);
                changes.pools = true;
            }
            Subject::Role => self.remove_role(id.into(), changes),
        }
    }

    fn remove_account(&mut self, id: AccountId, changes: &mut Changes) {
        let Some(account) = self.accounts.get(id) else { return };
        self.grants -= account.grants;
        self.add_held(id, &account.held.iter().map(|(resource, held)| (resource, -held)).collect(), changes);
        self.set_open(id, None);
        self.accounts.remove(id);
    }

    fn remove_agent(&mut self, id: AgentId, changes: &mut Changes) {
        if self.agents.get(id).is_some() {
            self.replace_free(id, Lots::default());
            self.replace_total(id, Lots::default(), changes);
            self.agents.remove(id);
            self.agent_count -= 1;
            changes.agents.insert(id);
        }
    }

    fn remove_role(&mut self, id: RoleId, changes: &mut Changes) {
        let Some(role) = self.roles.remove(id) else { return };
        changes.roles.insert(id);
        if !role.guarantee.is_empty() {
            let ancestors = std::iter::successors(role.parent, |&id| self.roles.get(id)?.parent);
            changes.loosened.extend(ancestors);
        }
    }
}
