//! Puts each task where the most of one resource is free, but never on an agent with the attribute `cordoned`.

use apportion_plugin::{AgentId, DependsOn, Placer, Placing, Setting};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    resource: Option<String>,
}

struct Roomiest {
    resource: String,
}

impl Placer for Roomiest {
    type Settings = Settings;

    const SETTINGS: &'static [Setting] =
        &[Setting { name: "resource", default: "\"cpus\"", description: "The resource to look for the most of." }];

    /// This lets the SDK keep scores until an agent changes. Widen it if `filter` or `score` comes to look at more.
    const DEPENDS_ON: DependsOn = DependsOn::Agent;

    fn new(settings: Settings, _seed: u64) -> Result<Self, String> {
        Ok(Self { resource: settings.resource.unwrap_or("cpus".into()) })
    }

    /// The SDK sees to it that the task fits.
    fn filter(&mut self, task: &Placing<'_>, agent: AgentId) -> bool {
        task.cluster[agent].attribute("cordoned").is_none()
    }

    fn score(&mut self, task: &Placing<'_>, agent: AgentId) -> f64 {
        task.cluster.amount_named(task.cluster[agent].free(), &self.resource) as f64
    }
}

apportion_plugin::placer!(Roomiest);

#[test]
fn tasks_go_where_the_most_is_free() {
    let mut cluster = apportion_plugin::testing::TestCluster::default();
    cluster.agent("small", "cpus:4");
    cluster.agent("large", "cpus:5");
    cluster.agent("huge", "cpus:64").attributes("cordoned:yes");
    cluster.request("job", "web", "cpus:2").count(2);

    let decisions = cluster.run_placer::<Roomiest>("{}").unwrap();
    assert_eq!(decisions.placed("job"), ["large", "small"]);
}
