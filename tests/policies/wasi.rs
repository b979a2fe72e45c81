//! What a component gets of WASI: the round's clock, seeded random numbers, the log, and nothing else.

use apportion_core::PolicyKind::Reclaimer;
use apportion_core::Time;
use apportion_core_kit::RUNTIME;
use apportion_core_kit::rogue::{Rogue, rogue};
use apportion_runtime::{Code, Policies, Settings};

/// Parts of WASI, in more than one version, as when a toolchain links libraries of different ages.
const WORLD: &str = "
    package wasi:io@0.2.0 {
        interface error { resource error; }
        interface poll {
            resource pollable { ready: func() -> bool; block: func(); }
            poll: func(in: list<borrow<pollable>>) -> list<u32>;
        }
        interface streams {
            use error.{error};
            variant stream-error { last-operation-failed(error), closed }
            resource input-stream { blocking-read: func(len: u64) -> result<list<u8>, stream-error>; }
            resource output-stream { write: func(contents: list<u8>) -> result<_, stream-error>; }
        }
    }
    package wasi:cli@0.2.3 {
        interface environment { get-environment: func() -> list<tuple<string, string>>; }
        interface exit { exit: func(status: result); }
        interface stdin { use wasi:io/streams@0.2.0.{input-stream}; get-stdin: func() -> input-stream; }
        interface stdout { use wasi:io/streams@0.2.0.{output-stream}; get-stdout: func() -> output-stream; }
        interface stderr { use wasi:io/streams@0.2.0.{output-stream}; get-stderr: func() -> output-stream; }
    }
    package wasi:clocks@0.2.6 {
        interface wall-clock { record datetime { seconds: u64, nanoseconds: u32 } now: func() -> datetime; }
        interface monotonic-clock {
            use wasi:io/poll@0.2.0.{pollable};
            now: func() -> u64;
            subscribe-duration: func(when: u64) -> pollable;
        }
    }
    package wasi:random@0.2.0 { interface random { get-random-bytes: func(len: u64) -> list<u8>; } }
    package wasi:filesystem@0.2.0 {
        interface types { resource descriptor; }
        interface preopens { use types.{descriptor}; get-directories: func() -> list<tuple<descriptor, string>>; }
    }
    package wasi:sockets@0.2.0 {
        interface tcp-create-socket {
            resource tcp-socket;
            enum error-code { unknown, access-denied }
            enum ip-address-family { ipv4, ipv6 }
            create-tcp-socket: func(address-family: ip-address-family) -> result<tcp-socket, error-code>;
        }
    }
    world reclaimer {
        import wasi:cli/environment@0.2.3;
        import wasi:cli/exit@0.2.3;
        import wasi:cli/stdin@0.2.3;
        import wasi:cli/stdout@0.2.3;
        import wasi:cli/stderr@0.2.3;
        import wasi:clocks/wall-clock@0.2.6;
        import wasi:clocks/monotonic-clock@0.2.6;
        import wasi:random/random@0.2.0;
        import wasi:filesystem/preopens@0.2.0;
        import wasi:sockets/tcp-create-socket@0.2.0;";

const IMPORTS: &str = r#"
    (import "wasi:io/poll@0.2.0" "[method]pollable.block" (func $block (param i32)))
    (import "wasi:io/poll@0.2.0" "poll" (func $poll (param i32 i32 i32)))
    (import "wasi:io/streams@0.2.0" "[method]input-stream.blocking-read" (func $read (param i32 i64 i32)))
    (import "wasi:io/streams@0.2.0" "[method]output-stream.write" (func $write (param i32 i32 i32 i32)))
    (import "wasi:cli/environment@0.2.3" "get-environment" (func $environment (param i32)))
    (import "wasi:cli/exit@0.2.3" "exit" (func $exit (param i32)))
    (import "wasi:cli/stdin@0.2.3" "get-stdin" (func $stdin (result i32)))
    (import "wasi:cli/stdout@0.2.3" "get-stdout" (func $stdout (result i32)))
    (import "wasi:cli/stderr@0.2.3" "get-stderr" (func $stderr (result i32)))
    (import "wasi:clocks/wall-clock@0.2.6" "now" (func $wall (param i32)))
    (import "wasi:clocks/monotonic-clock@0.2.6" "now" (func $monotonic (result i64)))
    (import "wasi:clocks/monotonic-clock@0.2.6" "subscribe-duration" (func $timer (param i64) (result i32)))
    (import "wasi:random/random@0.2.0" "get-random-bytes" (func $random (param i64 i32)))
    (import "wasi:filesystem/preopens@0.2.0" "get-directories" (func $directories (param i32)))
    (import "wasi:sockets/tcp-create-socket@0.2.0" "create-tcp-socket" (func $socket (param i32 i32)))"#;

/// Runs these instructions in a round at 12.345 s, and returns the cause if they fail.
fn run_seeded(decide: &str, seed: u64) -> Result<(), String> {
    let plugin = Rogue { imports: IMPORTS, rewrite: ("world reclaimer {", WORLD), ..rogue(Reclaimer, decide) }.plugin();
    let policies = Policies::around(Reclaimer, [plugin.clone(), plugin.clone(), plugin], seed);
    policies.preview(Vec::new(), Time::from_millis(12_345)).map(drop).map_err(|fault| fault.cause)
}

fn run(decide: &str) -> Result<(), String> {
    run_seeded(decide, 0)
}

/// Makes a call that answers at address 1024, and fails unless each of these offsets then holds its number.
#[track_caller]
fn assert_answers(call: &str, expected: &[(&str, u32, u32)]) {
    let check = |(load, offset, value): &(&str, u32, u32)| {
        format!("(if (i32.ne (i32.{load} offset={offset} (i32.const 1024)) (i32.const {value})) (then unreachable))")
    };
    let checks: String = expected.iter().map(check).collect();
    let spoil = "(memory.fill (i32.const 1024) (i32.const 255) (i32.const 16))";
    assert_eq!(run(&format!("{spoil} ({call} (i32.const 1024)) {checks}")), Ok(()), "{call}");
}

#[test]
fn there_are_no_files_sockets_environment_or_input() {
    assert_answers("call $directories", &[("load", 4, 0)]);
    assert_answers("call $environment", &[("load", 4, 0)]);
    // The second case of each error: `access-denied` and `closed`.
    assert_answers("call $socket (i32.const 0)", &[("load8_u", 0, 1), ("load8_u", 4, 1)]);
    assert_answers("call $read (call $stdin) (i64.const 1)", &[("load8_u", 0, 1), ("load8_u", 4, 1)]);
}

#[test]
fn both_clocks_read_the_rounds_time_and_an_endless_sleep_returns_at_once() {
    assert_answers("call $wall", &[("load", 0, 12), ("load", 8, 345_000_000)]);
    let sleep = "(call $block (call $timer (i64.const -1)))
        (i32.store (i32.const 2048) (call $timer (i64.const -1)))
        (call $poll (i32.const 2048) (i32.const 1) (i32.const 1024))
        (if (i32.ne (i32.load (i32.const 1028)) (i32.const 1)) (then unreachable))
        (if (i64.ne (call $monotonic) (i64.const 12345000000)) (then unreachable))";
    assert_eq!(run(sleep), Ok(()));
}

#[test]
fn the_clock_moves_with_the_rounds() {
    let decide = "(if (i64.ne (i64.div_u (call $monotonic) (i64.const 1000000)) (local.get 0)) (then unreachable))";
    let plugin = Rogue { imports: IMPORTS, rewrite: ("world reclaimer {", WORLD), ..rogue(Reclaimer, decide) }.plugin();
    let mut rig = apportion_core_kit::Rig::under(apportion_core_kit::defaults_with(plugin));
    for _ in 0..3 {
        assert!(rig.propose().faults().is_empty());
        rig.pass(std::time::Duration::from_secs(7));
    }
}

#[test]
fn the_same_seed_gives_the_same_random_numbers() {
    let print = "(call $random (i64.const 64) (i32.const 1024))
        (call $write (call $stderr) (i32.load (i32.const 1024)) (i32.const 64) (i32.const 1024)) unreachable";
    assert_eq!(run_seeded(print, 1), run_seeded(print, 1));
    assert_ne!(run_seeded(print, 1), run_seeded(print, 2));
}

#[test]
fn what_a_failed_call_wrote_to_stderr_is_its_cause() {
    let write = |stream| format!("(call $write (call {stream}) (i32.const 400) (i32.const 14) (i32.const 1024))");
    let cause = run(&format!("{} unreachable", write("$stderr"))).unwrap_err();
    assert!(cause.starts_with("last words") && !cause.contains('\x1b'), "{cause:?}");
    let cause = run(&format!("{} (call $exit (i32.const 1))", write("$stderr"))).unwrap_err();
    assert!(cause.starts_with("it exited: last words"), "{cause}");
    assert!(run(&format!("{} unreachable", write("$stdout"))).unwrap_err().starts_with("wasm trap"));
}

#[test]
fn the_hosts_work_for_one_call_is_bounded() {
    let cause = run("(call $random (i64.const -1) (i32.const 1024))").unwrap_err();
    assert_eq!(cause, "it asked for over 1048576 random bytes at once");
    let cause = run("(call $write (call $stdout) (i32.const 0) (i32.const 65537) (i32.const 1024))").unwrap_err();
    assert_eq!(cause, "it wrote more at once than `check-write` allows");
}

#[test]
fn an_import_is_refused_before_compiling_with_the_way_out() {
    for import in ["wasi:keyvalue/store@0.2.0", "wasi:cli/stdout@0.3.0"] {
        // The module is not valid, which only compiling would find.
        let text = format!(
            r#"(component (import "{import}" (instance)) (core module (func (result i32)))
                (instance $it) (export "apportion:policy/reclaiming@1.1.0" (instance $it)))"#
        );
        let code = Code::new("it", wat::parse_str(text).unwrap());
        let error = RUNTIME.load_code(Reclaimer, &code, &Settings::new()).unwrap_err().to_string();
        assert!(error.contains(&format!("it imports {import}, which no reclaimer may use; build it to")), "{error}");
    }
}
