//! Rescinds offers for limits and guarantees, and those that sit unused while others wait. It kills nothing.
//!
//! Both parts are in the SDK, because most reclaimers want them as well as whatever else they do.

use apportion_plugin::{IdleOffers, Reclaimer, Reclaiming, Setting};
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    idle: IdleOffers,
}

pub struct Limits {
    idle: IdleOffers,
}

impl Reclaimer for Limits {
    type Settings = Settings;

    const SETTINGS: &'static [Setting] = &[IdleOffers::SETTING];

    fn new(Settings { idle }: Settings, _seed: u64) -> Result<Self, String> {
        Ok(Self { idle })
    }

    fn reclaim(&mut self, round: &mut Reclaiming<'_>) {
        round.rescind_for_quota();
        self.idle.reclaim(round);
    }
}

#[cfg(feature = "component")]
apportion_plugin::reclaimer!(Limits);
