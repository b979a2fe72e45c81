use std::fs;
use std::os::unix::fs::MetadataExt;

use apportion_agent::AgentOptions;
use apportion_proto::v1::OperationState;
use apportion_types::Operation::{CreateDisk, CreateVolume, DestroyDisk, DestroyVolume, Reserve};
use apportion_types::{DiskKind, Quantity};

use crate::fixture::{Cluster, UNTIL_RELEASED, WorkDir, listing, one, resources, text};
use crate::master::{holding, shell};

trials![
    a_mount_disk_is_made_used_and_destroyed,
    a_block_disk_is_a_sparse_file,
    a_disk_that_cannot_be_made_gives_its_input_back,
    a_listed_disk_has_a_directory_and_cannot_be_destroyed,
];

const RAW: &str = "disk[raw profile=fast]:100";

fn provider(options: &mut AgentOptions) {
    (options.storage_size, options.storage_profile) = (Some(Quantity::whole(100)), "fast".into());
}

/// Returns the new disk and its id.
async fn create(cluster: &mut Cluster, raw: &str, kind: DiskKind) -> (String, String) {
    let report = cluster.finish(CreateDisk(one(raw), kind)).await;
    let converted = &report.operations[0].converted;
    (text(converted), converted[0].source.clone().unwrap().id.unwrap())
}

async fn a_mount_disk_is_made_used_and_destroyed() {
    let (storage, reserved) = (WorkDir::new(), "disk(db dynamic)[raw profile=fast]:40");
    let mut cluster = Cluster::with(|options| {
        provider(options);
        options.storage_dir = Some(storage.path().into());
    })
    .await;
    let before = cluster.finish(Reserve(resources(reserved))).await.total;
    let (disk, id) = create(&mut cluster, reserved, DiskKind::Mount).await;
    assert_eq!(disk, format!("disk(db dynamic)[mount={id} profile=fast]:40"));
    cluster.output(holding(&disk, shell("bare", &format!("touch {id}/on-disk")))).await;
    let volume = disk.replace(']', " volume=v]");
    cluster.finish(CreateVolume(one(&volume))).await;

    let mut cluster = cluster.restart().await;
    assert_eq!(text(&cluster.report().total), format!("cpus:1;disk[raw profile=fast]:60;{volume}"));
    cluster.output(holding(&volume, shell("t", "touch v/on-volume"))).await;
    let home = storage.path().join(id);
    assert!(home.join("data/on-disk").exists() && home.join("volumes/db/v/on-volume").exists());

    cluster.finish(DestroyVolume(one(&volume))).await;
    assert_eq!(cluster.finish(DestroyDisk(one(&disk))).await.total, before);
    assert!(!home.exists());
    assert_eq!(fs::read_dir(storage.path().join("-trash")).unwrap().count(), 0);
}

async fn a_block_disk_is_a_sparse_file() {
    let mut cluster = Cluster::with(provider).await;
    let (disk, id) = create(&mut cluster, RAW, DiskKind::Block).await;
    cluster.session.start(holding(&disk, shell("t", UNTIL_RELEASED))).await;
    let file = fs::metadata(cluster.dir.sandbox("t").join(id)).unwrap();
    assert!(file.is_file() && file.len() == 100 << 20 && file.blocks() < 1000, "{file:?}");
    assert!(cluster.fail(DestroyDisk(one(&disk))).await.contains("is in use"));
}

async fn a_disk_that_cannot_be_made_gives_its_input_back() {
    let mut cluster = Cluster::with(provider).await;
    let obstacle = cluster.dir.path().join("storage");
    fs::write(&obstacle, "").unwrap();
    cluster.session.apply(1, &CreateDisk(one(RAW), DiskKind::Mount));
    for state in [OperationState::Pending, OperationState::Failed] {
        let report = cluster.session.report().await;
        assert_eq!((report.operations[0].state(), text(&report.total)), (state, format!("cpus:1;{RAW}")));
        assert_eq!(report.operations[0].converted, []);
    }
    fs::remove_file(obstacle).unwrap();
    create(&mut cluster, RAW, DiskKind::Mount).await;
}

async fn a_listed_disk_has_a_directory_and_cannot_be_destroyed() {
    let disk = "disk[mount=ssd]:10";
    let mut cluster = Cluster::with(listing(disk)).await;
    cluster.output(holding(disk, shell("t", "touch ssd/file"))).await;
    assert!(cluster.fail(DestroyDisk(one(disk))).await.ends_with("comes from --resources, and cannot be destroyed"));
    assert!(cluster.dir.path().join("disks/ssd/data/file").exists());
}
