use anyhow::Result;
use apportion_proto::{convert, v1};
use apportion_types::{Quantities, Role};
use clap::{ArgGroup, Args, Subcommand};
use serde::Serialize;

use crate::master::Options;
use crate::report::{offers, roles};

#[derive(Debug, Args)]
pub struct Quota {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    options: Options,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Set a role's guarantee, its limit or both. The one that is left out stays as it is
    #[command(group = ArgGroup::new("change").required(true).multiple(true))]
    #[command(after_help = "Examples:
  apportion quota set eng --guarantee 'cpus:4;mem:8192' --limit 'cpus:16'
  apportion quota set eng/web --limit ''")]
    Set {
        /// The role, such as eng or eng/web. Its quota covers its sub-roles
        role: Role,
        /// What is kept available for the role, such as 'cpus:4;mem:8192'; '' for nothing
        #[arg(long, value_name = "TEXT", group = "change")]
        guarantee: Option<Quantities>,
        /// The most that the role may hold; '' for no limit
        #[arg(long, value_name = "TEXT", group = "change")]
        limit: Option<Quantities>,
        /// Allow a limit below what the role uses, and guarantees beyond the cluster's capacity
        #[arg(long)]
        force: bool,
    },
    /// Remove a role's guarantee and limit
    #[command(after_help = "Example:\n  apportion quota remove eng")]
    Remove {
        /// The role
        role: Role,
    },
}

#[derive(Serialize)]
struct Outcome {
    role: roles::Role,
    rescinded: Vec<offers::Offer>,
}

impl Quota {
    pub(crate) async fn run(self) -> Result<()> {
        let master = self.options.connect().await?;
        let response = master.answer(master.client().set_quota(self.action.request())).await?;
        let rescinded = response.rescinded.into_iter().map(offers::Offer::read).collect::<Result<_>>()?;
        self.options.print(&Outcome { role: response.role.unwrap_or_default().into(), rescinded }, text)
    }
}

impl Action {
    fn request(self) -> v1::SetQuotaRequest {
        let (role, guarantee, limit, force) = match self {
            Self::Set { role, guarantee, limit, force } => (role, guarantee, limit, force),
            Self::Remove { role } => (role, Some(Quantities::default()), Some(Quantities::default()), false),
        };
        let write = |quantities| v1::Amounts { amounts: convert::write_quantities(&quantities) };
        v1::SetQuotaRequest { role: role.to_string(), guarantee: guarantee.map(write), limit: limit.map(write), force }
    }
}

fn text(Outcome { role, rescinded }: &Outcome) -> String {
    let rescinded = match rescinded.len() {
        0 => "No offers were rescinded.".to_owned(),
        1 => format!("Rescinded 1 offer:\n{}", offers::table(rescinded)),
        count => format!("Rescinded {count} offers:\n{}", offers::table(rescinded)),
    };
    format!("{}\n\n{rescinded}", roles::table([role]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::{Command, parse};

    fn halves(line: &str) -> (Option<v1::Amounts>, Option<v1::Amounts>) {
        let Ok(Command::Quota(quota)) = parse(line) else { panic!("{line} did not parse") };
        let request = quota.action.request();
        (request.guarantee, request.limit)
    }

    #[test]
    fn a_half_that_is_left_out_is_kept_and_an_empty_one_is_cleared() {
        let cleared = || Some(v1::Amounts::default());
        let no_gpus = Some(v1::Amounts { amounts: [("gpus".into(), 0.0)].into() });
        assert_eq!(halves("quota set r --limit gpus:0"), (None, no_gpus));
        assert_eq!(halves("quota set r --guarantee="), (cleared(), None));
        assert_eq!(halves("quota remove r"), (cleared(), cleared()));
    }
}
