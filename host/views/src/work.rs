//! Jobs, tasks, and what an explanation finds about them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use apportion_proto::{convert, v1};

use crate::amounts::Amounts;
use crate::listing::Listing;
use crate::view::{each, non_empty, state_name, view, wire_word};

view!(Job from job: v1::Job {
    id: String,
    name: String,
    owner: Option<String> = non_empty(job.owner),
    labels: BTreeMap<String, String>,
    state: String = state_name(convert::read_job_state(job.state)),
    role: String = non_empty(demand(&job.demand).role.clone()).unwrap_or_else(|| "*".to_owned()),
    command: Vec<String> = job.argv,
    image: Option<String> = non_empty(job.image),
    image_digest: Option<String> = non_empty(job.image_digest),
    size: Amounts = Amounts(demand(&job.demand).size.clone()),
    revocable: Vec<String> = demand(&job.demand).revocable.clone(),
    count: u32 = demand(&job.demand).count,
    gang: bool = demand(&job.demand).gang,
    array: Option<String> = non_empty(job.array),
    service: bool,
    after: Vec<Dependency> = each(job.after),
    retries: u32,
    no_requeue: bool,
    on_hold: bool,
    priority: i32 = demand(&job.demand).priority,
    constraints: Vec<String> = demand(&job.demand).constraints.clone(),
    together: Option<String> = non_empty(job.together),
    apart: Option<String> = non_empty(job.apart),
    estimate_seconds: Option<f64> = demand(&job.demand).estimate_seconds,
    time_limit_seconds: Option<f64>,
    waiting_tasks: u32,
    held_tasks: u32,
    live_tasks: u32,
    unreachable_tasks: u32,
    finished_tasks: u32,
    failed_tasks: u32,
    killed_tasks: u32,
    requeued_tasks: u32,
    retried_tasks: u32,
    launched_tasks: u32,
    submitted_at: f64,
    ended_at: Option<f64>,
    exit_code: Option<i32>,
    first_failure: Option<Failure> = job.first_failure.map(Failure::from),
    waiting_reason: Option<String> = non_empty(job.waiting_reason),
    end_reason: Option<String> = non_empty(job.end_reason),
});

view!(Dependency from dependency: v1::Dependency {
    outcome: String = wire_word(dependency.outcome().as_str_name(), "OUTCOME_"),
    job_id: String = dependency.job,
});

fn demand(demand: &Option<v1::Demand>) -> &v1::Demand {
    static NONE: LazyLock<v1::Demand> = LazyLock::new(Default::default);
    demand.as_ref().unwrap_or(&NONE)
}

view!(Failure from failure: v1::job::Failure {
    task_id: String,
    exit_code: Option<i32>,
    message: String,
});

view!(Task read from task: v1::Task {
    id: String,
    name: String,
    state: String = state_name(convert::read_task_state(task.state)),
    reason: Option<String> = (task.reason != 0).then(|| reason_name(task.reason)),
    framework_id: String,
    job_id: Option<String> = non_empty(task.job_id),
    index: Option<u32>,
    owner: Option<String> = non_empty(task.owner),
    role: String,
    agent_id: Option<String> = non_empty(task.agent_id),
    hostname: Option<String> = non_empty(task.hostname),
    address: Option<String> = non_empty(task.address),
    #[serde(flatten)] resources: Listing = Listing::read("resources", &task.resources)?,
    gpus: Vec<GpuShare> = each(task.gpus),
    launched_at: f64,
    ended_at: Option<f64>,
    exit_code: Option<i32>,
    message: Option<String> = non_empty(task.message),
    requeued: bool,
    healthy: Option<bool>,
    cpu_seconds: Option<f64> = task.usage.map(|usage| usage.cpu_seconds),
    peak_mem: Option<f64> = task.usage.map(|usage| usage.peak_mem),
});

fn reason_name(reason: i32) -> String {
    wire_word(v1::TaskReason::try_from(reason).unwrap_or_default().as_str_name(), "TASK_REASON_")
}

view!(GpuShare from share: v1::GpuShare {
    device: u32,
    thousandths: u32,
});

view!(Finding from finding: v1::Finding {
    code: String,
    about: Option<String> = non_empty(finding.about),
    text: String,
    policy_kind: Option<String> = non_empty(finding.policy_kind),
    policy: Option<String> = non_empty(finding.policy),
    remedy: Option<String> = non_empty(finding.remedy),
    command: Option<String> = non_empty(finding.command),
});
