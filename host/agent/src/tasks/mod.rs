//! The tasks that the agent knows, whatever protocol launched them, and how each becomes an execution.

mod environment;
mod launcher;
pub(crate) mod native;
mod table;
mod task;

pub(crate) use self::environment::Environment;
pub(crate) use self::launcher::{Launcher, Plan};
pub(crate) use self::table::TaskTable;
pub(crate) use self::task::{MesosStatus, Progress, Status, Task, Update, now};
