//! Which rows of a list a view shows.

use std::ops::Range;

use apportion_access::Parameters;
use apportion_core::{Excerpt, JOBS_FRAMEWORK, Launch, SubmittedJob, TaskInfo};
use apportion_driver::Driver;
use apportion_types::{Invalid, JobState, Role, TaskState};

pub(super) const MAX_ROWS: usize = 200;

/// What was typed into a view's search box, the choices beside it, and what the link to the view has narrowed it to.
pub(super) struct Filter {
    pub(super) text: String,
    state: String,
    /// This role or one below it.
    role: Option<Role>,
    framework: Option<String>,
    /// The first row that is wanted, from 0.
    from: usize,
}

impl Filter {
    pub(super) fn of(query: &Parameters) -> Result<Self, Invalid> {
        let [text, state] = ["q", "state"].map(|name| query.get(name).unwrap_or_default().trim().to_owned());
        let (role, framework) =
            (query.get("role").map(str::parse).transpose()?, query.get("framework").map(str::to_owned));
        Ok(Self { text, state, role, framework, from: query.number::<u32>("from")?.unwrap_or(0) as usize })
    }

    pub(super) fn rows(&self, count: usize) -> Range<usize> {
        self.from..self.from + count
    }

    pub(super) fn excerpt<T>(&self, items: Vec<T>, count: usize) -> Excerpt<T> {
        Excerpt { matching: items.len(), items: items.into_iter().skip(self.from).take(count).collect() }
    }

    pub(super) fn finds(&self, fields: &[&str]) -> bool {
        self.text.is_empty() || fields.iter().any(|field| field.contains(&self.text))
    }

    pub(super) fn covers(&self, framework: &str, role: &Role) -> bool {
        self.framework.as_ref().is_none_or(|wanted| wanted == framework)
            && self.role.as_ref().is_none_or(|wanted| role.is_within(wanted))
    }

    pub(super) fn admits_job(&self, job: &SubmittedJob, state: JobState) -> bool {
        let label = self.text.split_once('=');
        let has_label = label.is_some_and(|(key, value)| job.labels.get(key).is_some_and(|it| it == value));
        let is_in_state = match self.state.as_str() {
            "live" => !state.has_ended(),
            "waiting" => state == JobState::Waiting,
            "running" => state == JobState::Running,
            "ended" => state.has_ended(),
            "failed" => state == JobState::Failed,
            _ => true,
        };
        is_in_state
            && self.covers(JOBS_FRAMEWORK, &job.demand.role)
            && (has_label || self.finds(&[&job.id, &job.name, &job.owner, job.demand.role.as_str()]))
    }

    pub(super) fn tasks(&self, driver: &Driver, keep: impl Fn(&Launch) -> bool) -> Excerpt<TaskInfo> {
        driver
            .cluster
            .view()
            .browse_tasks(self.rows(MAX_ROWS), |launch, state| keep(launch) && self.admits_task(launch, state))
    }

    fn admits_task(&self, launch: &Launch, state: TaskState) -> bool {
        let Launch { task, name, framework, owner, role, agent, .. } = launch;
        let is_in_state = match self.state.as_str() {
            "live" => !state.is_terminal(),
            "waiting" => matches!(state, TaskState::Staging | TaskState::Starting),
            "running" => state == TaskState::Running,
            "ended" => state.is_terminal(),
            "failed" => state.is_terminal() && !matches!(state, TaskState::Finished | TaskState::Killed),
            _ => true,
        };
        is_in_state
            && self.covers(framework, role)
            && self.finds(&[task, name, framework, owner, role.as_str(), &agent.hostname])
    }
}
