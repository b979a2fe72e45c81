//! Whose roles and Unix users a job may have, and who may touch it.

use rustix::process::{Signal, geteuid};

use crate::fixture::LINGER;
use crate::process::wait_until;
use crate::secured::{Dir, SecuredCluster, me};

#[test]
fn a_job_stays_within_its_principals_roles_and_users() {
    let cluster = SecuredCluster::start();
    let _agent = cluster.agent("");
    assert_eq!(cluster.run("ann", "run --role eng/web -- id -un").success().trim(), me());
    cluster
        .run("ann", "run --role * -- true")
        .assert_error("the principal ann may not use the role *; its roles are eng");
    cluster.run("ann", "run --name unnamed -- true").success();
    let listed = |name, flags| cluster.run(name, &format!("jobs {flags}")).success().contains("unnamed");
    assert_eq!(
        [listed("ann", "--mine --role eng"), listed("dee", "--mine"), listed("viewer", "--user ann")],
        [true, false, true]
    );
    cluster.run("ann", "run --role engine -- true").assert_error("may not use the role engine");
    cluster.run("bob", &format!("run --role eng --user {} -- true", me())).assert_error("its users are somebody-else");
    // Naming nobody gives the principal's first user, and not the agent's.
    let unnamed = cluster.run("bob", "run --role eng -- id -un");
    assert!(
        unnamed.stdout.is_empty() && unnamed.stderr.contains("cannot run as user \"somebody-else\""),
        "{unnamed:?}"
    );

    let switched = cluster.run("admin", "run --user nobody -- sh -c id -un > own; cat own");
    if geteuid().is_root() {
        assert_eq!(switched.success(), "nobody\n");
        let account = cluster.run("admin", "run -- getent passwd nobody").success();
        let home = account.split(':').nth(5).unwrap();
        let seen =
            cluster.run("admin", "run --user nobody --env LOGNAME=given -- printenv USER HOME LOGNAME").success();
        assert_eq!(seen, format!("nobody\n{home}\ngiven\n"));
    } else {
        assert!(switched.stderr.contains("only root can switch"), "{switched:?}");
    }
}

#[test]
fn a_job_is_open_to_those_who_could_have_submitted_it_even_after_a_restart() {
    let mut cluster = SecuredCluster::start();
    let _agent = cluster.agent("");
    let mut attached = cluster.spawn("ann", &format!("run --name work --role eng -- sh -c {LINGER}"));
    attached.wait_to_print("\n");

    cluster.master.process.stop(Signal::KILL);
    let flags = format!("--listen {} --work-dir master --principals principals.toml", cluster.master.address);
    cluster.master.process = cluster.dir.spawn(&format!("master {flags}"));
    wait_until("the output to be back", || cluster.run("dee", "logs work").stdout == attached.stdout());

    for (name, cause) in
        [("bob", "may not act as the user"), ("cy", "may not use the role eng"), ("viewer", "kind user")]
    {
        for line in ["kill work", "hold work", "update work --time 1s", "retry work", "fetch work stdout"] {
            cluster.run(name, line).assert_error(cause);
        }
        let many = cluster.run(name, "kill --role eng");
        assert!(many.code == Some(1) && many.stderr.contains(cause), "{many:?}");
        let logs = cluster.run(name, "logs work");
        assert!(logs.code == Some(1) && logs.stdout.is_empty() && logs.stderr.contains(cause), "{logs:?}");
    }
    cluster.run("dee", "kill work").success();
    assert_eq!(attached.wait().code, Some(143), "the command did not follow its job to the end");
}

#[test]
fn an_adopted_task_is_open_to_the_same_users_as_before() {
    let mut cluster = SecuredCluster::in_dir(Dir::new(), "--cluster-id ours");
    let _agent = cluster.agent("");
    let job = cluster.run("ann", &format!("run --detach --role eng -- sh -c {LINGER}")).success();
    wait_until("the task to start", || cluster.run("ann", &format!("logs {job}")).stdout.contains('\n'));

    cluster.master.process.stop(Signal::KILL);
    let flags = format!("--listen {} --cluster-id ours --adopt --principals principals.toml", cluster.master.address);
    cluster.master.process = cluster.dir.spawn(&format!("master --work-dir empty {flags}"));
    wait_until("the task to be adopted", || cluster.run("viewer", "tasks").stdout.contains("running"));
    assert!(cluster.run("dee", &format!("logs {job}")).success().contains('\n'));
    cluster.run("bob", &format!("kill {job}")).assert_error(&format!("may not act as the user {:?}", me()));
    cluster.run("dee", &format!("kill {job}")).success();
}
