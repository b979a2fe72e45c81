//! The files that `compare` reads: nothing may panic, and an error must be safe to print.

#![no_main]

use apportion_sim::check_trace;
use libfuzzer_sys::fuzz_target;

const JOBS: &str = include_str!("../seeds/trace/sacct.psv");
const NODES: &str = include_str!("../seeds/trace/sinfo.txt");

fuzz_target!(|text: &str| {
    for (nodes, jobs) in [("", text), (NODES, text), (text, JOBS)] {
        if let Err(error) = check_trace(nodes, jobs) {
            assert!(!format!("{error:#}").contains(char::is_control), "{error:?}");
        }
    }
});
