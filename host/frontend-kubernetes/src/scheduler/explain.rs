//! Why a pod waits.

use std::collections::BTreeMap;
use std::sync::Arc;

use apportion_core::{Cause, Error, Explanation, Finding, Question, Subject, SubjectKind};
use apportion_driver::Driver;
use apportion_kubernetes::{ClassId, Objection, Size, Uid};
use rustc_hash::FxHashMap;

use super::pods::{Entry, Stage};
use super::{Obstacle, Scheduler};

/// The reason on which autoscalers add nodes.
pub(super) const UNSCHEDULABLE: &str = "Unschedulable";
pub(super) const WAITING_FOR_TURN: &str = "WaitingForTurn";
/// How many kinds of objection a message lists.
const MAX_LISTED: usize = 6;

/// The nodes, counted by what keeps a pod off each.
#[derive(Clone)]
pub(super) struct Survey {
    sentences: Vec<String>,
    has_room: bool,
}

/// Each takes a walk over the nodes, and holds for all pods of one class and size.
pub(super) type Surveys = FxHashMap<(ClassId, Size), Survey>;

impl Scheduler {
    fn survey(&self, uid: &Uid) -> Survey {
        let mut counts = BTreeMap::<Option<Objection>, usize>::new();
        self.placement.nodes().for_each(|(id, _)| *counts.entry(self.placement.objection(uid, id)).or_default() += 1);
        let (all, has_room) = (counts.values().sum::<usize>(), counts.contains_key(&None));
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let sentences = counts.into_iter().take(MAX_LISTED).map(|(objection, count)| {
            let what = objection.map_or_else(|| "there is room for it".to_owned(), |it| it.to_string());
            format!("On {count} of {all} nodes, {what}.")
        });
        Survey { sentences: sentences.collect(), has_room }
    }

    /// The id of the request on which a waiting pod's start depends, if there is one now.
    pub(super) fn ask_of<'a>(&'a self, entry: &'a Entry) -> Option<&'a Arc<str>> {
        let parts = entry.gang.iter().flat_map(|key| self.gangs[key].search.parts());
        parts.rev().chain([&entry.name]).find(|id| self.asks.get(*id).is_some_and(|ask| !ask.pods.is_empty()))
    }

    /// What keeps a waiting pod from being asked for, or what its gang's last attempt failed on.
    pub(super) fn obstacle_of(&self, driver: &Driver, entry: &Entry) -> Option<Obstacle> {
        let of_gang = || self.gangs[entry.gang.as_ref()?].obstacle.clone();
        self.terms_of(entry, driver.cluster.now()).err().or_else(of_gang)
    }

    /// Why a request is not served, limits aside.
    pub(super) fn diagnose_ask(&self, driver: &Driver, id: &str, surveys: &mut Surveys) -> Obstacle {
        let (ask, cause) = (&self.asks[id], driver.cluster.view().standing(id).cause);
        let survey =
            surveys.entry((ask.terms.class, ask.terms.size.clone())).or_insert_with(|| self.survey(&ask.pods[0]));
        let is_about_room = matches!(
            cause,
            None | Some(
                Cause::NoRoom
                    | Cause::NoAgents
                    | Cause::TooLarge { .. }
                    | Cause::GangTooLarge { .. }
                    | Cause::Unmatched(_)
            )
        );
        let opening = match cause {
            Some(Cause::NoAgents) => Some("The cluster has no nodes.".to_owned()),
            Some(cause) if !is_about_room => {
                Some(format!("It waits, since {}.", cause.to_string().trim_end_matches('.')))
            }
            _ if survey.has_room && ask.pods.len() > 1 => {
                Some(format!("There is no room for {} members at once.", ask.pods.len()))
            }
            _ if survey.has_room => Some("It waits, since what is free is kept for other pods.".to_owned()),
            _ => None,
        };
        let needs_node = !survey.has_room || (ask.pods.len() > 1 && is_about_room);
        let message = Vec::from_iter(opening.iter().chain(&survey.sentences).map(String::as_str)).join(" ");
        Obstacle { reason: if needs_node { UNSCHEDULABLE } else { WAITING_FOR_TURN }, message }
    }

    /// The pod that a question means: `NAMESPACE/NAME`, or a name that only one pod has and no role.
    fn pod_in(&self, driver: &Driver, question: &Question) -> Option<&Entry> {
        let name = question.name.as_str();
        if !matches!(question.kind, None | Some(SubjectKind::Task | SubjectKind::Job)) {
            return None;
        }
        self.uids.get(name).map(|uid| &self.pods[uid]).or_else(|| {
            let as_role = Question { kind: Some(SubjectKind::Role), name: name.to_owned(), ..Question::default() };
            let mut named = self.pods.values().filter(|entry| *entry.pod.name == *name);
            let only = named.next().filter(|_| named.next().is_none())?;
            driver.cluster.view().explain(&as_role, &driver.serving_order()).is_err().then_some(only)
        })
    }

    pub(super) fn explain_pod(&self, driver: &Driver, question: &Question) -> Option<Result<Explanation, Error>> {
        let (entry, view) = (self.pod_in(driver, question)?, driver.cluster.view());
        let pod = &entry.pod;
        let findings = match &entry.stage {
            Stage::Waiting(_) if self.writer.is_some() => self.findings_of(driver, entry),
            Stage::Waiting(_) => vec![Finding::new("not_leading", "This master only watches, and places no pod now.")],
            _ if !self.is_own(pod) => {
                vec![Finding::new("other_scheduler", format!("Its scheduler is {}.", pod.scheduler))]
            }
            _ if pod.is_gated => {
                vec![Finding::new("gated", "It has scheduling gates, which their owners must remove.")]
            }
            _ => {
                let question =
                    Question { name: entry.name.to_string(), kind: Some(SubjectKind::Task), ..question.clone() };
                return Some(view.explain(&question, &driver.serving_order()));
            }
        };
        let about = |finding| Finding { about: Some(format!("pod {}", entry.name)), ..finding };
        let subject = Subject::Role(view.role(&self.settings.charged_role(pod)));
        Some(Ok(Explanation { subject, findings: findings.into_iter().map(about).collect() }))
    }

    fn findings_of(&self, driver: &Driver, entry: &Entry) -> Vec<Finding> {
        let obstacle = self.obstacle_of(driver, entry).map(|it| Finding::new("pod_blocked", it.message));
        let mut findings = Vec::from_iter(obstacle);
        if let Some(id) = self.ask_of(entry) {
            // The cluster knows only that a node is not allowed, and the rules know why.
            let of_cluster = driver.cluster.view().explain_mirrored(id, &driver.serving_order()).into_iter();
            findings.extend(of_cluster.filter(|it| !it.code.starts_with("agents_") || it.code == "agents_held"));
            let survey = self.survey(&self.asks[id].pods[0]);
            findings.extend(survey.sentences.into_iter().map(|text| Finding::new("nodes", text)));
        }
        findings.extend(findings.is_empty().then(|| Finding::new("no_reason", "It is about to be tried.")));
        findings
    }
}
