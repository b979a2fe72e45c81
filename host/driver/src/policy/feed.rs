//! Copies of the rounds, on their way to a thread that follows along. The driver never waits for it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::{io, thread};

use apportion_abi::wire::Change;
use apportion_abi::{Topics, Update};
use apportion_core::{Proposal, RoundInput};
use apportion_runtime::STACK_BYTES;

/// Roughly how far a follower may fall behind before it is cut off.
const MAX_BACKLOG_BYTES: usize = 128 << 20;
/// About what one thing takes up that is not in a flat table.
const BYTES_PER_RECORD: usize = 128;

/// A round as the live policies had it.
pub(super) struct PastRound {
    pub(super) input: RoundInput,
    pub(super) proposal: Proposal,
    bytes: usize,
}

impl PastRound {
    pub(super) fn new(input: RoundInput, proposal: Proposal) -> Self {
        let records = input.changes.len() + proposal.size() + proposal.actions().len() + 4;
        Self { bytes: input.changes.iter().map(bytes).sum::<usize>() + records * BYTES_PER_RECORD, input, proposal }
    }
}

fn bytes(update: &Update) -> usize {
    use Change::{AccountUsage, Agents, Devices, Filters, Free, Offers, Requests, RoleUsage, Tasks, Totals, Waiting};
    let change = match update {
        Update::Change(change) => change,
        Update::Rule(rule) => {
            return rule.together.iter().chain(&rule.apart).map(|it| size_of_val(it.as_slice())).sum();
        }
        Update::Entangled(requests) => return size_of_val(requests.as_slice()),
        Update::Facts(news) => return (news.jobs.len() + news.users.len() + news.endings.len()) * BYTES_PER_RECORD,
    };
    match change {
        Totals(rows) | Free(rows) | Devices(rows) | Filters(rows) | Offers(rows) | Tasks(rows) | AccountUsage(rows)
        | RoleUsage(rows) | Waiting(rows) => size_of_val(rows.cells.as_slice()),
        Agents(list) => list.len() * BYTES_PER_RECORD,
        Requests(list) => size_of_val(list.as_slice()),
        _ => 0,
    }
}

pub(super) struct Feed {
    pub(super) topics: Topics,
    sender: mpsc::Sender<Arc<PastRound>>,
    backlog: Arc<AtomicUsize>,
}

pub(super) struct Follower {
    receiver: mpsc::Receiver<Arc<PastRound>>,
    backlog: Arc<AtomicUsize>,
}

impl Feed {
    /// Starts a thread that follows the rounds from now on.
    pub(super) fn start(
        name: &str,
        topics: Topics,
        follow: impl FnOnce(Follower) + Send + 'static,
    ) -> io::Result<Self> {
        let ((sender, receiver), backlog) = (mpsc::channel(), Arc::<AtomicUsize>::default());
        let follower = Follower { receiver, backlog: backlog.clone() };
        thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES).spawn(move || follow(follower))?;
        Ok(Self { topics, sender, backlog })
    }

    /// Returns false if the follower has ended, or is too far behind to be sent this round.
    #[must_use]
    pub(super) fn send(&self, round: &Arc<PastRound>) -> bool {
        self.backlog.fetch_add(round.bytes, Ordering::Relaxed) < MAX_BACKLOG_BYTES
            && self.sender.send(round.clone()).is_ok()
    }
}

impl Follower {
    /// Waits for the next round. `None` once the feed is gone, whatever it has left behind.
    pub(super) fn next(&self) -> Option<Arc<PastRound>> {
        self.receiver.recv().ok().filter(|_| Arc::strong_count(&self.backlog) > 1).inspect(|round| self.took(round))
    }

    /// The changes of all the rounds that are waiting.
    pub(super) fn drain(&self) -> Vec<Update> {
        self.receiver
            .try_iter()
            .inspect(|round| self.took(round))
            .flat_map(|round| round.input.changes.clone())
            .collect()
    }

    fn took(&self, round: &PastRound) {
        self.backlog.fetch_sub(round.bytes, Ordering::Relaxed);
    }
}
