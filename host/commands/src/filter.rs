//! The flags that choose jobs and tasks. The master applies them.

use apportion_proto::v1;
use apportion_types::Role;
use clap::Args;
use clap::builder::NonEmptyStringValueParser;

const HEADING: &str = "Filters";

#[derive(Debug, Args)]
#[group(id = "filter")]
pub(crate) struct Filter {
    /// Only your own
    #[arg(long, conflicts_with = "user", help_heading = HEADING)]
    mine: bool,
    /// Only those that this user has submitted
    #[arg(long, value_parser = NonEmptyStringValueParser::new(), help_heading = HEADING)]
    user: Option<String>,
    /// Only those in this role or below it
    #[arg(long, help_heading = HEADING)]
    role: Option<Role>,
    /// Only those in one of these states, such as waiting,running
    #[arg(long = "state", value_name = "STATE", value_delimiter = ',', help_heading = HEADING)]
    states: Vec<String>,
    /// Only those with this label. May be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = apportion_terminal::pair, help_heading = HEADING)]
    labels: Vec<(String, String)>,
}

impl Filter {
    pub(crate) fn into_message(self) -> anyhow::Result<v1::Filter> {
        let Self { mine, user, role, states, labels } = self;
        let (owner, role) = (user.unwrap_or_default(), role.map(|role| role.to_string()).unwrap_or_default());
        let mut filter = v1::Filter { mine, owner, role, states, ..Default::default() };
        for (key, value) in labels {
            // Keeping one of the two would choose more than was asked for.
            let earlier = filter.labels.insert(key.clone(), value.clone());
            anyhow::ensure!(earlier.is_none_or(|earlier| earlier == value), "--label gives {key:?} two values");
        }
        Ok(filter)
    }
}
