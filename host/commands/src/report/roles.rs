use anyhow::Result;
use apportion_proto::v1;
use apportion_views::{Role, each};

use super::cells::percent;
use crate::master::Options;
use crate::output::Table;

pub(crate) async fn show(options: &Options) -> Result<()> {
    let master = options.connect().await?;
    let roles = master.answer(master.client().list_roles(v1::ListRolesRequest::default())).await?.roles;
    options.print_list("roles", each(roles), |roles| {
        table(roles).or_if_empty("No roles. One appears when it has demand, a quota or a weight.")
    })
}

/// The table that `apportion roles` prints.
pub fn roles_table(roles: &[v1::Role]) -> Table {
    table(&Vec::from_iter(roles.iter().cloned().map(Role::from)))
}

pub(crate) fn table<'a>(roles: impl IntoIterator<Item = &'a Role>) -> Table {
    Table::new([
        "ROLE",
        "WEIGHT",
        "SHARE",
        "WAITING",
        "USED",
        "OFFERED",
        "HELD",
        "PREEMPTING",
        "RESERVED",
        "GUARANTEE",
        "LIMIT",
    ])
    .align_right(1..4)
    .with_rows(roles.into_iter().map(row))
}

fn row(role: &Role) -> [String; 11] {
    [
        role.name.clone(),
        role.weight.to_string(),
        percent(role.share),
        role.waiting_tasks.to_string(),
        role.used.to_string(),
        role.offered.to_string(),
        role.held.to_string(),
        role.preempting.to_string(),
        role.reserved.to_string(),
        role.guarantee.to_string(),
        role.limit.to_string(),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_of_zero_differs_from_no_limit() {
        let (used, limit) = ([("cpus".into(), 1.5), ("mem".into(), 64.0)].into(), [("gpus".into(), 0.0)].into());
        let role = v1::Role { name: "eng/web".into(), weight: 2.0, share: 0.375, used, limit, ..Default::default() };
        assert_eq!(
            roles_table(&[role]).to_string(),
            "ROLE     WEIGHT  SHARE  WAITING  USED             OFFERED  HELD  PREEMPTING  RESERVED  GUARANTEE  LIMIT\n\
             eng/web       2  37.5%        0  cpus:1.5;mem:64  -        -     -           -         -          gpus:0"
        );
    }
}
