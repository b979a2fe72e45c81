//! The commands that run a whole cluster in one process.

use rustix::process::Signal;
use tempfile::TempDir;

use crate::fixture::LINGER;
use crate::process::{Process, apportion, is_alive, run, wait_until};

/// Starts a command with a directory of its own for temporary files.
fn spawn(line: &str) -> (Process, TempDir) {
    let temporary = TempDir::new().unwrap();
    (Process::spawn(apportion(line).env("TMPDIR", temporary.path())), temporary)
}

fn is_empty(dir: &TempDir) -> bool {
    dir.path().read_dir().unwrap().next().is_none()
}

fn agents_of_dev(flags: &str) -> String {
    let (mut dev, _temporary) = spawn(&format!("dev --listen 127.0.0.1:0 {flags}"));
    dev.wait_to_print("Ctrl-C");
    let welcome = dev.stdout();
    let address = welcome.split(' ').skip_while(|&word| word != "--master").nth(1).unwrap();
    run(&format!("agents --master {address}")).success()
}

#[test]
fn the_agents_of_dev_detect_different_ports() {
    let agents = agents_of_dev("--agents 2");
    assert!(agents.contains("ports:[31000-32000]") && agents.contains("ports:[29999-30999]"), "{agents}");
}

#[test]
fn in_a_directory_that_is_kept_the_agents_of_dev_have_the_ports_that_it_may_have_reserved() {
    let dir = TempDir::new().unwrap();
    let agents = agents_of_dev(&format!("--agents 2 --work-dir {}", dir.path().display()));
    assert_eq!(agents.matches("ports:[31000-32000]").count(), 2, "{agents}");
}

#[test]
fn dev_suggests_a_command_that_works_and_cleans_up_on_ctrl_c() {
    let (mut dev, temporary) =
        spawn("dev --listen 127.0.0.1:0 --agents 2 --resources cpus:1 --storage-size 8 --revocable cpus:2");
    dev.wait_to_print("Ctrl-C");
    let welcome = dev.stdout();
    let suggestion = welcome.lines().find_map(|line| line.strip_prefix("  apportion ")).unwrap();
    let address = suggestion.split(' ').skip_while(|&word| word != "--master").nth(1).unwrap();
    assert_eq!(run(suggestion).success(), "hello\n");

    let run = |command: &str, rest: &str| run(&format!("{command} --master {address} {rest}"));
    assert_eq!(run("run", "--cpus 2 --revocable cpus -- echo spare").success(), "spare\n");
    run("disk create", "agent-2 --size 8").success();

    let mut gang =
        Process::spawn(&mut apportion(&format!("run --master {address} --count 2 --gang -- sh -c {LINGER}")));
    let pids =
        gang.wait_for("both tasks to start", |gang| Some(gang.stdout()).filter(|pids| pids.lines().count() == 2));
    assert!(!is_empty(&temporary));

    let exit = dev.stop(Signal::INT);
    assert_eq!(exit.code, Some(0));
    assert!(!exit.stderr.contains("WARN") && !exit.stderr.contains('\u{1b}'), "{}", exit.stderr);
    assert!(!pids.lines().any(is_alive) && is_empty(&temporary));
}

#[test]
fn the_tasks_of_dev_do_not_outlive_its_sigkill() {
    let (mut dev, _temporary) = spawn("dev --listen 127.0.0.1:0 --agents 1 --resources cpus:1");
    dev.wait_to_print("Ctrl-C");
    let welcome = dev.stdout();
    let address = welcome.split_whitespace().skip_while(|&word| word != "--master").nth(1).unwrap();
    let mut run = Process::spawn(&mut apportion(&format!("run --master {address} -- sh -c {LINGER}")));
    run.wait_to_print("\n");
    dev.stop(Signal::KILL);
    wait_until("the task to end", || !is_alive(&run.stdout()));
}

#[test]
fn the_agents_of_dev_stay_with_it_when_its_store_is_deleted() {
    let dir = TempDir::new().unwrap();
    for _ in 0..2 {
        let mut dev =
            Process::spawn(apportion("dev --listen 127.0.0.1:0 --resources cpus:1 --work-dir").arg(dir.path()));
        dev.wait_to_print("Ctrl-C");
        dev.stop(Signal::INT).success();
        std::fs::remove_dir_all(dir.path().join("master")).unwrap();
    }
}

#[test]
fn the_demo_shows_shares_and_a_rescind_and_leaves_nothing_behind() {
    let (mut demo, temporary) = spawn("demo");
    let story = demo.wait().success();
    let shares = |role| {
        let rows = story.lines().map(|line| Vec::from_iter(line.split_whitespace()));
        Vec::from_iter(rows.filter(|row| row.len() > 2 && row[0] == role && row[2].ends_with('%')).map(|row| row[2]))
    };
    assert_eq!(shares("web"), ["50.0%", "33.3%", "41.7%"], "{story}");
    assert_eq!(shares("lab"), ["33.3%", "16.7%"], "{story}");
    assert!(story.contains("role lab would be over its limit") && story.contains("The books are right"), "{story}");
    let pid = story.lines().find_map(|line| line.split_once(", process ")).unwrap().1;
    assert!(!is_alive(pid) && is_empty(&temporary));
}

#[test]
fn an_interrupted_demo_cleans_up_too() {
    let (mut demo, temporary) = spawn("demo");
    demo.wait_to_print("1. ");
    let exit = demo.stop(Signal::INT);
    // With no terminal to pace itself for, the demo may get to its end before the signal does.
    assert!(matches!(exit.code, Some(130 | 0)), "{exit:?}");
    assert!(is_empty(&temporary));
}
