//! The numbers behind limits and guarantees.

use std::cmp::Reverse;

use apportion_abi::{ResourceId, RoleId};

use super::words::counted;
use super::{Finding, MAX_LISTED};
use crate::ledger::{Held, RoleNode};
use crate::{Cause, View};

/// How much a role is short of its guarantee, and the role.
pub(super) type Owed<'a> = (i64, &'a RoleNode);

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

impl View<'_> {
    /// The limits on a role's path that `cause` blames, or that leave less than it `needs`. With no
    /// particular needs, those that leave nothing.
    pub(super) fn limit_findings(&self, role: RoleId, needs: Option<Needs<'_>>, cause: Option<&Cause>) -> Vec<Finding> {
        let limits =
            self.roles.path(role).flat_map(|(id, node)| node.settings.limit.iter().map(move |&limit| (id, limit)));
        let findings = limits.filter_map(|(id, (resource, limit))| {
            let need = needs.and_then(|needs| needs.of(resource));
            let room = limit - self.roles[id].books.tally(resource).consumed();
            let is_tight = if needs.is_some() { need.is_some_and(|(all, _)| all > room.max(0)) } else { room <= 0 };
            let is_blamed = cause == Some(&self.limit_cause(id, resource));
            (is_tight || is_blamed).then(|| self.limit_finding(&self.roles[id], resource, limit, needs))
        });
        findings.collect()
    }

    fn limit_finding(&self, role: &RoleNode, resource: ResourceId, limit: i64, needs: Option<Needs<'_>>) -> Finding {
        let (need, at_once) = needs.and_then(|needs| needs.of(resource)).unzip();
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
        let next = at_once.filter(|_| at_once < need).map(|it| format!(", and its next task {}", amount(it)));
        text.extend(need.map(|need| format!(" What waits needs {}{}.", amount(need), next.unwrap_or_default())));
        Finding::new("limit_use", text).remedy(match at_once > Some(limit) {
            true => "Raise the limit, or ask for less at a time.",
            false => "Wait for the role to give something back, or raise the limit.",
        })
    }

    /// Whether a limit on the role's path is less than what must start at one time, so that no wait would help.
    pub(super) fn is_beyond_limit(&self, role: RoleId, needs: Needs<'_>) -> bool {
        let mut limits = self.roles.path(role).flat_map(|(_, node)| &node.settings.limit);
        limits.any(|&(resource, limit)| needs.of(resource).is_some_and(|(_, at_once)| at_once > limit))
    }

    /// Whose guarantees are meant, if `cause` blames headroom.
    pub(super) fn headroom_findings(
        &self,
        role: RoleId,
        needs: Option<Needs<'_>>,
        cause: Option<&Cause>,
    ) -> Vec<Finding> {
        let Some(Cause::Headroom { resource } | Cause::Guarantee { resource, .. }) = cause else { return Vec::new() };
        let Some(resource) = self.catalog.find_resource(resource) else { return Vec::new() };
        let mut owed = Vec::from_iter(self.owed_to_others(role, resource));
        owed.sort_unstable_by_key(|&(short, role)| (Reverse(short), &role.name));

        let need = needs.and_then(|needs| needs.of(resource)).map_or(1, |(_, at_once)| at_once);
        let bound = self.roles.path(role).map(|(_, it)| it).find(|it| {
            let limit = it.settings.limit.iter().find(|limit| limit.0 == resource).map(|limit| limit.1);
            let room = limit.map(|limit| limit - it.books.tally(resource).consumed());
            room.is_some_and(|room| room.saturating_sub(self.owed_within(it, resource, &owed)) < need)
        });
        // Under a limit, guarantees elsewhere are not what is in the way.
        owed.retain(|it| bound.is_none_or(|bound| it.1.name.is_within(&bound.name)));
        let listed = owed.iter().take(MAX_LISTED);
        let mut findings: Vec<_> = listed.map(|it| self.kept_for(it.1, resource, bound)).collect();
        if let more @ 1.. = owed.len().saturating_sub(MAX_LISTED) {
            let text = format!("Smaller amounts are owed to {}.", counted(more, "more role"));
            findings.push(Finding::new("more", text));
        }
        findings
    }

    /// The roles off the path to `role` that are short of a guarantee.
    pub(super) fn owed_to_others(&self, role: RoleId, resource: ResourceId) -> impl Iterator<Item = Owed<'_>> {
        let others = self.roles.nodes.iter().filter(move |&(id, _)| self.roles.path(role).all(|(own, _)| own != id));
        others.filter_map(move |(_, it)| Some((shortfall(it, resource)?, it)))
    }

    /// What is owed below `top`. A role's shortfall covers those of the roles within it.
    pub(super) fn owed_within(&self, top: &RoleNode, resource: ResourceId, owed: &[Owed<'_>]) -> i64 {
        let is_covered = |role: &RoleNode| {
            let above = role.parent.into_iter().flat_map(|parent| self.roles.path(parent)).map(|(_, it)| it);
            above.take_while(|it| it.name != top.name).any(|it| shortfall(it, resource).is_some())
        };
        let outermost = owed.iter().filter(|it| it.1.name.is_within(&top.name) && !is_covered(it.1));
        outermost.fold(0, |sum, it| sum.saturating_add(it.0))
    }

    /// `bound` is the role whose limit, and not the cluster, has too little room for the guarantees and the waiter.
    fn kept_for(&self, role: &RoleNode, resource: ResourceId, bound: Option<&RoleNode>) -> Finding {
        let finding = Finding::new("kept_for", self.describe_shortfall(role, resource));
        match bound {
            Some(bound) => finding.remedy(format!("Lower that guarantee, or raise the limit of role {}.", bound.name)),
            None => finding.remedy("Lower that guarantee, or add agents."),
        }
    }

    /// A role's own guarantees that it has less than.
    pub(super) fn guarantee_findings(&self, id: RoleId) -> impl Iterator<Item = Finding> {
        let role = &self.roles[id];
        let unmet = role.settings.guarantee.iter().filter(move |it| shortfall(role, it.0).is_some());
        unmet.map(move |it| Finding::new("below_guarantee", self.describe_shortfall(role, it.0)))
    }

    fn describe_shortfall(&self, role: &RoleNode, resource: ResourceId) -> String {
        let (has, short) = (role.books.tally(resource).consumed(), shortfall(role, resource).unwrap_or(0));
        let [guarantee, has, short] = [has + short, has, short].map(|amount| self.amount(resource, amount));
        format!("Role {} is guaranteed {guarantee} and has {has}, so it is owed {short}.", role.name)
    }
}

fn shortfall(role: &RoleNode, resource: ResourceId) -> Option<i64> {
    let &(_, guarantee) = role.settings.guarantee.iter().find(|it| it.0 == resource)?;
    Some(guarantee - role.books.tally(resource).consumed()).filter(|&short| short > 0)
}
