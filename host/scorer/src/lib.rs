//! A placer whose filter and score are imports. The runtime joins it to a component of the `scorer` world, which
//! so gets the SDK's bookkeeping without the SDK. `cargo build-plugins` builds it into `built/`.

use apportion_plugin::{AgentId, Amounts, Cluster, DependsOn, Placer, Placing, Topics, UNIT};
use serde_json::{Map, Value};

use self::bindings::apportion::policy::{scoring, setup};

#[allow(unsafe_code, unreachable_pub, clippy::all, reason = "generated code")]
mod bindings {
    wit_bindgen::generate!({
        path: "../../wit",
        inline: "package apportion:adapter; world adapter {
            import apportion:policy/scoring@1.1.0;
            import apportion:policy/setup@1.1.0;
        }",
        generate_all,
    });
}

pub struct Adapter {
    depends_on: DependsOn,
}

impl Placer for Adapter {
    type Settings = Map<String, Value>;

    const EXTRA_TOPICS: Topics = Topics::JOBS;

    fn new(mut given: Self::Settings, _seed: u64) -> Result<Self, String> {
        let (metadata, mut settings) = (setup::describe(), Map::new());
        for setup::Setting { name, default, .. } in metadata.settings {
            let default =
                serde_json::from_str(&default).map_err(|error| format!("{name}: its default is not JSON: {error}"))?;
            let value = given.remove(&name).unwrap_or(default);
            settings.insert(name, value);
        }
        if let Some(unknown) = given.keys().next() {
            return Err(format!("{unknown}: there is no such setting"));
        }
        setup::configure(&Value::Object(settings).to_string())?;
        let depends_on = match metadata.depends_on {
            setup::DependsOn::Agent => DependsOn::Agent,
            setup::DependsOn::Size => DependsOn::Size,
            setup::DependsOn::Task => DependsOn::Task,
        };
        Ok(Self { depends_on })
    }

    fn depends_on(&self) -> DependsOn {
        self.depends_on
    }

    fn filter(&mut self, task: &Placing<'_>, agent: AgentId) -> bool {
        scoring::filter(&self.task_record(task), &agent_record(task.cluster, agent))
    }

    fn score(&mut self, task: &Placing<'_>, agent: AgentId) -> f64 {
        scoring::score(&self.task_record(task), &agent_record(task.cluster, agent))
    }
}

#[cfg(feature = "component")]
apportion_plugin::placer!(Adapter);

impl Adapter {
    /// Leaves out what the scorer does not depend on, since its answer will be used for tasks that differ in that.
    fn task_record(&self, task: &Placing<'_>) -> scoring::Task {
        let (cluster, size, job) = (task.cluster, &task.shape().size, task.job());
        let size = if self.depends_on == DependsOn::Agent { Vec::new() } else { amounts(cluster, size, size) };
        if self.depends_on != DependsOn::Task {
            return scoring::Task {
                role: String::new(),
                size,
                user: String::new(),
                name: String::new(),
                labels: Vec::new(),
            };
        }
        let role = cluster[cluster[cluster[task.request].account].role].name.clone();
        scoring::Task { role, size, user: job.user.clone(), name: job.name.clone(), labels: job.labels.clone() }
    }
}

fn agent_record(cluster: &Cluster, id: AgentId) -> scoring::Agent {
    let agent = &cluster[id];
    let total = agent.total().amounts();
    scoring::Agent {
        hostname: agent.hostname().to_owned(),
        attributes: agent.attributes().map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
        free: amounts(cluster, &agent.free().amounts(), &total),
        total: amounts(cluster, &total, &total),
    }
}

/// Has an entry for each resource in `listed`, so that one which has run out is there as zero.
fn amounts(cluster: &Cluster, amounts: &Amounts, listed: &Amounts) -> scoring::Amounts {
    listed.iter().map(|(id, _)| (cluster[id].name.clone(), amounts[id] as f64 / UNIT as f64)).collect()
}
