use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::{Duration, SystemTime};

use apportion_agent::AgentOptions;
use apportion_proto::v1::TaskState;
use apportion_types::Operation;
use rustix::fs::{Mode, OFlags, mkdirat, openat};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::fixture::{Cluster, eventually, listing, one};
use crate::master::{holding, shell};
use crate::recovery::lingering;

trials![
    a_sandbox_ages_from_its_tasks_end,
    a_full_disk_takes_all_but_the_young_and_the_live,
    volumes_and_whatever_links_lead_to_are_spared,
    a_sandbox_is_removed_however_deep_it_is,
];

const HOUR: Duration = Duration::from_hours(1);

pub(crate) fn sweep_after(max_age: Duration) -> impl FnOnce(&mut AgentOptions) {
    move |options| {
        (options.sandbox_max_age, options.sandbox_min_free) = (max_age, 0);
        options.sandbox_sweep_interval = Duration::from_millis(10);
    }
}

fn backdate(dir: &Path, age: Duration) {
    File::open(dir).unwrap().set_modified(SystemTime::now() - age).unwrap();
}

pub(crate) async fn wait_until_gone(path: &Path) {
    eventually("a sandbox to be removed", || path.symlink_metadata().is_err().then_some(())).await;
}

impl Cluster {
    /// Returns after a sweep that began later than this call.
    pub(crate) async fn sweep(&mut self) {
        for _ in 0..2 {
            self.session.run(shell("bait", "true")).await;
            self.reconnect().await;
            let bait = self.dir.sandbox("bait");
            // It is gone already if the limit on age is zero.
            let _ = File::open(&bait).and_then(|dir| dir.set_modified(SystemTime::now() - 100 * HOUR));
            wait_until_gone(bait.parent().unwrap()).await;
        }
    }
}

async fn a_sandbox_ages_from_its_tasks_end() {
    let mut cluster = Cluster::with(sweep_after(HOUR)).await;
    cluster.session.run(shell("t", "touch -d 2001-01-01 .")).await;
    cluster.sweep().await;
    assert!(cluster.dir.sandbox("t").exists());
    backdate(&cluster.dir.sandbox("t"), 2 * HOUR);
    wait_until_gone(&cluster.dir.path().join("sandboxes/framework")).await;
}

async fn a_full_disk_takes_all_but_the_young_and_the_live() {
    let mut cluster = Cluster::with(|options| {
        sweep_after(1000 * HOUR)(options);
        (options.sandbox_min_free, options.sandbox_min_age) = (100, HOUR);
    })
    .await;
    cluster.session.run(shell("young", "true")).await;
    cluster.session.run(shell("again", "true")).await;
    let running = cluster.session.start(shell("again", "exec sleep 100")).await;
    cluster.session.acknowledge(&running);
    let (first, second) = (cluster.dir.sandbox("again"), cluster.dir.sandbox("again").with_file_name("2"));

    let away = cluster.detach().await;
    [&first, &second].into_iter().for_each(|run| backdate(run, 2 * HOUR));
    let mut cluster = away.resume().await;
    cluster.sweep().await;
    assert_eq!([&first, &second, &cluster.dir.sandbox("young")].map(|run| run.exists()), [false, true, true]);
}

async fn volumes_and_whatever_links_lead_to_are_spared() {
    let volume = "disk(db)[volume=v]:8";
    let mut cluster = Cluster::with(|options| {
        listing("disk(db):8")(options);
        sweep_after(Duration::ZERO)(options);
    })
    .await;
    cluster.finish(Operation::CreateVolume(one(volume))).await;
    let data = cluster.dir.path().join("volumes/db/v");
    let then = "mkdir -p v/a/1 locked/in; echo kept > v/a/1/file; chmod 0 locked/in; chmod 500 locked";
    cluster.session.start(holding(volume, lingering("t", then))).await;
    for link in ["sandboxes/posing", "sandboxes/framework/posing"] {
        symlink(&data, cluster.dir.path().join(link)).unwrap();
    }
    cluster.dir.release("t");
    let end = cluster.session.expect("t", TaskState::Finished).await;
    cluster.session.acknowledge(&end);
    wait_until_gone(cluster.dir.sandbox("t").parent().unwrap()).await;
    cluster.sweep().await;
    assert_eq!(fs::read_to_string(data.join("a/1/file")).unwrap(), "kept\n");
}

/// It has more levels than the agent may open files, and more than a path can name.
async fn a_sandbox_is_removed_however_deep_it_is() {
    let flags = ["--sandbox-max-age", "0s", "--sandbox-sweep-interval", "10ms"];
    let mut cluster = Cluster::spawn(|agent| agent.args(flags)).await;
    let agent = Pid::from_raw(cluster.agent.id().unwrap().try_into().unwrap());
    prlimit(agent, Resource::Nofile, Rlimit { current: Some(256), maximum: Some(256) }).unwrap();
    cluster.session.start(lingering("t", "true")).await;
    let mut dir = File::open(cluster.dir.sandbox("t")).unwrap();
    for _ in 0..1000 {
        mkdirat(&dir, "deeper", Mode::RWXU).unwrap();
        dir = openat(&dir, "deeper", OFlags::CLOEXEC, Mode::empty()).unwrap().into();
    }
    cluster.dir.release("t");
    let end = cluster.session.expect("t", TaskState::Finished).await;
    cluster.session.acknowledge(&end);
    wait_until_gone(&cluster.dir.sandbox("t")).await;
}
