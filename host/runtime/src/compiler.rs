//! Compiling in a child process. Nothing can interrupt the compiler or cap its memory from within.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rustix::process::{Resource, Signal, getrlimit, nice, set_parent_process_death_signal};
use wasmtime::component::Component;
use wasmtime::{Config, Engine};

use crate::{Code, Limits};

const HIDDEN_ARGUMENT: &str = "__compile";
const WATCH_INTERVAL: Duration = Duration::from_millis(5);
/// Rounds and the API come first.
const NICENESS: i32 = 5;

static CAN_BE_THE_CHILD: AtomicBool = AtomicBool::new(false);

/// Compiles a component and exits, if this process was started for that. Otherwise it returns at once.
///
/// Call it first in `main`. A program that does not compiles in its own process, without limits.
pub fn compile_if_asked() {
    if env::args_os().nth(1).is_none_or(|argument| argument != HIDDEN_ARGUMENT) {
        return CAN_BE_THE_CHILD.store(true, Ordering::Relaxed);
    }
    let (_, _) = (set_parent_process_death_signal(Some(Signal::KILL)), nice(NICENESS));
    let compile = || -> wasmtime::Result<()> {
        let mut bytes = Vec::new();
        io::stdin().read_to_end(&mut bytes)?;
        let mut out = io::stdout();
        Ok(out.write_all(&engine()?.precompile_component(&bytes)?).and_then(|()| out.flush())?)
    };
    std::process::exit(compile().inspect_err(|error| eprint!("{error:#}")).is_err().into());
}

/// Enough for the policies in force, a swap, the shadows and dry runs, each with several memories.
const ROOMY_ADDRESS_SPACE: u64 = 512 << 30;

pub(crate) fn engine() -> wasmtime::Result<Engine> {
    let mut config = Config::new();
    config.epoch_interruption(true).concurrency_support(false).wasm_memory64(false);
    // The same inputs must give the same decisions on any machine.
    config.cranelift_nan_canonicalization(true).wasm_relaxed_simd(false);
    // Each memory reserves 4 GiB of address space to spare its code the bounds checks. Where `ulimit -v` leaves no room
    // for that, it takes only what it grows to.
    if getrlimit(Resource::As).current.is_some_and(|bytes| bytes < ROOMY_ADDRESS_SPACE) {
        config.memory_reservation(0).memory_reservation_for_growth(64 << 20).memory_guard_size(64 << 10);
    }
    Engine::new(&config)
}

#[allow(unsafe_code, reason = "wasmtime cannot check machine code")]
pub(crate) fn compile(engine: &Engine, code: &Code, limits: &Limits) -> Result<Component, String> {
    let invalid = |cause: &str| format!("it is not a valid component: {cause}");
    let bytes = code.bytes();
    // The last resort after a quarantine must not depend on a limit, or on being able to start a process.
    if code.is_shipped() || !CAN_BE_THE_CHILD.load(Ordering::Relaxed) {
        return Component::from_binary(engine, bytes).map_err(|error| invalid(&format!("{error:#}")));
    }
    // By this path it is the very same program, even if an upgrade has replaced the file.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("apportion").arg(HIDDEN_ARGUMENT).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(|error| format!("the compiler cannot be started: {error}"))?;
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (status, compiled, complaint) = thread::scope(|scope| {
        scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(bytes)));
        let (compiled, complaint) = (scope.spawn(|| read_all(stdout)), scope.spawn(|| read_all(stderr)));
        let status = watch(&mut child, limits).inspect_err(|_| drop((child.kill(), child.wait())));
        (status, compiled.join().unwrap_or_default(), complaint.join().unwrap_or_default())
    });
    match status? {
        // SAFETY: these bytes come straight from our own compiler.
        status if status.success() => unsafe { Component::deserialize(engine, compiled) }.map_err(|e| format!("{e:#}")),
        status if status.code() == Some(1) => Err(invalid(&String::from_utf8_lossy(&complaint))),
        status => Err(format!("the compiler ended with {status}")),
    }
}

fn read_all(pipe: Option<impl Read>) -> Vec<u8> {
    let mut bytes = Vec::new();
    // What is cut short fails to load.
    let _ = pipe.map(|mut pipe| pipe.read_to_end(&mut bytes));
    bytes
}

/// Waits for the child, until it goes past a limit.
fn watch(child: &mut Child, limits: &Limits) -> Result<ExitStatus, String> {
    let (started, Limits { compile_timeout, compile_memory_mib, .. }) = (Instant::now(), limits);
    loop {
        if let Some(status) = child.try_wait().map_err(|error| error.to_string())? {
            return Ok(status);
        }
        if started.elapsed() > *compile_timeout {
            return Err(format!("compiling it took longer than {compile_timeout:?} (sandbox.compile_timeout)"));
        }
        if resident_kib(child.id()).is_some_and(|kib| kib >> 10 > u64::from(*compile_memory_mib)) {
            return Err(format!("compiling it took more than {compile_memory_mib} MiB (sandbox.compile_memory_mib)"));
        }
        thread::sleep(WATCH_INTERVAL);
    }
}

fn resident_kib(process: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok()
}
