//! Keeping the picture current.

use apportion_abi::wire::{self, Change, ResourceKind, Subject};
use apportion_abi::{
    AccountId, AgentId, Amounts, FilterId, MINIMUM_PROPERTY, OfferId, PlaceholderId, PoolId, RequestId, ResourceId,
    RoleId, Row, SelectorId, TaskId, headers,
};

use super::{
    Account, Changes, Cluster, Device, Fate, History, Holding, Lots, Offer, Placeholder, Pool, Request, Resource, Role,
    Shape, Task,
};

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
            Change::Selectors(rows) => rows.iter().for_each(|row| self.set_selector(row, changes)),
            Change::Accounts(accounts) => accounts.iter().for_each(|info| self.set_account(info, changes)),
            Change::Shapes(shapes) => shapes.iter().for_each(|info| self.set_shape(info)),
            Change::Requests(requests) => requests.iter().for_each(|info| self.set_request(info, changes)),
            Change::MinimumOffer(sizes) => self.minimum_offer = sizes.iter().map(|size| amounts(size)).collect(),
            Change::Free(rows) => rows.iter().for_each(|row| self.set_free(row, changes)),
            Change::Devices(rows) => rows.iter().for_each(|row| self.set_devices(row, changes)),
            Change::Taken(rows) => rows.read().for_each(|(header, row)| self.note_taken(header, row, changes)),
            Change::AccountUsage(rows) => {
                rows.read().for_each(|(header, row)| self.set_account_usage(header, row, changes))
            }
            Change::RoleUsage(rows) => rows.read().for_each(|(header, row)| self.set_role_usage(header, row, changes)),
            Change::Waiting(rows) => rows.read().for_each(|(header, _)| self.set_waiting(header, changes)),
            Change::Placeholders(rows) => {
                rows.read().for_each(|(header, row)| self.set_placeholder(header, row, changes))
            }
            Change::Avoided(rows) => rows.iter().for_each(|row| self.set_avoided(row, changes)),
            Change::Filters(rows) => rows.read().for_each(|(header, row)| self.set_filter(header, row, changes)),
            Change::Offers(rows) => rows.read().for_each(|(header, row)| self.set_offer(header, row, changes)),
            Change::Tasks(rows) => rows.read().for_each(|(header, row)| self.set_task(header, row)),
            Change::History(roles) => roles.iter().for_each(|past| self.set_history(past, changes)),
            Change::Properties(it) if it.name == MINIMUM_PROPERTY => self.set_own_minimums(&it.values, changes),
            Change::Properties(property) => self.set_property(property, changes),
        }
    }

    fn set_property(&mut self, property: &wire::Property, changes: &mut Changes) {
        if self.set_affinity(property) {
            return;
        }
        let values = self.properties.entry(property.name.clone()).or_default();
        for (headers::Property { id, value }, _) in property.values.read() {
            values.insert((property.subject as u8, id), value);
            changes.agents.extend((property.subject == Subject::Agent).then_some(AgentId(id)));
        }
    }

    #[inline(always)]
    fn lots<const W: usize>(&self, row: Row<'_, W>) -> Lots {
        let mut lots = Lots::default();
        row.pairs().for_each(|(pool, amount)| self.add_lot(&mut lots, pool, amount));
        lots
    }

    fn set_resource(&mut self, info: &wire::ResourceInfo) {
        let (id, revocable_of) = (ResourceId(info.id), info.revocable_of.map(ResourceId));
        *self.resources.slot(id) = Some(Resource { name: info.name.clone(), kind: info.kind, revocable_of });
        self.revocable.retain(|entry| entry.0 != id);
        match revocable_of {
            Some(base) => self.revocable.push((id, base)),
            None if info.kind == ResourceKind::Devices => self.gpus = Some(id),
            None => {}
        }
    }

    fn set_role(&mut self, info: &wire::RoleInfo, changes: &mut Changes) {
        let id = RoleId(info.id);
        let role = self.roles.slot(id).get_or_insert_with(|| Role { name: info.name.clone(), ..Role::default() });
        (role.parent, role.weight) = (info.parent.map(RoleId), info.weight);
        let (guarantee, limit): (Vec<_>, Vec<_>) = (amounts(&info.guarantee), amounts(&info.limit));
        if (&role.guarantee, &role.limit) != (&guarantee, &limit) {
            (role.guarantee, role.limit) = (guarantee, limit);
            changes.quota = true;
            changes.loosened.extend(self.path(id).map(|(id, _)| id));
        }
        changes.roles.insert(id);
    }

    fn add_pool(&mut self, info: &wire::PoolInfo, changes: &mut Changes) {
        let &wire::PoolInfo { id, resource, reserved_for, named, indivisible, needs } = info;
        let pool =
            Pool { resource: resource.into(), reserved_for: reserved_for.map(RoleId), named, indivisible, needs };
        self.remove_pool(id.into(), changes);
        *self.pools.slot(id.into()) = Some(pool);
        if let Some(role) = pool.reserved_for {
            self.reserved_pools += 1;
            self.roles[role].reserved_pools += 1;
            changes.pools |= self.roles[role].reserved_pools == 1;
        } else if pool.is_plain() {
            self.plain_pools.push((id.into(), pool.resource));
            self.plain_pools.sort_unstable();
            self.gated.extend((needs != 0).then_some((pool.resource, needs)));
            changes.pools = true;
        }
    }

    fn remove_pool(&mut self, id: PoolId, changes: &mut Changes) {
        let Some(pool) = self.pools.remove(id) else { return };
        if let Some(role) = pool.reserved_for {
            self.reserved_pools -= 1;
            self.roles[role].reserved_pools -= 1;
            changes.pools |= self.roles[role].reserved_pools == 0;
        } else if pool.is_plain() {
            self.plain_pools.retain(|entry| entry.0 != id);
            self.gated.retain(|entry| entry.0 != pool.resource);
            changes.pools = true;
        }
    }

    fn set_agent(&mut self, info: &wire::AgentInfo, changes: &mut Changes) {
        let id = AgentId(info.id);
        let is_new = self.agents.get(id).is_none();
        self.agent_count += u32::from(is_new);
        let details = &mut self.agents.slot(id).get_or_insert_default().details;
        let attributes: Vec<_> = info.attributes.iter().map(|it| (it.name.clone(), it.value.clone())).collect();
        let is_other = is_new || details.attributes != attributes || details.hostname != info.hostname;
        if is_other || info.active && !details.is_active {
            changes.grown.insert(id);
        }
        (details.attributes, details.is_active) = (attributes, info.active);
        details.hostname.clone_from(&info.hostname);
        changes.fleet |= is_other;
        changes.agents.insert(id);
    }

    fn set_total(&mut self, row: Row<'_, 1>, changes: &mut Changes) {
        self.replace_total(row.id(0), self.lots(row), changes);
    }

    fn replace_total(&mut self, id: AgentId, total: Lots, changes: &mut Changes) {
        let former = &mut self.agents[id].details.total;
        if !former.covers(&total) {
            changes.grown.insert(id);
        }
        let mut difference = total.amounts();
        difference -= &std::mem::replace(former, total).amounts();
        self.total += &difference;
        changes.capacity |= !difference.is_zero();
        changes.fleet |= difference.iter().any(|(resource, _)| self[resource].revocable_of.is_none());
        changes.agents.insert(id);
    }

    fn set_selector(&mut self, row: Row<'_, 1>, changes: &mut Changes) {
        let is_known = self.selectors.get(row.id(0)).is_some();
        let selector = self.selectors.slot(row.id(0)).get_or_insert_default();
        for (index, word) in row.pairs::<u32>() {
            let added = word as u64 & !std::mem::replace(selector.word_mut(index as usize), word as u64);
            // An agent that a selector takes in has room for work that it ruled out before.
            if is_known && added != 0 {
                let agents = (0..64).filter(|bit| added >> bit & 1 == 1).map(|bit| AgentId(index * 64 + bit));
                changes.grown.extend(agents.clone());
                changes.freed.extend(agents);
            }
        }
    }

    fn set_account(&mut self, info: &wire::AccountInfo, changes: &mut Changes) {
        let id = AccountId(info.id);
        self.accounts.slot(id).get_or_insert_with(|| Account {
            role: info.role.into(),
            framework: info.framework.clone(),
            held: Amounts::default(),
            grants: 0,
            open: None,
            capabilities: 0,
        });
        let open = info.open.map(|open| open.selector.map(SelectorId));
        let capabilities = info.open.map_or(0, |open| open.capabilities);
        let former = (self.accounts[id].open, std::mem::replace(&mut self.accounts[id].capabilities, capabilities));
        if open.is_some() && (open, capabilities) != former {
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
            may_hold_from: 0,
            serial: info.serial,
            arrived_at: info.arrived_at,
            priority: info.priority,
            estimate: known(info.estimate),
            gang: info.gang,
            avoided: Vec::new(),
            affinity: None,
            job: None,
        });
        changes.requests.insert(info.id.into());
    }

    fn set_waiting(&mut self, header: headers::Waiting, changes: &mut Changes) {
        let (request, restated) = (&mut self.requests[header.request], (header.waiting, header.may_hold_from));
        if (request.waiting, request.may_hold_from) != restated {
            (request.waiting, request.may_hold_from) = restated;
            changes.requests.insert(header.request);
        }
    }

    fn set_placeholder(&mut self, header: headers::Placeholder, row: Row<'_, 0>, changes: &mut Changes) {
        let headers::Placeholder { placeholder: id, request, agent, is_full, preempts } = header;
        let placeholder = Placeholder { request, agent, is_full, preempts, lots: self.lots(row) };
        self.remove_placeholder(id, changes);
        *self.placeholders.slot(id) = Some(placeholder);
        self.placeholders_by_request.insert((request, id));
        changes.requests.insert(request);
    }

    fn remove_placeholder(&mut self, id: PlaceholderId, changes: &mut Changes) {
        if let Some(Placeholder { request, .. }) = self.placeholders.remove(id) {
            self.placeholders_by_request.remove(&(request, id));
            changes.requests.insert(request);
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
        agent.free.count_unreserved(&mut self.unreserved_free, -1);
        free.count_unreserved(&mut self.unreserved_free, 1);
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
            self.recount_untouched_gpus(id);
            changes.agents.insert(id);
            changes.freed.insert(id);
        }
    }

    fn note_taken(&mut self, header: headers::Grant, row: Row<'_, 0>, changes: &mut Changes) {
        // These come from the allocator unchecked, and a bad one must not bring the placer down.
        let id = header.agent;
        let Some(agent) = self.agents.get(id) else { return };
        let mut lots = Lots::default();
        for (pool, free) in self.by_pool(&agent.free) {
            let taken = row.pairs::<PoolId>().find(|entry| entry.0 == pool).map_or(0, |entry| entry.1);
            self.add_lot(&mut lots, pool, taken.clamp(0, free));
        }
        self.take_offer(id, &lots);
        changes.agents.insert(id);
    }

    fn set_account_usage(&mut self, header: headers::AccountUsage, row: Row<'_, 0>, changes: &mut Changes) {
        let id = header.account;
        let account = &mut self.accounts[id];
        let (grants, mut difference): (_, Amounts) = (header.grants, row.pairs().collect());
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

    fn set_role_usage(&mut self, header: headers::RoleUsage, row: Row<'_, 0>, changes: &mut Changes) {
        let id = header.role;
        let role = &mut self.roles[id];
        let grants = (header.grants, header.own_grants);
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

    fn set_history(&mut self, past: &wire::PastUsage, changes: &mut Changes) {
        self.roles[past.role.into()].history = History { as_of: past.as_of, averages: past.averages.clone() };
        changes.roles.insert(past.role.into());
    }

    fn set_filter(&mut self, header: headers::Filter, row: Row<'_, 0>, changes: &mut Changes) {
        let headers::Filter { filter: id, account, agent } = header;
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
    fn set_offer(&mut self, header: headers::Offer, row: Row<'_, 0>, changes: &mut Changes) {
        let headers::Offer { offer: id, account, agent, serial, made_at } = header;
        let offer = Offer { account, agent, serial, made_at, lots: self.lots(row) };
        self.remove_offer(id);
        *self.offers.slot(id) = Some(offer);
        self.count_sibling(serial, agent, 1);
        if self.tracks_holdings {
            self.index_holding(Holding::Offer(id), 1);
        }
        changes.offered_since = Some(changes.offered_since.map_or(made_at, |since| since.min(made_at)));
    }

    #[inline]
    fn remove_offer(&mut self, id: OfferId) {
        if self.tracks_holdings && self.offers.get(id).is_some() {
            self.index_holding(Holding::Offer(id), -1);
        }
        if let Some(offer) = self.offers.remove(id) {
            self.count_sibling(offer.serial, offer.agent, -1);
        }
    }

    fn set_task(&mut self, header: headers::Task, row: Row<'_, 0>) {
        let headers::Task { task: id, account, agent, serial, launched_at, priority, estimate, fate, devices } = header;
        let task = Task {
            account,
            agent,
            serial,
            launched_at,
            priority,
            estimate: known(estimate),
            fate: match fate {
                0 => Fate::Running,
                1 => Fate::Marked,
                _ => Fate::Dying,
            },
            devices,
            lots: self.lots(row),
            job: None,
        };
        let is_new = self.tasks.get(id).is_none();
        self.remove_task(id);
        if is_new && serial == 0 {
            self.agents[agent].refusals.start_turns_again();
        }
        self.task_count += 1;
        self.tasks_by_end.iter_mut().for_each(|tasks| _ = tasks.insert((task.end_order(), id)));
        if task.fate != Fate::Running {
            self.doomed.insert(id);
        }
        *self.tasks.slot(id) = Some(task);
        self.count_sibling(serial, agent, 1);
        if self.tracks_holdings {
            self.index_holding(Holding::Task(id), 1);
        }
    }

    #[inline]
    fn remove_task(&mut self, id: TaskId) {
        if self.tracks_holdings && self.tasks.get(id).is_some() {
            self.index_holding(Holding::Task(id), -1);
        }
        if let Some(task) = self.tasks.remove(id) {
            self.count_sibling(task.serial, task.agent, -1);
            self.doomed.remove(&id);
            self.task_count -= 1;
            self.tasks_by_end.iter_mut().for_each(|tasks| _ = tasks.remove(&(task.end_order(), id)));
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
            Subject::Offer => self.remove_offer(id.into()),
            Subject::Task => self.remove_task(id.into()),
            Subject::Request => changes.requests.extend(self.requests.remove(id.into()).map(|_| RequestId(id))),
            Subject::Shape => drop(self.shapes.remove(id.into())),
            Subject::Selector => drop(self.selectors.remove(id.into())),
            Subject::Account => self.remove_account(id.into(), changes),
            Subject::Agent => self.remove_agent(id.into(), changes),
            Subject::Placeholder => self.remove_placeholder(id.into(), changes),
            Subject::Pool => self.remove_pool(id.into(), changes),
            Subject::Role => self.remove_role(id.into(), changes),
        }
    }

    fn remove_account(&mut self, id: AccountId, changes: &mut Changes) {
        let Some(account) = self.accounts.get(id) else { return };
        self.grants -= account.grants;
        self.add_held(id, &account.held.iter().map(|(resource, held)| (resource, -held)).collect(), changes);
        self.set_open(id, None);
        self.accounts.remove(id);
        self.own_minimums.remove(&id);
    }

    fn remove_agent(&mut self, id: AgentId, changes: &mut Changes) {
        if self.agents.get(id).is_some() {
            self.replace_free(id, Lots::default());
            self.replace_total(id, Lots::default(), changes);
            self.untouched_gpus -= self.agents[id].details.untouched_gpus;
            self.agents.remove(id);
            self.agent_count -= 1;
            changes.fleet = true;
            changes.agents.insert(id);
        }
    }

    fn remove_role(&mut self, id: RoleId, changes: &mut Changes) {
        let Some(role) = self.roles.remove(id) else { return };
        changes.roles.insert(id);
        changes.quota |= !role.guarantee.is_empty() || !role.limit.is_empty();
        if !role.guarantee.is_empty() {
            let ancestors = std::iter::successors(role.parent, |&id| self.roles.get(id)?.parent);
            changes.loosened.extend(ancestors);
        }
    }
}
