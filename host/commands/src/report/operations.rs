use anyhow::Result;
use apportion_proto::v1;
use apportion_views::Operation;

use super::cells::optional;
use crate::master::Options;
use crate::output::{Table, escape};

pub(crate) async fn show(options: &Options) -> Result<()> {
    let master = options.connect().await?;
    let operations =
        master.answer(master.client().list_operations(v1::ListOperationsRequest::default())).await?.operations;
    let operations = operations.into_iter().map(Operation::read).collect::<Result<_, _>>()?;
    options.print_list("operations", operations, |operations| {
        Table::new(["ID", "FRAMEWORK", "ROLE", "HOST", "STATE", "OPERATION", "MESSAGE"])
            .with_rows(operations.iter().map(row))
            .or_if_empty("No operation is pending or unacknowledged.")
    })
}

/// What a finished operation did.
pub(crate) fn result(operation: &Operation) -> String {
    let (host, before, after) =
        (optional(operation.hostname.as_ref()), operation.consumed.text(), operation.converted.text());
    let outcome = if after.is_empty() { "has been converted".to_owned() } else { format!("is now {after}") };
    escape(&format!("On {host}, {before} {outcome}.")).into_owned()
}

fn row(operation: &Operation) -> [String; 7] {
    let owner = operation.framework_id.as_deref().unwrap_or("(operator)");
    [
        optional(operation.id.as_ref()),
        if operation.orphaned { format!("{owner} (orphaned)") } else { owner.to_owned() },
        optional(operation.role.as_ref()),
        optional(operation.hostname.as_ref()),
        operation.state.clone(),
        optional(operation.description.as_ref()),
        optional(operation.message.as_ref()),
    ]
}

#[cfg(test)]
mod tests {
    use apportion_proto::convert;
    use serde_json::json;

    use super::*;

    #[test]
    fn json_says_what_an_operation_takes_and_survives_an_unknown_kind() {
        let read = |operation| {
            json!(Operation::read(v1::list_operations_response::Entry { operation, ..Default::default() }).unwrap())
        };
        let reserve = apportion_types::Operation::Reserve("cpus(a dynamic):2".parse().unwrap());
        let known = read(Some(convert::write_operation(&reserve)));
        assert_eq!((&known["kind"], &known["consumed"]), (&json!("reserve"), &json!({"cpus": 2})));
        assert_eq!(read(None)["kind"], "unknown");
    }
}
