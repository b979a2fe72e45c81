//! When a task waits because what is free lies scattered, moves one running task out of its way. It also takes back
//! offers that break quota. The master's config must allow preemption.

use apportion_plugin::{
    AgentId, Cause, Cluster, Forecast, NoSettings, Reclaimer, Reclaiming, Request, RequestId, TaskId, Topics,
};

const GRACE: i64 = 30_000;
/// Most waits end by themselves before this.
const PATIENCE: i64 = 60_000;

struct Defragment;

/// The youngest task whose going would make room for the request, and another agent that could take it.
fn best_move(cluster: &Cluster, (id, request): (RequestId, &Request)) -> Option<(TaskId, AgentId)> {
    let size = &cluster[request.shape].size;
    let moves = cluster.tasks().iter().filter_map(|(task_id, task)| {
        let (held, mut room) = (task.lots.amounts(), cluster[task.agent].free().unreserved());
        let lacks_room = !room.covers(size);
        room += &held;
        let helps = lacks_room && room.covers(size) && cluster.may_go(id, task.agent);
        // For a moment the task counts twice against its limits.
        let (role, now) = (cluster[task.account].role, Forecast::new(cluster));
        let mut others = cluster.agents().iter().map(|(id, _)| id).filter(|&other| helps && other != task.agent);
        let to = others.find(|&other| now.seats(other, &[], role, &held, &cluster.budget(role)).count > 0)?;
        (task.job().may_requeue && !task.job().gang).then_some((task.launched_at, task_id, to))
    });
    moves.max().map(|(_, task, to)| (task, to))
}

impl Reclaimer for Defragment {
    type Settings = NoSettings;

    const EXTRA_TOPICS: Topics = Topics::TASKS.union(Topics::JOBS);

    fn new(_: NoSettings, _seed: u64) -> Result<Self, String> {
        Ok(Self)
    }

    fn reclaim(&mut self, round: &mut Reclaiming<'_>) {
        round.rescind_for_quota();
        let cluster = round.cluster;
        let waiting = cluster.requests().iter().filter(|(_, request)| request.waiting > 0 && !request.gang);
        let Some(oldest) = waiting.min_by_key(|(_, request)| request.serial) else { return };
        if round.now < oldest.1.arrived_at + PATIENCE {
            round.wake_at(oldest.1.arrived_at + PATIENCE);
        } else if cluster.doomed_tasks().next().is_none()
            && cluster.placeholders().iter().next().is_none()
            && let Some((task, to)) = best_move(cluster, oldest)
        {
            round.relocate(task, to, round.now + GRACE, Cause::Other("it keeps a larger task waiting".to_owned()));
        }
    }
}

apportion_plugin::reclaimer!(Defragment);
