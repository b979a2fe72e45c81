//! Policies with a flaw, which `plugin check` must find and describe.

use super::{Project, assert_found, assert_passes, build_rust, finish};
use crate::process::apportion;

/// The number of the line that has `text`.
fn line_of(source: &str, text: &str) -> usize {
    source.lines().position(|line| line.contains(text)).unwrap() + 1
}

#[test]
#[ignore = "needs a WebAssembly toolchain"]
fn each_flaw_of_a_rust_allocator_is_found() {
    let source = include_str!("flawed/allocator.rs");
    let file = build_rust("flawed", source);
    assert_passes(&format!("{file} --set flaw=none"));
    let place = format!("src/lib.rs:{}", line_of(source, "panic!"));
    for (flaw, kind, words) in [
        (
            "limits",
            "invalid_proposal",
            &["a grant past a limit", "Refused: place a task of", "when the round began"][..],
        ),
        ("panic", "fault", &["no gangs, please", &place]),
        ("gangs", "starvation", &["as a gang: gangs are not served"]),
        ("frameworks", "starvation", &["was offered nothing"]),
        ("alarm", "speed", &["in which no time passed"]),
        ("loop", "speed", &["sandbox.call_timeout"]),
    ] {
        assert_found(&format!("{file} --set flaw={flaw}"), kind, words);
    }
}

#[test]
#[ignore = "needs Python"]
fn a_python_exception_and_its_place_reach_the_author_in_the_long_run() {
    let (project, source) = (Project::new("flawed", "placer", "python"), include_str!("flawed/placer.py"));
    project.write("policy.py", source);
    let file = project.build();
    let place = format!("policy.py:{} in score", line_of(source, "1 / "));
    assert_found(&format!("{file} --set flaw=divide"), "fault", &["ZeroDivisionError", &place]);
    assert_found(&format!("{file} --set flaw=open"), "fault", &["FileNotFoundError", "prices.csv"]);
    assert_found(&format!("{file} --set flaw=import"), "fault", &["import it at the top of a module"]);
    finish(&mut apportion(&format!("plugin check {file} --set flaw=3"))).assert_error("flaw: expected str, not 3");

    let exit = finish(&mut apportion(&format!("plugin check {file} --seed 0 --agents 1 --log")));
    assert!(exit.stderr.contains("INFO printed") && exit.stderr.contains("WARN logged at 0.0"), "{exit:?}");
    assert!(exit.success().contains("its decisions depend on its seed"));
}
