//! Setting quota and weights.

use std::collections::{BTreeMap, BTreeSet};

use apportion_abi::reclaiming::Action;
use apportion_abi::{OfferId, Topics, Update};
use apportion_types::{Quantities, Quantity, Role};

use crate::ledger::{Held, Tally};
use crate::{Cause, Cluster, Error, OfferInfo, Proposal, RoleInfo};

const WEIGHTS: std::ops::RangeInclusive<f64> = 1e-6..=1e9;

/// Both parts cover the role's whole subtree.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Quota {
    /// What the subtree should be able to get.
    pub guarantee: Quantities,
    /// The most that it may consume. A resource that is not listed has no limit.
    pub limit: Quantities,
}

/// The cluster as it would be under another quota.
#[derive(Debug)]
pub struct QuotaPreview {
    pub role: RoleInfo,
    /// For a reclaimer that knows nothing yet.
    pub snapshot: Vec<Update>,
    /// The serial of the last offer in the snapshot. A later one may have taken an earlier one's id.
    last_offer: u64,
}

impl Cause {
    /// Whether an offer that a reclaimer takes back for this counts as rescinded for quota.
    pub(crate) fn is_for_quota(&self) -> bool {
        !matches!(self, Self::Idle(_))
    }
}

impl Cluster {
    pub fn quota(&self, role: &Role) -> Quota {
        self.roles.find(role).map_or_else(Quota::default, |id| Quota {
            guarantee: self.catalog.quantities_of(self.roles[id].settings.guarantee.iter().copied()),
            limit: self.catalog.quantities_of(self.roles[id].settings.limit.iter().copied()),
        })
    }

    /// Replaces a role's quota. `force` allows a limit below present use and guarantees beyond the
    /// cluster's capacity, but never quota that contradicts itself.
    pub fn set_quota(&mut self, role: &Role, quota: &Quota, force: bool) -> Result<(), Error> {
        self.replace_quota(role, quota, force)?;
        self.roles.find(role).into_iter().for_each(|role| self.release_placeholders_over_limit(role));
        Ok(())
    }

    /// Refuses what [`Cluster::set_quota`] would, and changes nothing.
    pub fn preview_quota(
        &mut self,
        role: &Role,
        quota: &Quota,
        force: bool,
        topics: Topics,
    ) -> Result<QuotaPreview, Error> {
        let former = self.quota(role);
        // The quota ends up as it was, so there is nothing to save.
        let unsaved = std::mem::take(&mut self.roles.unsaved);
        let preview = self.replace_quota(role, quota, force).and_then(|()| {
            let (info, snapshot) = (self.view().role(role), self.snapshot(topics));
            self.replace_quota(role, &former, true)?;
            Ok(QuotaPreview { role: info, snapshot, last_offer: self.serials.offer })
        });
        self.roles.unsaved = unsaved;
        preview
    }

    /// The offers that a reclaimer's answer to a preview would rescind for quota, if they are still outstanding.
    pub fn previewed_rescinds(&self, preview: &QuotaPreview, proposal: &Proposal) -> Vec<OfferInfo> {
        let rescinded = proposal.actions.iter().filter_map(|action| match action {
            Action::Rescind(rescind)
                if self.look_up(rescind.cause.clone()).is_none_or(|cause| cause.is_for_quota()) =>
            {
                Some(OfferId(rescind.offer))
            }
            _ => None,
        });
        let is_same = |&id: &OfferId| self.offers.get(id).is_some_and(|offer| offer.serial <= preview.last_offer);
        BTreeSet::from_iter(rescinded.filter(is_same)).into_iter().map(|id| self.offer_info(id)).collect()
    }

    fn replace_quota(&mut self, role: &Role, quota: &Quota, force: bool) -> Result<(), Error> {
        let former = self.quota(role);
        // What is left as it was has been allowed before, perhaps by force.
        for (name, limit) in quota.limit.iter().filter(|&(name, limit)| former.limit.get(name) != Some(limit)) {
            // Placeholders give way, and operations end by themselves.
            let tally = self.tally_of(role, name);
            let committed = tally.committed() - tally.unreserved[Held::Aside as usize];
            if committed > limit.thousandths() && !force {
                let committed = Quantity::from_thousandths(committed);
                return Err(Error::Conflict(format!(
                    "the tasks and reservations of {role} already take {name}:{committed}, more than a limit of \
                     {limit}; force it to set the limit anyway, which kills no task"
                )));
            }
        }
        let mut names: Vec<_> = quota.guarantee.iter().chain(quota.limit.iter()).map(|(name, _)| name).collect();
        names.sort_unstable();
        names.dedup();
        for name in names {
            let is_raised = quota.guarantee.get(name) > former.guarantee.get(name);
            let guaranteed = self.check_guarantees(role, quota, name)?;
            let capacity = self.catalog.find_resource(name).map_or(0, |id| self.catalog.resource(id).total);
            if guaranteed > capacity && is_raised && !force {
                let [guaranteed, capacity] = [guaranteed, capacity].map(Quantity::from_thousandths);
                return Err(Error::Conflict(format!(
                    "all guarantees together would come to {name}:{guaranteed}, and the cluster has {capacity}; \
                     force it to set the guarantee anyway"
                )));
            }
        }
        self.put_quota(role, quota)
    }

    pub(crate) fn put_quota(&mut self, role: &Role, quota: &Quota) -> Result<(), Error> {
        // Together, so that making room for the names of one cannot take those of the other.
        self.intern_amounts(
            &quota.guarantee.iter().chain(quota.limit.iter()).map(|(name, _)| (name.into(), Quantity::ZERO)).collect(),
        )?;
        let (mut guarantee, limit) = (self.intern_amounts(&quota.guarantee)?, self.intern_amounts(&quota.limit)?);
        guarantee.retain(|&(_, amount)| amount > 0);
        self.roles.configure(role, |it| (it.guarantee, it.limit) = (guarantee, limit));
        Ok(())
    }

    /// Sets a role's weight among its siblings. The default is 1.
    pub fn set_weight(&mut self, role: &Role, weight: f64) -> Result<(), Error> {
        if !WEIGHTS.contains(&weight) {
            let (least, most) = (WEIGHTS.start(), WEIGHTS.end());
            return Err(Error::Invalid(format!("a weight must be from {least} to {most}, not {weight}")));
        }
        self.roles.configure(role, |it| it.weight = weight);
        Ok(())
    }

    pub(crate) fn tally_of(&self, role: &Role, name: &str) -> Tally {
        let found = self.roles.find(role).zip(self.catalog.find_resource(name));
        found.map(|(role, resource)| self.roles[role].books.tally(resource)).unwrap_or_default()
    }

    /// Checks that, with `quota` on `changed`, the guarantees of one resource nest within each other
    /// and within limits. Returns how much is then guaranteed in the whole cluster.
    fn check_guarantees(&self, changed: &Role, quota: &Quota, name: &str) -> Result<i64, Error> {
        let resource = self.catalog.find_resource(name);
        let of = |amounts: &[(_, i64)]| amounts.iter().find(|entry| Some(entry.0) == resource).map(|entry| entry.1);
        let limit_of = |role: &Role| match role == changed {
            true => quota.limit.get(name).map(Quantity::thousandths),
            false => self.roles.find(role).and_then(|id| of(&self.roles[id].settings.limit)),
        };

        // For each role, its own guarantee and the sum of those below it.
        let others = self.roles.nodes.values().filter(|role| role.name != *changed);
        let mut pending: BTreeMap<Role, (i64, i64)> =
            others.filter_map(|role| Some((role.name.clone(), (of(&role.settings.guarantee)?, 0)))).collect();
        pending.insert(changed.clone(), (quota.guarantee.get(name).unwrap_or_default().thousandths(), 0));

        let mut total = 0i64;
        // A parent sorts before its descendants, so taking the last role first sums bottom up.
        while let Some((role, (own, below))) = pending.pop_last() {
            let amount = |thousandths| format!("{name}:{}", Quantity::from_thousandths(thousandths));
            let guaranteed = own.max(below);
            if own > 0 && below > own {
                let (own, below) = (amount(own), amount(below));
                return Err(Error::Invalid(format!(
                    "{role} would be guaranteed {own}, less than the {below} guaranteed below it"
                )));
            }
            if let Some(limit) = limit_of(&role).filter(|&limit| guaranteed > limit) {
                let (limit, guaranteed) = (amount(limit), amount(guaranteed));
                return Err(Error::Invalid(format!(
                    "{role} would be limited to {limit}, less than the {guaranteed} guaranteed within it"
                )));
            }
            let sum = role.parent().map_or(&mut total, |parent| &mut pending.entry(parent).or_default().1);
            *sum = sum.saturating_add(guaranteed);
        }
        Ok(total)
    }
}
