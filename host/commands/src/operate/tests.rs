//! From a command line to the operation that the master is asked for.

use std::process::ExitCode;

use apportion_proto::convert::{read_operation, write_resources};
use apportion_proto::v1::{self, OperationState};

use crate::mock::Mock;

fn agents(total: &str, free: &str, offered: &str) -> v1::ListAgentsResponse {
    let [total, free, offered] = [total, free, offered].map(|text| write_resources(&text.parse().unwrap()));
    let agent = v1::Agent { id: "a1".into(), hostname: "h".into(), total, free, offered, ..Default::default() };
    v1::ListAgentsResponse { agents: vec![agent], ..Default::default() }
}

/// The operation that `line` asks for, or its error.
async fn plan_on(agents: v1::ListAgentsResponse, line: &str) -> String {
    let (mut mock, _) = Mock::start().await;
    let command = mock.command(line);
    let script = async {
        mock.agents.next().await.reply(agents);
        mock.operations.next().await
    };
    tokio::select! {
        outcome = command => outcome.unwrap_err().to_string(),
        call = script => {
            assert_eq!((call.request.agent.as_str(), call.request.force), ("a1", line.contains("--force")));
            read_operation(call.request.operation.as_ref()).unwrap().to_string()
        }
    }
}

/// Checks how the plan of each line ends, on an idle agent with these resources.
async fn check(resources: &str, cases: &[(&str, &str)]) {
    for (line, ending) in cases {
        let plan = plan_on(agents(resources, resources, ""), line).await;
        assert!(plan.ends_with(ending), "{line}: {plan}");
    }
}

#[tokio::test]
async fn reserve_makes_the_short_form_dynamic() {
    let cases = [
        ("reserve h cpus(web):2 --force", "reserve cpus(web dynamic):2"),
        ("reserve h cpus:1 --role web --label a=b", "reserve cpus(web dynamic label.a=b):1"),
        ("reserve h cpus(eng/web):3 --from eng", "reserve cpus(eng)(eng/web dynamic):3"),
        ("reserve h cpus(eng)(eng/web~dynamic):3", "reserve cpus(eng)(eng/web dynamic):3"),
        (
            "reserve h cpus(eng/web):3",
            "It has:\n  cpus:2\n  cpus(eng):4\nTo refine the reservation of eng, give --from eng.",
        ),
        ("reserve h cpus(web):1 --from eng", "only if it is for a role below that"),
        ("reserve h cpus:1", "or give --role"),
        ("reserve h cpus(eng):1 --role eng/web", "name its role with --from"),
        ("reserve h gpus(web):1", "It has no gpus at all."),
        ("reserve h cpus(web):0", "names no resources"),
    ];
    check("cpus:2;cpus(eng):4", &cases).await;
}

#[tokio::test]
async fn unreserve_finds_the_one_reservation_that_is_meant() {
    let resources =
        "cpus(a/b):1;cpus(a)(a/b dynamic label.k=v):2;gpus(a):1;mem(a dynamic):1;mem(a dynamic principal=p):2";
    let cases = [
        ("unreserve h cpus(a/b):1", "unreserve cpus(a)(a/b dynamic label.k=v):1"),
        ("unreserve h mem(a):1", "you mean:\n  mem(a dynamic):1\n  mem(a dynamic principal=p):2"),
        ("unreserve h mem(a~dynamic):1", "unreserve mem(a dynamic):1"),
        ("unreserve h gpus(a):1", "only a change to that undoes it"),
        ("unreserve h gpus(c):1", "It has:\n  gpus(a):1"),
        ("unreserve h mem:1", "as in 'mem(web):1'"),
    ];
    check(resources, &cases).await;
}

#[tokio::test]
async fn a_volume_takes_reserved_disk_or_says_how_to_get_it() {
    let resources = "disk:100;disk(db):40;disk(db dynamic):10;disk(eng):500;disk[mount=m]:7;disk(db)[mount=n]:8";
    let cases = [
        ("volume create h v --role db --size 30 --shared", "create disk(db)[volume=v shared]:30"),
        // The static 40 cannot be added to what is reserved dynamically.
        ("volume create h v --role db --size 45", "\n  apportion reserve a1 'disk(db):35'"),
        ("volume create h v --role eng/x --size 200", "\n  apportion reserve a1 'disk(eng)(eng/x dynamic):200'"),
        (
            "volume create h v --role db --size 1GiB",
            "No reservation can make that up. `apportion agents` shows what there is.",
        ),
        ("volume create h v --role db --disk n", "create disk(db)[mount=n volume=v]:8"),
        ("volume create h v --role db --disk m", "\n  apportion reserve a1 'disk(db)[mount=m]:7'"),
        ("volume create h v --role db --disk n --size 5", "Leave out --size"),
        ("reserve h disk(db)[mount=m]:7", "reserve disk(db dynamic)[mount=m]:7"),
    ];
    check(resources, &cases).await;
}

#[tokio::test]
async fn offered_disk_is_available_and_used_disk_is_not() {
    let agents = || agents("disk(db):100", "disk(db):20", "disk(db):30");
    assert_eq!(plan_on(agents(), "volume create h v --role db --size 50").await, "create disk(db)[volume=v]:50");
    let error = plan_on(agents(), "volume create h v --role db --size 51").await;
    assert!(error.starts_with("h has 50 MiB of disk reserved for db available, and 51 are needed."), "{error}");
}

#[tokio::test]
async fn a_volume_is_found_by_its_id() {
    let resources =
        "disk:9;disk(a dynamic):2;disk(a dynamic)[volume=v]:5;disk(a)[volume=w]:1;disk(b)[volume=w shared]:1";
    let cases = [
        ("volume grow h v --by 2", "grow disk(a dynamic)[volume=v]:5 by 2"),
        ("volume grow h v --by 3", "\n  apportion reserve a1 'disk(a):1'"),
        ("volume grow h w --role b --by 1", "cannot change its size"),
        ("volume shrink h v --by 1", "shrink disk(a dynamic)[volume=v]:5 by 1"),
        ("volume destroy h w", "--role:\n  disk(a)[volume=w]:1\n  disk(b)[volume=w shared]:1"),
        ("volume destroy h w --role a", "destroy disk(a)[volume=w]:1"),
        ("volume destroy h x", "`apportion volume list` shows what there is"),
    ];
    check(resources, &cases).await;
}

#[tokio::test]
async fn a_disk_is_made_of_raw_capacity() {
    let cases = [
        ("disk create h --size 4", "create a mount disk from disk[raw profile=fast]:4"),
        ("disk create h --size 2 --block --role a", "create a block disk from disk(a)[raw]:2"),
        ("disk create h --size 4 --role a", "\n  apportion reserve a1 'disk(a)[raw profile=fast]:4'"),
        ("disk create h --size 1 --profile slow", "shows which agents have some"),
        ("disk destroy h b", "destroy disk[block=b]:1"),
        ("disk destroy h m", "is a volume; destroy that first"),
    ];
    check("disk:99;disk[raw profile=fast]:9;disk(a)[raw]:2;disk[block=b]:1;disk(a)[mount=m volume=v]:1", &cases).await;
}

#[tokio::test]
async fn errors_do_not_drive_the_terminal() {
    check("cpus(a\u{202e}):1", &[("reserve h cpus(b):1", r"cpus(a\u{202e}):1")]).await;
}

#[tokio::test]
async fn only_a_finished_operation_is_a_success() {
    for (state, expected) in [
        (OperationState::Finished, Ok(ExitCode::SUCCESS)),
        (OperationState::Failed, Err("the operation failed: why".to_owned())),
        (OperationState::Pending, Err("operation op is still pending: why".to_owned())),
    ] {
        let (mut mock, _) = Mock::start().await;
        let command = mock.command("reserve h cpus(a):1");
        let script = async {
            mock.agents.next().await.reply(agents("cpus:1", "cpus:1", ""));
            let status = v1::OperationStatus {
                operation_id: "op".into(),
                state: state.into(),
                message: "why".into(),
                ..Default::default()
            };
            mock.operations.next().await.reply(v1::OperateResponse { status: Some(status), rescinded: Vec::new() });
        };
        let outcome = tokio::join!(command, script).0;
        assert_eq!(outcome.map_err(|error| error.to_string().lines().next().unwrap().to_owned()), expected);
    }
}
