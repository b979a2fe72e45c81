//! `run --tty`, typed at through a real terminal.

use std::process::Command;

use crate::fixture::Cluster;
use crate::process::Process;

/// Runs its arguments on a terminal. Each `expect` reads until its text has come.
pub(crate) const TYPIST: &str = r#"
import fcntl, os, pty, struct, sys, termios
pid, terminal = pty.fork()
if pid == 0:
    fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("4H", 31, 97, 0, 0))
    os.execv(sys.argv[1], sys.argv[1:])
seen = b""
def expect(text):
    global seen
    while text not in seen:
        seen += os.read(terminal, 4096)
        print(seen[-200:], file=sys.stderr)
    seen = seen.split(text, 1)[1]
def enter(keys, answer):
    os.write(terminal, keys)
    expect(answer)
expect(b"ready> ")
enter(b"stty size; echo $TERM\r", b"31 97\r\nvt220\r\n")
enter(b"while [ \"$(stty size)\" = '31 97' ]; do sleep 0.1; done; stty size\r", b"done")
fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 50, 132, 0, 0))
expect(b"50 132")
enter(b"sh -c 'echo asleep$((1+1)); exec sleep 600'\r", b"asleep2")
enter(b"\x1a", b"Stopped")
enter(b"kill -KILL %1; sh -c 'echo asleep$((1+2)); exec sleep 600'\r", b"asleep3")
enter(b"\x03", b"ready> ")
os.write(terminal, b"exit 7\r")
code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
print(code, bool(termios.tcgetattr(terminal)[3] & termios.ECHO))
"#;

#[test]
fn a_shell_has_job_control_and_our_size_and_the_terminal_is_put_back() {
    let cluster = Cluster::start(&["cpus:1"]);
    let mut python = Command::new("python3");
    python.args(["-c", TYPIST, env!("CARGO_BIN_EXE_apportion"), "run", "--tty", "--env", "PS1=ready> "]);
    python.args(["--", "bash", "--norc"]).env("APPORTION_MASTER", &cluster.address).env("TERM", "vt220");
    assert_eq!(Process::spawn(&mut python).wait().success(), "7 True\n");
}

#[test]
fn a_terminal_needs_none_at_this_end() {
    let cluster = Cluster::start(&["cpus:1"]);
    let run = cluster.run("run --tty -- sh -c test -t 0 -a -t 1 -a -t 2 && stty size; cat");
    assert_eq!(run.success(), "24 80\r\n");
}
