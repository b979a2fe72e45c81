//! Takes back offers that break quota, and any that has gone unanswered for too long.

use apportion_plugin::{Cause, Reclaimer, Reclaiming, Setting, Span};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    max_age: Option<Span>,
}

struct Expiry {
    max_age: i64,
}

impl Reclaimer for Expiry {
    type Settings = Settings;

    const SETTINGS: &'static [Setting] =
        &[Setting { name: "max_age", default: "\"1m\"", description: "How long an offer may go unanswered." }];

    fn new(settings: Settings, _seed: u64) -> Result<Self, String> {
        Ok(Self { max_age: settings.max_age.map_or(60_000, |span| span.0) })
    }

    fn reclaim(&mut self, round: &mut Reclaiming<'_>) {
        round.rescind_for_quota();
        for (id, offer) in round.cluster.offers().iter() {
            match offer.made_at + self.max_age {
                due if due <= round.now => round.rescind(id, Cause::Other("it went unanswered for too long".into())),
                due => round.wake_at(due),
            }
        }
    }
}

apportion_plugin::reclaimer!(Expiry);

#[test]
fn only_old_offers_are_taken_back() {
    let mut cluster = apportion_plugin::testing::TestCluster::default();
    cluster.agent("node", "cpus:4");
    cluster.offer("old", "web", "node", "cpus:2");
    cluster.advance(10_000);
    cluster.offer("new", "web", "node", "cpus:2");

    let decisions = cluster.run_reclaimer::<Expiry>(r#"{"max_age": "10s"}"#).unwrap();
    assert_eq!(decisions.rescinded(), ["old"]);
    assert_eq!(decisions.wake_at(), Some(20_000));
}
