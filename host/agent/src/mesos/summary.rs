//! What a registration says of each launch. It stays small whatever the launches carry.
//!
//! The master has its own copy of each, and reads the agent's only to adopt a task that its store has lost.

use apportion_mesos::internal;
use apportion_mesos::v1::{CommandInfo, ExecutorInfo, FrameworkInfo, TaskInfo};
use apportion_proto::v1::{Command, Launch};
use prost::Message;

/// The largest description of a Mesos launch that is kept whole, and the room for such in one registration.
const MAX_DESCRIPTION_BYTES: usize = 64 << 10;
const MAX_TOTAL_BYTES: usize = 1 << 20;
const MAX_NAME_CHARS: usize = 255;
const MAX_CAPABILITIES: usize = 32;

/// A launch without what only starting it takes.
pub(crate) fn summarize(launch: &Launch) -> Launch {
    let user = launch.command.as_ref().map(|command| &command.user).filter(|user| !user.is_empty());
    let command = user.map(|user| Command { user: user.clone(), ..Command::default() });
    let describe = |payload: &[u8]| {
        let Ok(mut mesos) = internal::Launch::decode(payload) else { return Vec::new() };
        mesos.group.clear();
        mesos.task_info.iter_mut().for_each(|task| (task.data, task.executor) = (None, None));
        if mesos.encoded_len() > MAX_DESCRIPTION_BYTES { bare(mesos, &launch.role) } else { mesos }.encode_to_vec()
    };
    Launch { command, mesos: launch.mesos.as_deref().map(describe), ..launch.clone() }
}

/// Cuts summaries down to names and ids, from where their descriptions have used up the room.
pub(crate) fn fit<'a>(summaries: impl Iterator<Item = &'a mut Launch>) {
    let mut total_bytes = 0;
    for summary in summaries {
        total_bytes += summary.mesos().len();
        if total_bytes > MAX_TOTAL_BYTES
            && let Some(Ok(mesos)) = summary.mesos.as_deref().map(internal::Launch::decode)
        {
            summary.mesos = Some(bare(mesos, &summary.role).encode_to_vec());
        }
    }
}

/// Keeps who and whose a launch is.
fn bare(launch: internal::Launch, role: &str) -> internal::Launch {
    let short = |name: String| name.chars().take(MAX_NAME_CHARS).collect::<String>();
    let user_of = |command: CommandInfo| CommandInfo { user: command.user.map(short), ..CommandInfo::default() };
    let mut framework = launch.framework_info;
    framework.capabilities.truncate(MAX_CAPABILITIES);
    framework.roles.retain(|it| it == role);
    internal::Launch {
        framework_info: FrameworkInfo {
            name: short(framework.name),
            user: short(framework.user),
            principal: framework.principal.map(short),
            hostname: None,
            webui_url: None,
            labels: None,
            offer_filters: Default::default(),
            ..framework
        },
        task_info: launch.task_info.map(|task| TaskInfo {
            name: short(task.name),
            task_id: task.task_id,
            agent_id: task.agent_id,
            command: task.command.map(user_of),
            ..TaskInfo::default()
        }),
        executor_info: launch.executor_info.map(|executor| ExecutorInfo {
            r#type: executor.r#type,
            executor_id: executor.executor_id,
            framework_id: executor.framework_id,
            name: executor.name.map(short),
            command: executor.command.map(user_of),
            ..ExecutorInfo::default()
        }),
        group: Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_middling_launches_are_small_together() {
        let command = CommandInfo { value: Some("x".repeat(60_000)), user: Some("ann".into()), ..Default::default() };
        let task_info = Some(TaskInfo { command: Some(command), ..TaskInfo::default() });
        let mesos = Some(internal::Launch { task_info, ..Default::default() }.encode_to_vec());
        let mut summaries = vec![summarize(&Launch { mesos, ..Launch::default() }); 2000];
        fit(summaries.iter_mut());

        assert!(summaries.iter().map(Message::encoded_len).sum::<usize>() < 2 * MAX_TOTAL_BYTES);
        let command = |it: &Launch| internal::Launch::decode(it.mesos()).unwrap().task_info.unwrap().command.unwrap();
        assert_eq!((command(&summaries[0]).value().len(), command(&summaries[1999]).user()), (60_000, "ann"));
    }
}
