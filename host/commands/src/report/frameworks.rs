use anyhow::Result;
use apportion_proto::v1;
use apportion_views::{Framework, each};

use super::cells::connection;
use crate::master::Options;
use crate::output::Table;

pub(crate) async fn show(options: &Options) -> Result<()> {
    let master = options.connect().await?;
    let frameworks =
        master.answer(master.client().list_frameworks(v1::ListFrameworksRequest::default())).await?.frameworks;
    options.print_list("frameworks", each(frameworks), |frameworks| table(frameworks).or_if_empty("No frameworks."))
}

pub(super) fn table<'a>(frameworks: impl IntoIterator<Item = &'a Framework>) -> Table {
    Table::new(["ID", "NAME", "STATE", "ROLES", "SUPPRESSED", "TASKS", "USED", "OFFERED"])
        .align_right([5])
        .with_rows(frameworks.into_iter().map(row))
}

fn row(framework: &Framework) -> [String; 8] {
    [
        framework.id.clone(),
        framework.name.clone(),
        connection(framework.connected),
        framework.roles.join(","),
        framework.suppressed_roles.join(","),
        framework.live_tasks.to_string(),
        framework.used.to_string(),
        framework.offered.to_string(),
    ]
}
