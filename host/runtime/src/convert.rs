//! Between the core's types and this version of the WIT's. The flat tables move without a copy.

use apportion_abi::moves::Relocation;
use apportion_abi::{Topics, facts, reclaiming, wire};
use apportion_types::printable;

use crate::bindings::{self, types};

const MAX_CAUSE_CHARS: usize = 300;

/// Rebuilds each record of a list. A field is moved as it is, unless an expression follows it.
macro_rules! records {
    ($list:expr, $record:ident { $($field:ident $(: $value:expr)?),+ }) => {
        $list.into_iter().map(|wire::$record { $($field),+ }| types::$record { $($field $(: $value)?),+ }).collect()
    };
}

pub(crate) fn rows(rows: wire::Rows) -> types::Rows {
    types::Rows { width: rows.width, cells: rows.cells }
}

fn amounts(amounts: Vec<wire::Amount>) -> Vec<types::Amount> {
    records!(amounts, Amount { resource, amount })
}

fn attributes(attributes: Vec<wire::Attribute>) -> Vec<types::Attribute> {
    records!(attributes, Attribute { name, value })
}

fn averages(averages: Vec<wire::Average>) -> Vec<types::Average> {
    records!(averages, Average { resource, half_life, amount, in_use })
}

pub(crate) fn news(facts::News { jobs, users, endings }: facts::News) -> bindings::facts::News {
    // `records!` converts from the module that is called `wire` to the one that is called `types`.
    use apportion_abi::facts as wire;
    use bindings::facts as types;
    let convert_outcome = |outcome| match outcome {
        wire::Outcome::Finished => types::Outcome::Finished,
        wire::Outcome::Failed => types::Outcome::Failed,
        wire::Outcome::TimedOut => types::Outcome::TimedOut,
        wire::Outcome::Interrupted => types::Outcome::Interrupted,
    };
    types::News {
        jobs: records!(
            jobs,
            Job { id, user, name, labels: attributes(labels), time_limit, count, gang, may_requeue, requests, tasks }
        ),
        users: records!(users, UserUsage { user, as_of, averages: self::averages(averages) }),
        endings: records!(
            endings,
            Ending { user, name, role, estimate, run_time, ended_at, outcome: convert_outcome(outcome) }
        ),
    }
}

pub(crate) fn change(change: wire::Change) -> types::Change {
    use types::Change as To;
    use wire::Change as From;
    match change {
        From::Removed(removal) => To::Removed(types::Removal { subject: subject(removal.subject), ids: removal.ids }),
        From::Resources(list) => {
            To::Resources(records!(list, ResourceInfo { id, name, kind: resource_kind(kind), revocable_of }))
        }
        From::Roles(list) => To::Roles(records!(
            list,
            RoleInfo { id, name, parent, weight, guarantee: amounts(guarantee), limit: amounts(limit) }
        )),
        From::Pools(list) => {
            To::Pools(records!(list, PoolInfo { id, resource, reserved_for, named, indivisible, needs }))
        }
        From::Agents(list) => {
            To::Agents(records!(list, AgentInfo { id, hostname, attributes: self::attributes(attributes), active }))
        }
        From::Accounts(list) => {
            To::Accounts(records!(list, AccountInfo { id, role, framework, open: open.map(open_demand) }))
        }
        From::Shapes(list) => To::Shapes(records!(list, ShapeInfo { id, size: amounts(size), selector })),
        From::Requests(list) => To::Requests(records!(
            list,
            RequestInfo { id, account, shape, serial, arrived_at, priority, estimate, gang }
        )),
        From::History(list) => {
            To::History(records!(list, PastUsage { role, as_of, averages: self::averages(averages) }))
        }
        From::MinimumOffer(sizes) => To::MinimumOffer(sizes.into_iter().map(amounts).collect()),
        From::Totals(table) => To::Totals(rows(table)),
        From::Selectors(table) => To::Selectors(rows(table)),
        From::Free(table) => To::Free(rows(table)),
        From::Devices(table) => To::Devices(rows(table)),
        From::Taken(table) => To::Taken(rows(table)),
        From::AccountUsage(table) => To::AccountUsage(rows(table)),
        From::RoleUsage(table) => To::RoleUsage(rows(table)),
        From::Waiting(table) => To::Waiting(rows(table)),
        From::Placeholders(table) => To::Placeholders(rows(table)),
        From::Avoided(table) => To::Avoided(rows(table)),
        From::Filters(table) => To::Filters(rows(table)),
        From::Offers(table) => To::Offers(rows(table)),
        From::Tasks(table) => To::Tasks(rows(table)),
        From::Properties(wire::Property { subject: about, name, values }) => {
            To::Properties(types::Property { subject: subject(about), name, values: rows(values) })
        }
    }
}

fn open_demand(wire::OpenDemand { selector, capabilities }: wire::OpenDemand) -> types::OpenDemand {
    types::OpenDemand { selector, capabilities }
}

fn resource_kind(kind: wire::ResourceKind) -> types::ResourceKind {
    match kind {
        wire::ResourceKind::Scalar => types::ResourceKind::Scalar,
        wire::ResourceKind::Devices => types::ResourceKind::Devices,
        wire::ResourceKind::Items => types::ResourceKind::Items,
    }
}

fn subject(subject: wire::Subject) -> types::Subject {
    match subject {
        wire::Subject::Pool => types::Subject::Pool,
        wire::Subject::Role => types::Subject::Role,
        wire::Subject::Agent => types::Subject::Agent,
        wire::Subject::Account => types::Subject::Account,
        wire::Subject::Selector => types::Subject::Selector,
        wire::Subject::Shape => types::Subject::Shape,
        wire::Subject::Request => types::Subject::Request,
        wire::Subject::Filter => types::Subject::Filter,
        wire::Subject::Offer => types::Subject::Offer,
        wire::Subject::Task => types::Subject::Task,
        wire::Subject::Placeholder => types::Subject::Placeholder,
    }
}

pub(crate) fn topics(topics: types::Topics) -> Topics {
    Topics::from_bits_truncate((topics.as_array()[0] as u8).into())
}

pub(crate) fn reason(reason: types::Reason) -> wire::Reason {
    let about = match reason.about {
        types::Waiter::Request(id) => wire::Waiter::Request(id),
        types::Waiter::Line(line) => wire::Waiter::Line(line),
        types::Waiter::Shape(id) => wire::Waiter::Shape(id),
        types::Waiter::Account(id) => wire::Waiter::Account(id),
        types::Waiter::Everyone => wire::Waiter::Everyone,
    };
    wire::Reason { about, cause: cause(reason.cause) }
}

pub(crate) fn action(action: bindings::reclaiming::Action) -> reclaiming::Action {
    use bindings::reclaiming as from;
    use reclaiming::{Action, Preemption, Rescind};
    match action {
        from::Action::Rescind(from::Rescind { offer, cause: why, refuse_for }) => {
            Action::Rescind(Rescind { offer, cause: cause(why), refuse_for })
        }
        from::Action::Preempt(from::Preemption { request, agent, victims, kill_at, cause: why }) => {
            Action::Preempt(Preemption { request, agent, victims, kill_at, cause: cause(why) })
        }
        from::Action::Release(request) => Action::Release(request),
    }
}

pub(crate) fn relocation(
    bindings::moves::Relocation { task, to, kill_at, cause: why }: bindings::moves::Relocation,
) -> Relocation {
    Relocation { task, to, kill_at, cause: cause(why) }
}

fn cause(cause: types::Cause) -> wire::Cause {
    match cause {
        types::Cause::Limit(types::RoleResource { role, resource }) => {
            wire::Cause::Limit(wire::RoleResource { role, resource })
        }
        types::Cause::Headroom(resource) => wire::Cause::Headroom(resource),
        types::Cause::Guarantee(types::RoleResource { role, resource }) => {
            wire::Cause::Guarantee(wire::RoleResource { role, resource })
        }
        types::Cause::Idle(time) => wire::Cause::Idle(time),
        types::Cause::NoRoom => wire::Cause::NoRoom,
        types::Cause::Filtered => wire::Cause::Filtered,
        types::Cause::TooSmall => wire::Cause::TooSmall,
        types::Cause::Behind(request) => wire::Cause::Behind(request),
        types::Cause::Other(text) => wire::Cause::Other(printable(&text, MAX_CAUSE_CHARS)),
    }
}
