//! `/metrics`, for Prometheus. `docs/metrics.md` lists the names, which never change.

mod activity;
mod state;

use apportion_metrics::Scrape;

pub(crate) use self::activity::Metrics;
use self::state::State;
use crate::onlooker::Onlooker;

pub(crate) const PATH: &str = "/metrics";

/// Where a master stands when it is scraped.
pub(crate) enum Standing {
    Leader(Onlooker),
    Follower { knows_leader: bool },
}

pub(crate) async fn scrape(metrics: &Metrics, standing: Standing) -> Scrape {
    let (state, knows_leader) = match standing {
        Standing::Leader(cluster) => (cluster.look(State::of).await.ok(), false),
        Standing::Follower { knows_leader } => (None, knows_leader),
    };
    let mut scrape = metrics.scrape();
    scrape.gauge("master_leading", "1 if this master leads.").set(&[], state.is_some().into());
    scrape
        .gauge("master_knows_leader", "1 if this master leads, or knows which one does.")
        .set(&[], (state.is_some() || knows_leader).into());
    if let Some(state) = state {
        state.write(&mut scrape);
    }
    scrape
}
