//! What standard toolchains build imports all of WASI, and gets nothing by it.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;

use super::{Project, assert_found, finish};
use crate::process::apportion;

#[test]
#[ignore = "needs Python"]
fn python_gets_no_files_sockets_environment_or_sleep_in_the_long_run() {
    let project = Project::new("prying", "placer", "python");
    project.write("policy.py", include_str!("flawed/prying.py"));
    project.write("notes", "mine");
    let (file, notes, listener) = (project.build(), project.dir.join("notes"), listen());
    let port = listener.local_addr().unwrap().port();
    let line = format!("plugin inspect {file} --set file={} --set port={port}", notes.display());
    let [first, second] = [(); 2].map(|()| finish(apportion(&line).env("SECRET", "x")));

    first.assert_error(
        "read=FileNotFoundError write=FileNotFoundError connect=PermissionError secret=None sleep=None time=0.0 random=(0.",
    );
    assert_eq!(first.stderr, second.stderr, "the same seed gives the same random numbers");
    assert_eq!(fs::read_to_string(notes).unwrap(), "mine");
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
#[ignore = "needs Node.js"]
fn javascript_gets_no_http_or_sleep_and_its_exceptions_reach_the_author_in_the_long_run() {
    let project = Project::new("prying", "placer", "js");
    project.write("policy.js", include_str!("flawed/prying.js"));
    fs::remove_file(project.dir.join("tsconfig.json")).unwrap();
    let (file, listener) = (project.build(), listen());
    let line = format!("plugin inspect {file} --set port={}", listener.local_addr().unwrap().port());
    let [first, second] = [(); 2].map(|()| finish(&mut apportion(&line)));

    first.assert_error("fetch=refused time=0 random=0.");
    assert_eq!(first.stderr, second.stderr, "the same seed gives the same random numbers");
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_found(&file, "fault", &["no score", "score@policy.js"]);
}

fn listen() -> TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    listener
}
