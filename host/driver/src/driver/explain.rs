//! Explanations, and dry runs of jobs.

use apportion_core::{
    DryRun, Error, Explanation, Finding, JobPreview, PolicyKind, Proposal, Question, ServingOrder, Subject,
};
use serde_json::Value;

use super::Driver;

impl Driver {
    pub fn explain(&self, question: &Question) -> Result<Explanation, Error> {
        let of_front_end = self.front_ends.iter().flatten().find_map(|it| it.explain(self, question));
        let mut explanation =
            of_front_end.unwrap_or_else(|| self.cluster.view().explain(question, &self.serving_order()))?;
        let may_wait = match &explanation.subject {
            Subject::Job(job) => !job.state.has_ended() && job.waiting > 0,
            Subject::Framework(_) | Subject::Role(_) => true,
            Subject::Task(_) | Subject::Offer(_) => false,
        };
        let troubles =
            PolicyKind::ALL.into_iter().filter_map(|kind| self.rounds.manager.trouble(kind, self.cluster.now()));
        let finding = |text| {
            Finding::new("policy_faulting", text).remedy("See how the policies are doing.").command(&["policy", "list"])
        };
        explanation.findings.extend(troubles.filter(|_| may_wait).map(finding));
        Ok(explanation)
    }

    pub(crate) fn previewed_job(&mut self, preview: &JobPreview, proposal: &Proposal) -> Result<DryRun, Error> {
        let order = self.serving_order();
        self.cluster.previewed_job(preview, proposal, &order)
    }

    /// Anybody can call a component `drf`, so only a shipped one is taken at its name.
    pub fn serving_order(&self) -> ServingOrder {
        let allocator = self.rounds.manager.in_force(PolicyKind::Allocator);
        match allocator.info().name.as_str() {
            _ if !allocator.code().is_shipped() => ServingOrder::Unknown,
            "fifo" => ServingOrder::Arrival,
            "drf" => {
                let ignored = allocator.settings().get("ignore").and_then(Value::as_array);
                let ignored = ignored.into_iter().flatten().filter_map(Value::as_str);
                ServingOrder::DominantShare { ignored: ignored.map(str::to_owned).collect() }
            }
            _ => ServingOrder::Unknown,
        }
    }
}
