//! The commands in the guide for people who run jobs.

use std::path::Path;
use std::process::Command;

use crate::fixture::Cluster;
use crate::process::Process;

const GUIDE: &str = include_str!("../../../../docs/jobs.md");

#[test]
fn every_command_in_the_guide_succeeds() {
    let cluster = Cluster::start(&[GUIDE.split("dev --resources '").nth(1).unwrap().split('\'').next().unwrap()]);
    let blocks = |language: &str| {
        Vec::from_iter(GUIDE.split(&format!("```{language}\n")).skip(1).flat_map(|it| it.split("```").next()))
    };
    cluster.write("job.toml", blocks("toml")[0]);
    let binaries = Path::new(env!("CARGO_BIN_EXE_apportion")).parent().unwrap();
    let mut bash = Command::new("bash");
    bash.args(["-euxo", "pipefail", "-c", &blocks("sh").concat()]).current_dir(cluster.home());
    bash.env("PATH", format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap()));
    let exit = Process::spawn(bash.env("APPORTION_MASTER", &cluster.address)).wait();
    assert!(!exit.stderr.contains("waiting: no agent"), "a job does not fit the guide's cluster:\n{}", exit.stderr);
    assert!(exit.stderr.contains("1 of 3 tasks have failed, first job-"), "{}", exit.stderr);
    let output = exit.success();
    assert!(output.contains("3: rank 3 of 4"), "{output}");
    assert_eq!([cluster.read("count.txt"), cluster.read("squares/3/square")], ["3\n", "9\n"]);
}
