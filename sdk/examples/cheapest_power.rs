//! Puts each task where power is cheapest now, and has it wait while power is dear everywhere.
//!
//! Whatever follows the market keeps the prices current with `apportion attribute set AGENT price=0.12`.

use apportion_plugin::{AgentId, DependsOn, Placer, Placing, Setting};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct CheapestPower {
    max_price: Option<f64>,
}

/// An agent with no price is the last resort.
fn price(task: &Placing<'_>, agent: AgentId) -> f64 {
    task.cluster[agent].attribute("price").and_then(|text| text.parse().ok()).unwrap_or(f64::INFINITY)
}

impl Placer for CheapestPower {
    type Settings = Self;

    const SETTINGS: &'static [Setting] =
        &[Setting { name: "max_price", default: "null", description: "Tasks wait rather than pay more." }];

    const DEPENDS_ON: DependsOn = DependsOn::Agent;

    fn new(settings: Self, _seed: u64) -> Result<Self, String> {
        Ok(settings)
    }

    fn filter(&mut self, task: &Placing<'_>, agent: AgentId) -> bool {
        self.max_price.is_none_or(|most| price(task, agent) <= most)
    }

    fn score(&mut self, task: &Placing<'_>, agent: AgentId) -> f64 {
        -price(task, agent)
    }
}

apportion_plugin::placer!(CheapestPower);
