//! Bringing tasks' output to the terminal, for `run` and `logs`.
//!
//! A [`JobWatch`] says which tasks there are, a [`Relay`] gives each a [`TaskOutput`] to read, and
//! the [`Console`] writes what they read.

mod console;
mod json;
mod lines;
mod notices;
mod relay;
mod task_output;
mod watch;

pub(crate) use console::{Console, Stream};
pub(crate) use json::JsonLogs;
pub(crate) use lines::Lines;
pub(crate) use relay::{Delivery, Relay};
pub(crate) use task_output::{TaskOutput, forgotten_note, has_ended, may_have_output};
pub(crate) use watch::{JobWatch, call_patiently, exit_code_of, job_has_ended, may_pass};
