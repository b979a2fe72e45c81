//! Finding what a name stands for.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use apportion_abi::RoleId;

use crate::frameworks::FrameworkId;
use crate::{Error, JobInfo, MAX_COMPARED_NAMES, OfferHistory, TaskInfo, View};

/// How many ids an error lists.
const MAX_NAMESAKES_LISTED: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SubjectKind {
    Job,
    Task,
    Framework,
    Role,
    Offer,
}

impl SubjectKind {
    const ALL: [Self; 5] = [Self::Job, Self::Task, Self::Framework, Self::Role, Self::Offer];
}

impl fmt::Display for SubjectKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for SubjectKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let unknown = || Error::Invalid(format!("kind: {text:?} is none of job, task, framework, role and offer"));
        Self::ALL.into_iter().find(|kind| kind.to_string() == text).ok_or_else(unknown)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Question {
    /// An id or a name.
    pub name: String,
    pub kind: Option<SubjectKind>,
    /// Says that a task of this framework is meant.
    pub framework: Option<String>,
    /// A job's name means one of this owner's jobs, if any has it.
    pub asker: String,
}

pub(super) enum Found {
    Job(JobInfo),
    Task(TaskInfo),
    Framework(FrameworkId),
    Role(RoleId),
    Offer(OfferHistory),
}

impl View<'_> {
    pub(super) fn resolve_subject(&self, question: &Question) -> Result<Found, Error> {
        let name = question.name.as_str();
        let kind = match (question.kind, &question.framework) {
            _ if name.is_empty() => return Err(Error::Invalid("nothing is named".to_owned())),
            (None | Some(SubjectKind::Task), Some(_)) => Some(SubjectKind::Task),
            (Some(kind), Some(_)) => {
                return Err(Error::Invalid(format!("a framework can be given for a task, but not for a {kind}")));
            }
            // The master gives these ids out, so nobody can hide one by taking it for a name.
            (None, None) if self.job_with_id(name).is_some() => Some(SubjectKind::Job),
            (None, None) if self.offer_history(name).is_some() => Some(SubjectKind::Offer),
            (kind, None) => kind,
        };
        let kinds = SubjectKind::ALL.into_iter().filter(|&it| kind.is_none_or(|kind| kind == it));
        let mut found: Vec<_> = kinds.filter_map(|kind| Some((kind, self.find_subject(kind, question)?))).collect();
        if found.len() > 1 {
            let kinds = Vec::from_iter(found.iter().map(|(kind, _)| format!("a {kind}"))).join(" and ");
            return Err(Error::Conflict(format!("{name:?} names {kinds}; say which, as in --kind {}", found[0].0)));
        }
        found.pop().map_or_else(|| Err(self.unknown_subject(name, kind)), |(_, found)| found)
    }

    fn find_subject(&self, kind: SubjectKind, question: &Question) -> Option<Result<Found, Error>> {
        let name = question.name.as_str();
        match kind {
            SubjectKind::Job => self.job_for(&question.asker, name).map(Found::Job).map(Ok),
            SubjectKind::Task => self.find_task_named(name, question.framework.as_deref()),
            SubjectKind::Framework => self.find_framework_named(name),
            SubjectKind::Role => self.roles.find(&name.parse().ok()?).map(Found::Role).map(Ok),
            SubjectKind::Offer => self.offer_history(name).map(Found::Offer).map(Ok),
        }
    }

    fn find_task_named(&self, id: &str, framework: Option<&str>) -> Option<Result<Found, Error>> {
        let live = self
            .frameworks
            .all
            .values()
            .filter(|it| it.tasks.contains_key(id) || self.tasks.find_unreachable(&it.id, id).is_some())
            .map(|it| &*it.id);
        let ended = self.tasks.ended().iter().filter(|it| *it.launch.task == *id).map(|it| &*it.launch.framework);
        let owners: BTreeSet<_> = live.chain(ended).filter(|&it| framework.is_none_or(|only| only == it)).collect();
        if owners.len() > 1 {
            let (count, ids) = (owners.len(), listed(owners));
            let cause = format!("{count} frameworks have a task {id:?}; give one with --framework: {ids}");
            return Some(Err(Error::Conflict(cause)));
        }
        self.task(owners.first()?, id).map(Found::Task).map(Ok)
    }

    fn find_framework_named(&self, name: &str) -> Option<Result<Found, Error>> {
        let named = self.listed_frameworks().filter(|it| *it.name == name).map(|it| &*it.id);
        let with_id = self.listed_frameworks().find(|it| *it.id == *name);
        let ids: BTreeSet<_> = with_id.map_or_else(|| named.collect(), |it| [&*it.id].into());
        if ids.len() > 1 {
            let (count, ids) = (ids.len(), listed(ids));
            return Some(Err(Error::Conflict(format!("{count} frameworks are named {name:?}; give one's id: {ids}"))));
        }
        self.frameworks.find(ids.first()?).map(Found::Framework).map(Ok)
    }

    /// The error for an id that is neither a job's nor a task's.
    pub fn no_job_or_task(&self, id: &str) -> Error {
        let hint = self.near_miss(id, Some(SubjectKind::Job)).map(|(_, near)| format!("; did you mean {near:?}?"));
        Error::NotFound(format!("there is no job or task {id:?}{}", hint.unwrap_or_default()))
    }

    fn unknown_subject(&self, name: &str, kind: Option<SubjectKind>) -> Error {
        let what = kind.map_or_else(|| "job, task, framework, role or offer".to_owned(), |kind| kind.to_string());
        let hint = match self.near_miss(name, kind) {
            Some((kind, near)) => format!("did you mean the {kind} {near:?}?"),
            None => "for one that ended long ago, search the master's log".to_owned(),
        };
        Error::NotFound(format!("the master knows no {what} {name:?}; {hint}"))
    }

    /// Ids are left out, because the nearest to one is always some stranger's.
    fn near_miss(&self, name: &str, only: Option<SubjectKind>) -> Option<(SubjectKind, &str)> {
        let jobs = self.jobs.values().rev().map(|job| (SubjectKind::Job, &*job.spec.name));
        let frameworks = self.listed_frameworks().map(|it| (SubjectKind::Framework, it.name.as_str()));
        let roles = self.roles.nodes.values().map(|role| (SubjectKind::Role, role.name.as_str()));

        let candidates = jobs
            .take(MAX_COMPARED_NAMES)
            .chain(frameworks.take(MAX_COMPARED_NAMES))
            .chain(roles.take(MAX_COMPARED_NAMES))
            .filter(|&(kind, _)| only.is_none_or(|only| only == kind))
            .collect::<Vec<_>>();
        let near = apportion_typo::nearest(name, candidates.iter().map(|it| it.1))?;
        candidates.into_iter().find(|it| it.1 == near)
    }
}

fn listed(ids: BTreeSet<&str>) -> String {
    let more = (ids.len() > MAX_NAMESAKES_LISTED).then_some("...");
    Vec::from_iter(ids.into_iter().take(MAX_NAMESAKES_LISTED).chain(more)).join(", ")
}
