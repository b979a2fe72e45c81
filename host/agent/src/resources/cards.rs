//! Which device file each of CUDA's names stands for.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use apportion_execution::os::removal::children;
use rustix::fs::Dev;

/// NVIDIA's driver has a directory here for each card, named after its place on the bus.
const DRIVER: &str = "proc/driver/nvidia/gpus";

/// The machine's cards, in the order of the bus.
#[derive(Debug, Default)]
pub(crate) struct Cards {
    all: Vec<Card>,
    /// Whether CUDA counts them in that order too.
    has_indices: bool,
}

#[derive(Debug)]
struct Card {
    device: Dev,
    uuid: Option<String>,
    model: Option<String>,
}

impl Cards {
    /// `device_order` is the value of `CUDA_DEVICE_ORDER`.
    pub(crate) fn read(root: &Path, device_order: Option<&str>) -> Self {
        let mut places: Vec<_> = children(&root.join(DRIVER)).collect();
        places.sort();
        let mut texts: Vec<_> = places.iter().flat_map(|dir| fs::read_to_string(dir.join("information"))).collect();
        if texts.is_empty() {
            texts.extend(minors(&root.join("dev")).into_iter().flatten().map(|minor| format!("Device Minor: {minor}")));
        }
        let card = |text: &String| {
            let field = |name| text.lines().find_map(|line| Some(line.strip_prefix(name)?.trim().to_owned()));
            let file = root.join(format!("dev/nvidia{}", field("Device Minor:")?));
            // Until a card is first used, the driver may show question marks for its UUID.
            let uuid = field("GPU UUID:").filter(|uuid| !uuid.contains('?'));
            Some(Card { device: file.metadata().ok()?.rdev(), uuid, model: field("Model:") })
        };
        let all: Vec<_> = texts.iter().filter_map(card).collect();
        // By default CUDA puts the fastest first, and goes by the bus among equals.
        let has_indices = device_order == Some("PCI_BUS_ID") || all.iter().all(|card| card.model == all[0].model);
        Self { all, has_indices }
    }

    /// A name for the same card that holds even when CUDA cannot open the others, and so does not count them.
    pub(super) fn lasting_name(&self, name: &str) -> Option<&str> {
        self.find(name)?.uuid.as_deref()
    }

    /// The devices of the cards that these names do not stand for. Returns none if that cannot be told.
    pub(super) fn other_than<'a>(&self, names: impl Iterator<Item = &'a str>) -> Vec<Dev> {
        // An index would stand for another card, or for none, once CUDA counted only those that are left.
        let has_uuids = self.all.iter().any(|card| card.model.is_some());
        let device = |name: &str| self.find(name).filter(|card| card.uuid.is_some() || !has_uuids).map(|it| it.device);
        let Some(held) = names.map(device).collect::<Option<Vec<_>>>() else { return Vec::new() };
        self.all.iter().map(|card| card.device).filter(|device| !held.contains(device)).collect()
    }

    fn find(&self, name: &str) -> Option<&Card> {
        match name.parse::<usize>() {
            Ok(index) => self.all.get(index).filter(|_| self.has_indices),
            // CUDA takes the beginning of a UUID too.
            Err(_) => self.all.iter().find(|card| card.uuid.as_ref().is_some_and(|uuid| uuid.starts_with(name))),
        }
    }
}

/// Each N for which there is a file `nvidiaN`, in order.
pub(super) fn minors(dev: &Path) -> io::Result<Vec<u32>> {
    let minor = |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix("nvidia")?.parse().ok();
    let mut minors: Vec<_> = fs::read_dir(dev)?.flatten().filter_map(minor).collect();
    minors.sort_unstable();
    Ok(minors)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    /// The first card on the bus has the second device file.
    fn machine(models: [&str; 2], device_order: Option<&str>) -> (Cards, [Dev; 2]) {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("dev")).unwrap();
        let cards = [("0000:1a:00.0", 1, "/dev/null", models[0]), ("0000:3b:00.0", 0, "/dev/zero", models[1])];
        let devices = cards.map(|(place, minor, stand_in, model)| {
            let dir = root.path().join(DRIVER).join(place);
            fs::create_dir_all(&dir).unwrap();
            let text = format!("Model: \t\t {model}\nGPU UUID: \t GPU-{minor}abc\nDevice Minor: \t {minor}\n");
            fs::write(dir.join("information"), text).unwrap();
            symlink(stand_in, root.path().join(format!("dev/nvidia{minor}"))).unwrap();
            fs::metadata(stand_in).unwrap().rdev()
        });
        (Cards::read(root.path(), device_order), devices)
    }

    #[test]
    fn an_index_counts_along_the_bus_and_not_by_device_file() {
        let (cards, [first, second]) = machine(["A100", "A100"], None);
        assert_eq!(cards.lasting_name("0"), Some("GPU-1abc"));
        assert_eq!(cards.other_than(["0"].into_iter()), [second]);
        assert_eq!(cards.other_than(["GPU-0a"].into_iter()), [first]);
        assert_eq!(cards.other_than([].into_iter()), [first, second]);
    }

    #[test]
    fn no_card_is_denied_that_may_be_the_tasks_own() {
        let (cards, [first, _]) = machine(["T4", "A100"], None);
        assert!(cards.other_than(["1"].into_iter()).is_empty() && cards.other_than(["MIG-1"].into_iter()).is_empty());
        assert_eq!(machine(["T4", "A100"], Some("PCI_BUS_ID")).0.other_than(["1"].into_iter()), [first]);
    }
}
