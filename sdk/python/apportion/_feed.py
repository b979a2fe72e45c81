"""Keeping the picture current from the host's changes, which are in the generated bindings' types."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

from . import _headers
from ._cluster import (
    Account,
    Agent,
    Amounts,
    Average,
    Cluster,
    Device,
    Ending,
    Fate,
    Job,
    Load,
    Lots,
    Offer,
    Placeholder,
    Pool,
    Request,
    Resource,
    Role,
    Task,
)
from ._fit import restate_held, take_offer

Pairs = list[tuple[int, int]]
H = TypeVar("H", bound=NamedTuple)

_LOAD = [("agent", "load.cpu"), ("agent", "load.memory")]


def _rows(table: Any) -> Iterator[tuple[list[int], Pairs]]:
    """Each row's header, which may be longer than this SDK knows, and its pairs."""
    cells, width, at = table.cells, table.width, 0
    while at < len(cells):
        start = at + width + 1
        end = start + 2 * cells[start - 1]
        yield cells[at : at + width], list(zip(cells[start:end:2], cells[start + 1 : end : 2], strict=True))
        at = end


def _read(table: Any, header: type[H]) -> Iterator[tuple[H, Pairs]]:
    return ((header._make(cells[: len(header._fields)]), pairs) for cells, pairs in _rows(table))


def _sort(table: dict[int, Any]) -> None:
    """Ids are used again, and an order that depended on when would differ after a restart."""
    entries = sorted(table.items())
    table.clear()
    table.update(entries)


class Feed:
    """Has a method for each case of the WIT's `change`."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.resource_names: dict[int, str] = {}
        self._selections: dict[int, set[int]] = {}
        self._shapes: dict[int, tuple[Amounts, set[int] | None]] = {}
        self._filters: dict[int, tuple[Account, Agent]] = {}
        self._unsorted: dict[int, dict[int, Any]] = {}

    def apply(self, changes: list[Any]) -> None:
        for change in changes:
            getattr(self, "on_" + type(change).__name__.removeprefix("Change_").lower())(change.value)
        while self._unsorted:
            _sort(self._unsorted.popitem()[1])

    def _put(self, table: dict[int, Any], key: int, thing: object) -> None:
        if key not in table and table and key < next(reversed(table)):
            self._unsorted[id(table)] = table
        table[key] = thing

    def _amounts(self, entries: list[Any]) -> Amounts:
        return Amounts({self.resource_names[it.resource]: it.amount for it in entries})

    def _sums(self, pairs: Pairs) -> Amounts:
        return Amounts({self.resource_names[resource]: amount for resource, amount in pairs})

    def _lots(self, pairs: Pairs) -> Lots:
        return Lots({self.cluster.pools[pool]: amount for pool, amount in pairs if amount > 0})

    def _selection(self, selector: int | None) -> set[int] | None:
        return None if selector is None else self._selections.setdefault(selector, set())

    def on_removed(self, removal: Any) -> None:
        subject = removal.subject.name.lower()
        own: dict[str, dict[int, Any]] = {"selector": self._selections, "shape": self._shapes, "filter": self._filters}
        table = own[subject] if subject in own else getattr(self.cluster, subject + "s")
        properties = [values for (about, _), values in self.cluster.properties.items() if about == subject]
        self.cluster._changed_agents.update(removal.ids if subject == "agent" else ())
        for key in removal.ids:
            if subject == "filter":
                self._remove_filter(key)
            elif isinstance(gone := table.pop(key, None), Account):
                restate_held(gone, Amounts())
            for values in properties:
                values.pop(key, None)

    def on_resources(self, infos: list[Any]) -> None:
        self.resource_names.update({it.id: it.name for it in infos})
        for it in infos:
            base = self.resource_names.get(it.revocable_of)
            self.cluster.resources[it.name] = Resource(it.id, it.name, it.kind.name.lower(), base)

    def on_roles(self, infos: list[Any]) -> None:
        for it in infos:
            role = self.cluster.roles.get(it.id) or Role(it.id, it.name)
            role.parent, role.weight = self.cluster.roles.get(it.parent), it.weight
            role.guarantee, role.limit = self._amounts(it.guarantee), dict(self._amounts(it.limit))
            self._put(self.cluster.roles, it.id, role)

    def on_pools(self, infos: list[Any]) -> None:
        for it in infos:
            resource, owner = self.resource_names[it.resource], self.cluster.roles.get(it.reserved_for)
            pool = self.cluster.pools.get(it.id) or Pool(it.id, resource)
            pool.resource, pool.reserved_for = resource, owner
            pool.named, pool.indivisible, pool._needs = it.named, it.indivisible, it.needs
            self._put(self.cluster.pools, it.id, pool)

    def on_agents(self, infos: list[Any]) -> None:
        for it in infos:
            agent = self.cluster.agents.get(it.id) or Agent(it.id, it.hostname)
            agent.hostname, agent.active = it.hostname, it.active
            agent.attributes = {attribute.name: attribute.value for attribute in reversed(it.attributes)}
            self._put(self.cluster.agents, it.id, agent)
            self.cluster._changed_agents.add(it.id)

    def on_totals(self, table: Any) -> None:
        for header, pairs in _rows(table):
            self.cluster.agents[header[0]].total = self._lots(pairs)

    def on_selectors(self, table: Any) -> None:
        for header, pairs in _rows(table):
            selection = self._selections.setdefault(header[0], set())
            for word, bits in pairs:
                selection.difference_update(range(64 * word, 64 * word + 64))
                selection.update(64 * word + bit for bit in range(64) if bits >> bit & 1)

    def on_accounts(self, infos: list[Any]) -> None:
        for it in infos:
            account = self.cluster.accounts.get(it.id) or Account(it.id, self.cluster.roles[it.role], it.framework)
            account.is_open = it.open is not None
            if account.is_open:
                account._selection, account._capabilities = self._selection(it.open.selector), it.open.capabilities
            self._put(self.cluster.accounts, it.id, account)

    def on_shapes(self, infos: list[Any]) -> None:
        self._shapes.update({it.id: (self._amounts(it.size), self._selection(it.selector)) for it in infos})

    def on_requests(self, infos: list[Any]) -> None:
        for it in infos:
            account, (size, selection) = self.cluster.accounts[it.account], self._shapes[it.shape]
            request = Request(it.id, account, size, it.serial, it.arrived_at, it.priority, it.estimate or None, it.gang)
            request._selection = selection
            self._put(self.cluster.requests, it.id, request)

    def on_minimumoffer(self, sizes: list[list[Any]]) -> None:
        self.cluster.minimum_offer = [self._amounts(size) for size in sizes]

    def on_free(self, table: Any) -> None:
        for header, pairs in _rows(table):
            self.cluster.agents[header[0]].free = self._lots(pairs)
            self.cluster._changed_agents.add(header[0])

    def on_devices(self, table: Any) -> None:
        for header, pairs in _rows(table):
            self.cluster.agents[header[0]].devices = [Device(self.cluster.pools[pool], free) for pool, free in pairs]

    def on_taken(self, table: Any) -> None:
        # These come from the allocator unchecked, and a bad one must not bring the placer down.
        for it, pairs in _read(table, _headers.Grant):
            if agent := self.cluster.agents.get(it.agent):
                asked = dict(pairs)
                lots = {
                    pool: min(free, asked[pool.id]) for pool, free in agent.free.items() if asked.get(pool.id, 0) > 0
                }
                take_offer(agent, Lots(lots))
                self.cluster._changed_agents.add(agent.id)

    def on_accountusage(self, table: Any) -> None:
        for it, pairs in _read(table, _headers.AccountUsage):
            account = self.cluster.accounts[it.account]
            account.grants = it.grants
            restate_held(account, self._sums(pairs))

    def on_roleusage(self, table: Any) -> None:
        for it, pairs in _read(table, _headers.RoleUsage):
            role = self.cluster.roles[it.role]
            role.grants, role.consumed = it.grants, self._sums(pairs)

    def on_waiting(self, table: Any) -> None:
        for it, _ in _read(table, _headers.Waiting):
            request = self.cluster.requests[it.request]
            request.waiting, request.may_hold_from = it.waiting, it.may_hold_from

    def on_placeholders(self, table: Any) -> None:
        for it, pairs in _read(table, _headers.Placeholder):
            owner, on, lots = self.cluster.requests[it.request], self.cluster.agents[it.agent], self._lots(pairs)
            placeholder = Placeholder(it.placeholder, owner, on, bool(it.is_full), bool(it.preempts), lots)
            self._put(self.cluster.placeholders, it.placeholder, placeholder)

    def on_avoided(self, table: Any) -> None:
        for header, pairs in _rows(table):
            self.cluster.requests[header[0]]._avoided = {agent for agent, _ in pairs}

    def on_filters(self, table: Any) -> None:
        for it, pairs in _read(table, _headers.Filter):
            self._remove_filter(it.filter)
            account, agent = self._filters[it.filter] = self.cluster.accounts[it.account], self.cluster.agents[it.agent]
            account._declined.setdefault(agent, {})[it.filter] = self._lots(pairs)

    def _remove_filter(self, key: int) -> None:
        if key in self._filters:
            account, agent = self._filters.pop(key)
            del account._declined[agent][key]
            if not account._declined[agent]:
                del account._declined[agent]

    def on_offers(self, table: Any) -> None:
        for it, pairs in _read(table, _headers.Offer):
            owner, on, lots = self.cluster.accounts[it.account], self.cluster.agents[it.agent], self._lots(pairs)
            self._put(self.cluster.offers, it.offer, Offer(it.offer, owner, on, it.serial, it.made_at, lots))

    def on_tasks(self, table: Any) -> None:
        for it, pairs in _read(table, _headers.Task):
            owner, on, lots = self.cluster.accounts[it.account], self.cluster.agents[it.agent], self._lots(pairs)
            estimate, fate, devices = it.estimate or None, Fate(min(it.fate, 2)), it.devices % 2**64
            task = Task(it.task, owner, on, it.serial, it.launched_at, it.priority, estimate, fate, devices, lots)
            self._put(self.cluster.tasks, it.task, task)

    def _averages(self, past: Any) -> list[Average]:
        names = self.resource_names
        return [Average(names[it.resource], it.half_life, past.as_of, it.amount, it.in_use) for it in past.averages]

    def on_history(self, pasts: list[Any]) -> None:
        for past in pasts:
            self.cluster.roles[past.role].history = self._averages(past)

    def on_properties(self, it: Any) -> None:
        if it.name == "minimum-offer":
            told: dict[int, list[Amounts]] = {}
            for header, pairs in _read(it.values, _headers.Property):
                self.cluster.accounts[header.id].minimum_offer = sizes = told.setdefault(header.id, [])
                sizes.append(self._sums(pairs))
            return
        name = it.subject.name.lower(), it.name
        values = {header.id: header.value for header, _ in _read(it.values, _headers.Property)}
        self.cluster._changed_agents.update(values if name[0] == "agent" else ())
        self.cluster.properties.setdefault(name, {}).update(values)
        if name in _LOAD:
            for key in values:
                cpu, memory = (self.cluster.properties.get(figure, {}).get(key, -1) for figure in _LOAD)
                self.cluster.agents[key].load = Load(cpu / 1000, memory / 1000) if min(cpu, memory) >= 0 else None

    def learn(self, news: Any) -> None:
        """Takes in the WIT's `facts`, which follow the changes that they are about."""
        cluster = self.cluster
        for it in news.jobs:
            labels = {label.name: label.value for label in it.labels}
            job = Job(it.id, it.user, it.name, labels, it.time_limit or None, it.count or None, it.gang, it.may_requeue)
            for member in [*map(cluster.requests.get, it.requests), *map(cluster.tasks.get, it.tasks)]:
                if member:
                    member.job = job
        for past in news.users:
            cluster.users[past.user] = self._averages(past)
            if not past.averages:
                del cluster.users[past.user]
        cluster.endings.extend(
            Ending(it.user, it.name, it.role, it.estimate or None, it.run_time, it.ended_at, it.outcome.name.lower())
            for it in news.endings
        )
