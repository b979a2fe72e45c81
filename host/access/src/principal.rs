//! Who a caller is, and what it may do.

use std::fmt;
use std::sync::Arc;

use apportion_client::local::OPERATORS;
use apportion_types::{Invalid, Operation, Resource, Role, printable};
use axum::http::Extensions;
use serde::Deserialize;

use crate::local::AGENTS;

const MAX_QUOTED_CHARS: usize = 64;

/// What a principal is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// Sees the state of the cluster, and changes nothing
    ReadOnly,
    /// Also runs jobs and frameworks, in its roles and as its Unix users
    User,
    /// Does everything but join as an agent
    Operator,
    /// Joins the cluster as an agent
    Agent,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::ReadOnly => "read-only",
            Self::User => "user",
            Self::Operator => "operator",
            Self::Agent => "agent",
        })
    }
}

/// What a route or a method asks of its caller.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Right {
    /// Any principal has it.
    Connect,
    /// To see the state of the cluster.
    Read,
    /// To start and stop work. Whose work is for the handler to check.
    Run,
    /// To change anything.
    Operate,
    /// To be an agent.
    Join,
}

impl Right {
    const ALL: [Self; 5] = [Self::Connect, Self::Read, Self::Run, Self::Operate, Self::Join];

    fn holders(self) -> &'static [Kind] {
        match self {
            Self::Connect => &[Kind::ReadOnly, Kind::User, Kind::Operator, Kind::Agent],
            Self::Read => &[Kind::ReadOnly, Kind::User, Kind::Operator],
            Self::Run => &[Kind::User, Kind::Operator],
            Self::Operate => &[Kind::Operator],
            Self::Join => &[Kind::Agent],
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Principal {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    /// Each with its sub-roles. `None` is all of them.
    pub(crate) roles: Option<Vec<Role>>,
    /// The first is the default. `None` is all of them, and the agent's own.
    pub(crate) users: Option<Vec<String>>,
}

impl Principal {
    fn has_role(&self, role: &Role) -> bool {
        self.roles.as_ref().is_none_or(|own| own.iter().any(|own| role.is_within(own)))
    }

    fn has_user(&self, user: &str) -> bool {
        self.users.as_ref().is_none_or(|own| own.iter().any(|own| own == user))
    }

    /// Whether it may do all that `earlier` could.
    pub(crate) fn covers(&self, earlier: &Self) -> bool {
        let has = |principal: &Self, right: Right| right.holders().contains(&principal.kind);
        self.name == earlier.name
            && Right::ALL.into_iter().all(|right| has(self, right) || !has(earlier, right))
            && earlier.roles.as_ref().map_or(self.roles.is_none(), |roles| roles.iter().all(|it| self.has_role(it)))
            && earlier.users.as_ref().map_or(self.users.is_none(), |users| users.iter().all(|it| self.has_user(it)))
    }
}

/// Why a caller may not do something.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Denied(pub(crate) String);

/// For where a step of a call is refused, and the rest goes on.
impl From<Denied> for Invalid {
    fn from(denied: Denied) -> Self {
        Self::new(denied.0)
    }
}

impl From<Denied> for tonic::Status {
    fn from(denied: Denied) -> Self {
        Self::permission_denied(denied.0)
    }
}

/// Who has made a request. The [`Listener`](crate::Listener) puts it among the request's extensions.
#[derive(Debug, Clone)]
pub struct Caller(Identity);

#[derive(Debug, Clone)]
enum Identity {
    /// There are no principals, and the caller may do everything. It has a name if it is a Unix user of this machine.
    Anybody(Option<Arc<str>>),
    /// There are no principals, and the caller is a Unix user of this machine whom the daemon does not trust.
    Reader {
        user: Arc<str>,
        may_join: bool,
    },
    /// It has not said who it is, and may do nothing.
    Stranger,
    Known(Arc<Principal>),
}

impl Caller {
    /// A caller whom a daemon without principals trusts.
    pub const ANYBODY: Self = Self(Identity::Anybody(None));

    pub(crate) fn trusted(user: &str) -> Self {
        Self(Identity::Anybody(Some(user.into())))
    }

    pub(crate) fn reader(user: String, may_join: bool) -> Self {
        Self(Identity::Reader { user: user.into(), may_join })
    }

    pub(crate) fn known(principal: Arc<Principal>) -> Self {
        Self(Identity::Known(principal))
    }

    /// The caller of the request with these extensions. One that nobody has vouched for has no rights.
    pub fn of(extensions: &Extensions) -> Self {
        extensions.get().cloned().unwrap_or(Self(Identity::Stranger))
    }

    /// For logs: the principal's name, or `anonymous`.
    pub fn name(&self) -> &str {
        self.principal().unwrap_or(crate::principals::ANONYMOUS)
    }

    /// Whose jobs are the caller's own: the principal, or else the Unix user, or else `anonymous`.
    pub fn owner(&self) -> &str {
        match &self.0 {
            Identity::Anybody(Some(user)) | Identity::Reader { user, .. } => user,
            _ => self.name(),
        }
    }

    /// The role of a job of the caller's that names none.
    pub fn default_role(&self) -> Role {
        let Identity::Known(principal) = &self.0 else { return Role::default() };
        if let Some([only]) = principal.roles.as_deref() { only.clone() } else { Role::default() }
    }

    /// The principal's name, if the caller has authenticated.
    pub fn principal(&self) -> Option<&str> {
        if let Identity::Known(principal) = &self.0 { Some(&principal.name) } else { None }
    }

    /// Whether nothing narrows what it may start, stop and read.
    pub fn is_operator(&self) -> bool {
        self.check(|it| it.kind == Kind::Operator, String::new).is_ok()
    }

    /// Whether it is an operator or the user `owner`, and so may see the files and secrets of `owner`'s frameworks.
    pub fn speaks_for(&self, owner: &str) -> bool {
        self.check(|it| it.kind == Kind::Operator || (it.kind == Kind::User && it.name == owner), String::new).is_ok()
    }

    /// Checks that the caller is of a kind that has this right.
    pub fn require(&self, right: Right) -> Result<(), Denied> {
        match (&self.0, right) {
            (Identity::Reader { .. }, Right::Connect | Right::Read)
            | (Identity::Reader { may_join: true, .. }, Right::Join) => return Ok(()),
            (Identity::Reader { user, .. }, Right::Join) => return Err(only_reads(user, "join as an agent", AGENTS)),
            _ => {}
        }
        self.check(
            |it| right.holders().contains(&it.kind),
            || {
                let kinds: Vec<_> = right.holders().iter().map(Kind::to_string).collect();
                format!("do this, which takes a principal of the kind {}", kinds.join(" or "))
            },
        )
    }

    /// Checks that the role is one of the caller's, or below one.
    pub fn require_role(&self, role: &Role) -> Result<(), Denied> {
        self.check(|it| it.has_role(role), || format!("use the role {role}{}", self.hint(|it| &it.roles, "roles")))
    }

    /// Checks that the caller may run processes as this Unix user. An empty name is the agent's own.
    pub fn require_user(&self, user: &str) -> Result<(), Denied> {
        let whom = || match user {
            "" => "the agent's own user".to_owned(),
            user => format!("the user {:?}", printable(user, MAX_QUOTED_CHARS)),
        };
        self.check(|it| it.has_user(user), || format!("act as {}{}", whom(), self.hint(|it| &it.users, "users")))
    }

    /// Who runs a command of the caller's that names nobody. `None` is the agent's own user.
    pub fn default_user(&self) -> Option<&str> {
        let Identity::Known(principal) = &self.0 else { return None };
        principal.users.as_ref()?.first().map(String::as_str)
    }

    /// Checks that `thing` is the caller's or nobody's, unless the caller is an operator.
    pub fn require_owner(&self, thing: &str, owner: Option<&str>) -> Result<(), Denied> {
        let Some(owner) = owner.filter(|owner| !owner.is_empty()) else { return self.require(Right::Run) };
        self.check(
            |it| it.kind == Kind::Operator || it.name == owner,
            || format!("touch {thing} of the principal {:?}", printable(owner, MAX_QUOTED_CHARS)),
        )
    }

    /// Checks that what an operation makes or changes is in the caller's roles, and bears no other's name.
    pub fn require_operation(&self, operation: &Operation) -> Result<(), Denied> {
        let in_role = |entry: &Resource| {
            entry.terms.reservations.last().map_or(Ok(()), |reservation| self.require_role(&reservation.role))
        };
        match operation {
            Operation::Reserve(entries) | Operation::Unreserve(entries) => entries.iter().try_for_each(|entry| {
                in_role(entry)?;
                let top = entry.terms.reservations.last();
                self.require_owner("a reservation", top.and_then(|it| it.principal.as_deref()))
            }),
            Operation::CreateVolume(entry)
            | Operation::DestroyVolume(entry)
            | Operation::GrowVolume(entry, _)
            | Operation::ShrinkVolume(entry, _)
            | Operation::CreateDisk(entry, _)
            | Operation::DestroyDisk(entry) => {
                in_role(entry)?;
                self.require_owner("a volume", entry.terms.volume.as_ref().and_then(|it| it.principal.as_deref()))
            }
            _ => self.require(Right::Operate),
        }
    }

    fn check(&self, allows: impl FnOnce(&Principal) -> bool, deed: impl FnOnce() -> String) -> Result<(), Denied> {
        match &self.0 {
            Identity::Anybody(_) => Ok(()),
            Identity::Reader { user, .. } => Err(only_reads(user, "do more", OPERATORS)),
            Identity::Known(principal) if allows(principal) => Ok(()),
            Identity::Known(principal) => Err(Denied(format!("the principal {} may not {}", principal.name, deed()))),
            Identity::Stranger => Err(Denied("the caller has not authenticated".to_owned())),
        }
    }

    fn hint<T: ToString>(&self, list: impl FnOnce(&Principal) -> &Option<Vec<T>>, what: &str) -> String {
        let Identity::Known(principal) = &self.0 else { return String::new() };
        let own: Vec<_> = list(principal).iter().flatten().map(T::to_string).collect();
        if own.is_empty() { String::new() } else { format!("; its {what} are {}", own.join(", ")) }
    }
}

fn only_reads(user: &str, deed: &str, group: &str) -> Denied {
    Denied(format!(
        "the Unix user {user} may only read listings and metrics here; to {deed}, be root, the daemon's own user or a \
         member of the group {group} (usermod -aG {group} {user}), or start the daemon with --principals or --insecure"
    ))
}

#[cfg(test)]
mod tests {
    use apportion_types::Resources;

    use super::*;

    fn user(roles: &[&str], users: &[&str]) -> Principal {
        let roles = Some(roles.iter().map(|role| role.parse().unwrap()).collect());
        Principal {
            name: "ann".into(),
            kind: Kind::User,
            roles,
            users: Some(users.iter().map(|&it| it.into()).collect()),
        }
    }

    #[test]
    fn a_role_covers_its_subtree_and_the_default_role_only_itself() {
        let ann = Caller::known(user(&["eng/web", "*"], &["www"]).into());
        let may = |role: &str| ann.require_role(&role.parse().unwrap()).is_ok();
        assert_eq!(
            ["eng/web", "eng/web/a", "*", "eng", "eng/website", "ml"].map(may),
            [true, true, true, false, false, false]
        );
    }

    #[test]
    fn naming_no_user_is_no_way_to_the_agents_own() {
        let ann = Caller::known(user(&["eng"], &["www", "ann"]).into());
        assert_eq!(ann.default_user(), Some("www"));
        assert_eq!(["ann", "root", ""].map(|user| ann.require_user(user).is_ok()), [true, false, false]);
    }

    #[test]
    fn a_request_that_nobody_vouched_for_has_no_rights() {
        let stranger = Caller::of(&Extensions::new());
        assert!(Right::ALL.iter().all(|&right| stranger.require(right).is_err()));
        assert!(!stranger.is_operator() && stranger.require_owner("a framework", None).is_err());
    }

    #[test]
    fn reservations_and_volumes_of_others_are_out_of_reach() {
        let ann = Caller::known(user(&["eng/web"], &["www"]).into());
        let resources = |text: &str| text.parse::<Resources>().unwrap();
        let unreserve = |text| ann.require_operation(&Operation::Unreserve(resources(text))).is_ok();
        assert!(unreserve("cpus(eng/web dynamic principal=ann):1") && unreserve("cpus(eng)(eng/web dynamic):1"));
        assert!(!unreserve("cpus(eng/web dynamic principal=bob):1") && !unreserve("cpus(eng dynamic):1"));
        let destroy = |text| {
            ann.require_operation(&Operation::DestroyVolume(resources(text).iter().next().unwrap().clone())).is_ok()
        };
        assert!(destroy("disk(eng/web)[volume=v principal=ann]:1"));
        assert!(!destroy("disk(eng/web)[volume=v principal=bob]:1") && !destroy("disk(eng)[volume=v]:1"));
    }

    #[test]
    fn only_a_loss_of_rights_counts_as_one() {
        let earlier = user(&["eng/web"], &["www"]);
        assert!(user(&["eng", "ml"], &["ann", "www"]).covers(&earlier));
        let operator = Principal { kind: Kind::Operator, roles: None, users: None, ..earlier.clone() };
        assert!(operator.covers(&earlier) && !earlier.covers(&operator));
        assert!(!user(&["eng/web/a"], &["www"]).covers(&earlier) && !user(&["eng"], &["ann"]).covers(&earlier));
    }
}
