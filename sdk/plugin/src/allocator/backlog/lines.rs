//! Putting requests into lines, and lines on shelves.

use std::collections::BTreeSet;

use apportion_abi::{AccountId, RequestId, ShapeId};

use super::queue::{Label, Pause, Place, State};
use super::shelf::Need;
use super::{Backlog, LineId, QueueId, Rank};
use crate::Cluster;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct LineKey {
    pub(super) queue: QueueId,
    pub(super) account: AccountId,
    pub(super) shape: ShapeId,
    estimate: Option<i64>,
    /// A gang, or a request that avoids agents or has been declined, can fail where others of its shape would not.
    pub(super) alone: Option<RequestId>,
}

pub(super) struct Line<K> {
    pub(super) key: LineKey,
    /// It is never empty.
    requests: BTreeSet<Rank<K>>,
    /// `None` while it is untried.
    pub(super) label: Option<Label>,
    /// With the time at which it ends.
    pub(super) pause: Option<(Pause, i64)>,
}

impl<K: Copy + Ord> Line<K> {
    #[inline]
    pub(super) fn first(&self) -> Rank<K> {
        *self.requests.first().expect("a line has a request")
    }

    fn place(&self) -> Option<Place> {
        self.label.map(|label| (label, self.pause.map(|it| it.0)))
    }
}

impl<K: Copy + Ord> Backlog<K> {
    /// Returns the request's line, which is then to be tried.
    pub(super) fn enqueue(
        &mut self,
        cluster: &Cluster,
        id: RequestId,
        (queue, key): (QueueId, K),
        alone: bool,
    ) -> LineId {
        let (request, rank) = (&cluster[id], (key, id));
        let (account, shape, estimate) = (request.account, request.shape, request.estimate);
        let line_key = LineKey { queue, account, shape, estimate, alone: alone.then_some(id) };
        let fresh = self.vacant.last().copied().unwrap_or(self.line_ids.len() as u32);
        let line = *self.line_ids.entry(line_key).or_insert(fresh);
        if line == fresh {
            self.vacant.pop();
            self.queues.slot(queue).get_or_insert_default().lines += 1;
            let new = Line { key: line_key, requests: [rank].into(), label: None, pause: None };
            self.lines.resize_with(self.lines.len().max(line as usize + 1), || None);
            self.lines[line as usize] = Some(new);
        } else {
            self.take_out(line);
            self.line_mut(line).requests.insert(rank);
        }
        *self.requests.slot(id) = Some((line, key));
        self.put_untried(line);
        line
    }

    pub(super) fn dequeue(&mut self, id: RequestId) {
        let Some((line_id, key)) = self.requests.remove(id) else { return };
        let line = self.line(line_id);
        let (line_key, pause, is_last) = (line.key, line.pause, line.requests.len() == 1);
        if !is_last {
            return self.refile(line_id, |line| _ = line.requests.remove(&(key, id)));
        }
        self.take_out(line_id);
        pause.into_iter().for_each(|(_, until)| _ = self.pauses.remove(&(until, line_id)));
        self.lines[line_id as usize] = None;
        self.line_ids.remove(&line_key);
        self.vacant.push(line_id);
        self.touched.insert(line_key.queue);
        self.queues[line_key.queue].lines -= 1;
        if self.queues[line_key.queue].lines == 0 {
            self.set_state(line_key.queue, State::Asleep);
            self.queues.remove(line_key.queue);
        }
    }

    #[inline]
    pub(super) fn line(&self, id: LineId) -> &Line<K> {
        self.lines[id as usize].as_ref().expect("the line is in use")
    }

    #[inline]
    fn line_mut(&mut self, id: LineId) -> &mut Line<K> {
        self.lines[id as usize].as_mut().expect("the line is in use")
    }

    /// Changes a line's first request or its rest, and leaves it waiting for the same thing.
    pub(super) fn refile(&mut self, id: LineId, change: impl FnOnce(&mut Line<K>)) {
        let shelved = self.take_out(id);
        change(self.line_mut(id));
        match shelved {
            Some((label, need)) => self.put_on_shelf(id, label, need),
            None => self.put_untried(id),
        }
    }

    /// Has a line tried again, if it is still in use.
    pub(super) fn retry(&mut self, id: LineId) {
        if self.lines[id as usize].is_some() {
            self.take_out(id);
            self.put_untried(id);
        }
    }

    /// Takes a line out of its queue. It must be put back or dropped.
    pub(super) fn take_out(&mut self, id: LineId) -> Option<(Label, Need)> {
        let line = self.line(id);
        let (rank, place, queue) = (line.first(), line.place(), line.key.queue);
        let Some(place) = place else {
            self.queues[queue].untried.remove(&rank);
            return None;
        };
        self.shelved -= 1;
        Some((place.0, self.queues[queue].unshelve(place, rank)))
    }

    fn put_untried(&mut self, id: LineId) {
        let line = self.line_mut(id);
        line.label = None;
        let (rank, queue) = (line.first(), line.key.queue);
        self.queues[queue].untried.insert(rank, id);
        self.wake(queue, State::Eager);
    }

    pub(super) fn put_on_shelf(&mut self, id: LineId, label: Label, need: Need) {
        let line = self.line_mut(id);
        line.label = Some(label);
        let (rank, place, queue) = (line.first(), (label, line.pause.map(|it| it.0)), line.key.queue);
        if let Label::Room(class) = label {
            self.classes.add(class, &need, (self.queues[queue].state == State::Asleep).then_some(queue));
        }
        self.queues[queue].shelve(place, rank, id, need);
        self.shelved += 1;
        self.touched.insert(queue);
    }
}
