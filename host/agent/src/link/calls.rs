//! The queue of one session's calls to the master.
//!
//! Updates and reports need no bound of their own: there is at most a copy of each update, and a report
//! for each operation or change of estimate. Executors' messages do, and they may be lost.

use apportion_proto::v1::AgentCall;
use apportion_proto::v1::agent_call::{Call, Inventory, Register};
use prost::Message;
use tracing::warn;

use super::Queue;

/// The most that one call lists of tasks, and of operations, unless a single one is larger. None is over 16 MiB by much.
const MAX_LIST_BYTES: usize = 16 << 20;

pub(crate) type Calls = Queue<AgentCall>;

impl Calls {
    /// Sends a registration, after whatever part of its lists it has no room for.
    pub(crate) fn register(&self, mut register: Register) {
        while let Some(tasks) = take_surplus(&mut register.tasks) {
            self.send(Call::Inventory(Inventory { tasks, operations: Vec::new() }));
        }
        while let Some(operations) = register.report.as_mut().and_then(|report| take_surplus(&mut report.operations)) {
            self.send(Call::Inventory(Inventory { tasks: Vec::new(), operations }));
        }
        self.send(Call::Register(register));
    }

    pub(crate) fn send(&self, call: Call) {
        let bytes = match &call {
            Call::Message(message) if self.is_behind() => {
                let (framework, executor) = (&message.framework_id, &message.executor_id);
                return warn!(?framework, ?executor, "dropped an executor's message, because the master is behind");
            }
            Call::Message(message) => size_of::<Call>() + message.encoded_len(),
            _ => 0,
        };
        // If the session has just broken, the next one makes up for it.
        self.push(AgentCall { call: Some(call) }, bytes);
    }
}

/// Takes one call's worth from the front of a list, unless the whole list fits in one.
fn take_surplus<T: Message>(list: &mut Vec<T>) -> Option<Vec<T>> {
    let mut bytes = 0;
    let fitting = list.iter().position(|item| {
        bytes += item.encoded_len();
        bytes > MAX_LIST_BYTES
    })?;
    Some(list.drain(..fitting.max(1)).collect())
}

#[cfg(test)]
mod tests {
    use apportion_proto::v1::agent_call::KnownTask;
    use apportion_proto::v1::{ExecutorMessage, Launch, TaskStatus};
    use tokio_stream::StreamExt;

    use super::*;
    use crate::link::queue::MAX_UNREAD_BYTES;

    #[tokio::test]
    async fn a_large_registration_goes_in_parts_and_in_order() {
        let task = |mib: usize| KnownTask {
            launch: Some(Launch { name: "x".repeat(mib << 20), ..Launch::default() }),
            state: 0,
        };
        let (calls, stream) = Calls::open();
        calls.register(Register { tasks: [5, 6, 7, 17, 1, 2].map(task).into(), ..Register::default() });
        drop(calls);

        let sizes = |call: AgentCall| match call.call {
            Some(Call::Inventory(Inventory { tasks, .. }) | Call::Register(Register { tasks, .. })) => {
                Vec::from_iter(tasks.iter().map(|task| task.encoded_len() >> 20))
            }
            other => panic!("unexpected {other:?}"),
        };
        assert_eq!(stream.map(sizes).collect::<Vec<_>>().await, [&[5, 6][..], &[7], &[17], &[1, 2]]);
    }

    #[tokio::test]
    async fn a_master_that_is_behind_misses_messages_and_no_update() {
        let (calls, mut stream) = Calls::open();
        let message = |id: &str| {
            let data = vec![0; MAX_UNREAD_BYTES / 2];
            Call::Message(ExecutorMessage { executor_id: id.into(), data, ..ExecutorMessage::default() })
        };
        ["a", "b", "dropped"].into_iter().for_each(|id| calls.send(message(id)));
        calls.send(Call::Update(TaskStatus { task_id: "update".into(), ..TaskStatus::default() }));
        let first = stream.next().await;
        calls.send(message("c"));
        drop(calls);

        let name = |call: AgentCall| match call.call {
            Some(Call::Message(message)) => message.executor_id,
            Some(Call::Update(update)) => update.task_id,
            other => panic!("unexpected {other:?}"),
        };
        let heard = first.into_iter().chain(stream.collect::<Vec<_>>().await).map(name);
        assert_eq!(Vec::from_iter(heard), ["a", "b", "update", "c"]);
    }
}
