//! The numbers behind limits and guarantees.

use std::cmp::Reverse;

use apportion_abi::{ResourceId, RoleId};

use super::words::counted;
use super::{Finding, MAX_LISTED};
use crate::ledger::{Held, RoleNode};
use crate::{Cause, Cluster};

/// What a request has yet to get.
#[derive(Clone, Copy)]
pub(super) struct Needs<'a> {
    pub(super) size: &'a [(ResourceId, i64)],
    pub(super) tasks: u32,
    pub(super) is_gang: bool,
}

impl Needs<'_> {
    /// What all the tasks need of a resource, and what they need at one time.
    fn of(self, resource: ResourceId) -> Option<(i64, i64)> {
        let &(_, each) = self.size.iter().find(|it| it.0 == resource)?;
        let all = each.saturating_mul(self.tasks.into());
        Some((all, if self.is_gang { all } else { each }))
    }
}

impl Cluster {
    /// The limits on a role's path that `cause` blames, or that leave less than it `needs`. With no
    /// particular needs, those that leave nothing.
    pub(super) fn limit_findings(&self, role: RoleId, needs: Option<Needs<'_>>, cause: Option<&Cause>) -> Vec<Finding> {
        let limits = self.roles.path(role).flat_map(|(id, node)| node.limit.iter().map(move |&limit| (id, limit)));
        let findings = limits.filter_map(|(id, (resource, limit))| {
            let need = needs.and_then(|needs| needs.of(resource));
            let room = limit - self.roles[id].books.tally(resource).consumed();
            let is_tight = if needs.is_some() { need.is_some_and(|(all, _)| all > room.max(0)) } else { room <= 0 };
            let is_blamed = cause == Some(&self.limit_cause(id, resource));
            (is_tight || is_blamed).then(|| self.limit_finding(&self.roles[id], resource, limit, need))
        });
        findings.collect()
    }

    fn limit_finding(&self, role: &RoleNode, resource: ResourceId, limit: i64, need: Option<(i64, i64)>) -> Finding {
        let (need, at_once) = need.unzip();
        let (tally, amount) = (role.books.tally(resource), |amount| self.amount(resource, amount));
        let parts = [
            (tally.unreserved[Held::Used as usize], "used"),
            (tally.unreserved[Held::Offered as usize], "offered"),
            (tally.unreserved[Held::Aside as usize], "held"),
            (tally.reserved, "reserved"),
        ];
        let parts = parts.into_iter().filter(|it| it.0 > 0).map(|(part, how)| format!("{} {how}", amount(part)));
        let parts = Some(Vec::from_iter(parts).join(" and ")).filter(|it| !it.is_empty());
        let mut text = format!(
            "Role {} is limited to {} and has {}, which leaves {}.",
            role.name,
            amount(limit),
            parts.as_deref().unwrap_or("none"),
            amount(limit - tally.consumed())
        );
        text.extend(need.map(|need| format!(" What waits needs {}.", amount(need))));
        let finding = Finding::new("limit_use", text).remedy(match at_once > Some(limit) {
            true => "Raise the limit, or ask for less at a time.",
            false => "Wait for the role to give something back, or raise the limit.",
        });
        let enough = need.map(|need| tally.consumed().saturating_add(need)).filter(|&enough| enough > limit);
        let Some(enough) = enough else { return finding };
        finding.command(&[
            "quota",
            "set",
            role.name.as_str(),
            "--limit",
            &self.with_amount(&role.limit, resource, enough),
        ])
    }

    /// Whose guarantees are meant, if `cause` blames headroom.
    pub(super) fn headroom_findings(&self, role: RoleId, cause: Option<&Cause>) -> Vec<Finding> {
        let Some(Cause::Headroom { resource } | Cause::Guarantee { resource, .. }) = cause else { return Vec::new() };
        let Some(resource) = self.catalog.find_resource(resource) else { return Vec::new() };
        let others = self.roles.nodes.iter().filter(|&(id, _)| self.roles.path(role).all(|(own, _)| own != id));
        let mut owed: Vec<_> = others.filter_map(|(_, it)| Some((shortfall(it, resource)?, it))).collect();
        owed.sort_unstable_by_key(|&(short, role)| (Reverse(short), &role.name));

        let mut findings: Vec<_> = owed.iter().take(MAX_LISTED).map(|it| self.kept_for(it.1, resource)).collect();
        if let more @ 1.. = owed.len().saturating_sub(MAX_LISTED) {
            let text = format!("Smaller amounts are owed to {}.", counted(more, "more role"));
            findings.push(Finding::new("more", text));
        }
        findings
    }

    fn kept_for(&self, role: &RoleNode, resource: ResourceId) -> Finding {
        let finding = Finding::new("kept_for", self.describe_shortfall(role, resource));
        let finding = finding.remedy("Lower that guarantee, or add agents.");
        // A guarantee cannot go below those within it.
        let is_below = |other: &RoleNode| other.name != role.name && other.name.is_within(&role.name);
        if self.roles.nodes.values().any(|other| shortfall(other, resource).is_some() && is_below(other)) {
            return finding;
        }
        let lowered = self.with_amount(&role.guarantee, resource, role.books.tally(resource).consumed());
        finding.command(&["quota", "set", role.name.as_str(), "--guarantee", &lowered])
    }

    /// A role's own guarantees that it has less than.
    pub(super) fn guarantee_findings(&self, id: RoleId) -> impl Iterator<Item = Finding> {
        let role = &self.roles[id];
        let unmet = role.guarantee.iter().filter(move |it| shortfall(role, it.0).is_some());
        unmet.map(move |it| Finding::new("below_guarantee", self.describe_shortfall(role, it.0)))
    }

    fn describe_shortfall(&self, role: &RoleNode, resource: ResourceId) -> String {
        let (has, short) = (role.books.tally(resource).consumed(), shortfall(role, resource).unwrap_or(0));
        let [guarantee, has, short] = [has + short, has, short].map(|amount| self.amount(resource, amount));
        format!("Role {} is guaranteed {guarantee} and has {has}, so it is owed {short}.", role.name)
    }

    /// `quota set` replaces a limit or a guarantee whole, so a command has to repeat the other amounts.
    fn with_amount(&self, amounts: &[(ResourceId, i64)], resource: ResourceId, amount: i64) -> String {
        let changed = amounts.iter().map(|&(id, former)| (id, if id == resource { amount } else { former }));
        self.catalog.quantities_of(changed).to_string()
    }
}

fn shortfall(role: &RoleNode, resource: ResourceId) -> Option<i64> {
    let &(_, guarantee) = role.guarantee.iter().find(|it| it.0 == resource)?;
    Some(guarantee - role.books.tally(resource).consumed()).filter(|&short| short > 0)
}
