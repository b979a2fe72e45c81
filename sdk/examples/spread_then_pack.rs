//! Spreads a job's tasks as `spread` does, and among equally crowded agents takes the one that `pack` would.

use apportion_plugin::{Pick, Placer, Placing, Setting, Topics};
use pack::Pack;
use spread::Spread;

struct SpreadThenPack {
    spread: Spread,
    pack: Pack,
}

impl Placer for SpreadThenPack {
    type Settings = spread::Settings;

    const SETTINGS: &'static [Setting] = Spread::SETTINGS;
    const EXTRA_TOPICS: Topics = Spread::EXTRA_TOPICS;

    fn new(settings: spread::Settings, seed: u64) -> Result<Self, String> {
        Ok(Self { spread: Spread::new(settings, seed)?, pack: Pack::default() })
    }

    fn place(&mut self, task: &Placing<'_>) -> Pick {
        self.spread.place_with(task, |tied| self.pack.place(tied))
    }
}

apportion_plugin::placer!(SpreadThenPack);
