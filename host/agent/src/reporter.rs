//! How a launch that is under way tells the rest of the agent about itself.

use std::path::Path;

use apportion_proto::v1::{ExecutorMessage, TaskStatus};
use rustix::process::Pid;
use tokio::sync::mpsc;

use crate::catalog::Catalog;
use crate::journal::Record;
use crate::mounts::Mounts;
use crate::tasks::{Change, TaskKey};

pub(crate) enum News {
    /// With the update that has been written for it.
    Change(Record, Change, TaskStatus),
    Message(ExecutorMessage),
}

/// What all launches report to. Sending fails only once the agent has gone.
#[derive(Clone)]
pub(crate) struct Desk {
    pub(crate) news: mpsc::UnboundedSender<News>,
    pub(crate) catalog: Catalog,
}

impl Desk {
    pub(crate) fn reporter(&self, record: Record) -> Reporter {
        Reporter { record, desk: self.clone() }
    }
}

pub(crate) struct Reporter {
    pub(crate) record: Record,
    desk: Desk,
}

impl Reporter {
    pub(crate) fn key(&self) -> &TaskKey {
        self.record.key()
    }

    pub(crate) fn change(&self, change: Change) {
        // Counted here, so that updates still on their way to the dispatcher are included.
        self.desk.catalog.amend(self.key(), |entry| entry.backlog += 1);
        let update = self.record.add_update(&change);
        let _ = self.desk.news.send(News::Change(self.record.clone(), change, update));
    }

    /// Reports a step towards the end, unless an earlier agent has.
    pub(crate) fn advance(&self, change: Change) {
        if !self.record.past().has_reached(change.state) {
            self.change(change);
        }
    }

    /// How many changes have not been acknowledged.
    pub(crate) fn backlog(&self) -> usize {
        self.desk.catalog.backlog(self.key())
    }

    pub(crate) fn message(&self, executor_id: &str, data: Vec<u8>) {
        let (framework_id, executor_id) = (self.key().framework_id.clone(), executor_id.into());
        let _ = self.desk.news.send(News::Message(ExecutorMessage { framework_id, executor_id, data }));
    }

    pub(crate) fn sandbox(&self, sandbox: &Path, mounts: &Mounts) {
        self.record.note_sandbox(sandbox);
        let place = (Some(sandbox.into()), mounts.volumes().map(Into::into).collect());
        self.desk.catalog.amend(self.key(), |entry| (entry.sandbox, entry.volumes) = place);
    }

    pub(crate) fn supervisor(&self, pid: Option<Pid>) {
        self.desk.catalog.amend(self.key(), |entry| entry.supervisor = pid);
    }
}
