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

struct Adapter;

impl Placer for Adapter {
    type Settings = Map<String, Value>;

    const EXTRA_TOPICS: Topics = Topics::JOBS;
    const DEPENDS_ON: DependsOn = DependsOn::Task;

    fn new(mut given: Self::Settings, _seed: u64) -> Result<Self, String> {
        let mut settings = Map::new();
        for setup::Setting { name, default, .. } in setup::describe().settings {
            let default =
                serde_json::from_str(&default).map_err(|error| format!("{name}: its default is not JSON: {error}"))?;
            let value = given.remove(&name).unwrap_or(default);
            settings.insert(name, value);
        }
        if let Some(unknown) = given.keys().next() {
            return Err(format!("{unknown}: there is no such setting"));
        }
        setup::configure(&Value::Object(settings).to_string()).map(|()| Self)
    }

    fn filter(&mut self, task: &Placing<'_>, agent: AgentId) -> bool {
        scoring::filter(&task_record(task), &agent_record(task.cluster, agent))
    }

    fn score(&mut self, task: &Placing<'_>, agent: AgentId) -> f64 {
        scoring::score(&task_record(task), &agent_record(task.cluster, agent))
    }
}

apportion_plugin::placer!(Adapter);

fn task_record(task: &Placing<'_>) -> scoring::Task {
    let (cluster, size, job) = (task.cluster, &task.shape().size, task.job());
    let request = &cluster[task.request];
    scoring::Task {
        role: cluster[cluster[request.account].role].name.clone(),
        size: amounts(cluster, size, size),
        user: job.user.clone(),
        name: job.name.clone(),
        labels: job.labels.clone(),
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
