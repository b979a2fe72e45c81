//! Questions and explanations as messages.

use apportion_core::{DryRun, Error, Explanation, Finding, Landing, Question, Subject};
use apportion_proto::v1::{self, explanation};

use super::jobs::{write_job, write_task};
use super::{read, write};

pub(super) fn question(asker: &str, request: v1::ExplainRequest) -> Result<Question, Error> {
    let kind = read::non_empty(request.kind).map(|kind| kind.parse()).transpose()?;
    Ok(Question { name: request.name, kind, framework: read::non_empty(request.framework_id), asker: asker.into() })
}

pub(super) fn explanation(Explanation { subject, findings }: Explanation) -> v1::Explanation {
    let subject = match subject {
        Subject::Job(job) => explanation::Subject::Job(write_job(job)),
        Subject::Task(task) => explanation::Subject::Task(write_task(task)),
        Subject::Framework(framework) => explanation::Subject::Framework(write::framework(framework)),
        Subject::Role(role) => explanation::Subject::Role(write::role(role)),
        Subject::Offer(history) => explanation::Subject::Offer(write::offer_history(history)),
    };
    v1::Explanation { subject: Some(subject), findings: findings.into_iter().map(finding).collect() }
}

pub(super) fn dry_run(DryRun { landings, waiting, findings }: DryRun) -> v1::DryRun {
    let placement = |Landing { agent, tasks }| v1::dry_run::Placement {
        agent_id: agent.id.as_ref().into(),
        hostname: agent.hostname.clone(),
        tasks,
    };
    v1::DryRun {
        placements: landings.into_iter().map(placement).collect(),
        waiting_tasks: waiting,
        findings: findings.into_iter().map(finding).collect(),
    }
}

pub(crate) fn finding(finding: Finding) -> v1::Finding {
    let (policy_kind, policy) = finding.policy.map(|it| (it.kind.to_string(), it.name.to_string())).unwrap_or_default();
    v1::Finding {
        code: finding.code.to_owned(),
        about: finding.about.unwrap_or_default(),
        text: finding.text,
        policy_kind,
        policy,
        remedy: finding.remedy.unwrap_or_default(),
        command: finding.command.unwrap_or_default(),
    }
}
