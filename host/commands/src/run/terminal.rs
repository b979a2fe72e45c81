//! The command's own terminal, while it stands for a task's.

use std::io;
use std::sync::OnceLock;

use apportion_types::TerminalSize;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

/// The modes to go back to. There is one terminal, so there is one of these.
static COOKED: OnceLock<Termios> = OnceLock::new();

/// Puts the terminal back as it was, if [`make_raw`] has changed it.
pub(super) struct Restore;

impl Drop for Restore {
    fn drop(&mut self) {
        // Nothing can be done for a terminal that has gone.
        let _ = COOKED.get().map(|modes| tcsetattr(io::stdin(), OptionalActions::Drain, modes));
    }
}

/// The usual 24 by 80 if there is no terminal, or it has no size.
pub(super) fn size() -> TerminalSize {
    let size = tcgetwinsize(io::stdin()).or_else(|_| tcgetwinsize(io::stdout())).ok();
    let size = size.filter(|size| size.ws_row > 0 && size.ws_col > 0);
    size.map_or(TerminalSize { rows: 24, columns: 80 }, |size| TerminalSize { rows: size.ws_row, columns: size.ws_col })
}

/// Has every key go to the task, Ctrl-C too. So this waits until the task runs, and the job can be killed until then.
pub(super) fn make_raw() {
    if let Ok(modes) = tcgetattr(io::stdin()) {
        let mut raw = COOKED.get_or_init(|| modes).clone();
        raw.make_raw();
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &raw);
    }
}
