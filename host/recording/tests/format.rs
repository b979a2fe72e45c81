//! `version-1.jsonl` stands for the files that users have. It must never be edited to make a test pass.

use std::fs;

use apportion_recording::{Event, ReadError, Recording, Writer};
use tempfile::TempDir;

const VERSION_1: &str = include_str!("version-1.jsonl");

#[test]
fn version_1_is_read_and_written_without_change() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("recording");
    let mut records = Recording::parse(VERSION_1).unwrap().records.into_iter().map(|(_, record)| record);
    let writer = Writer::open(&path, records.next().unwrap().at).unwrap();
    records.for_each(|record| writer.record(record.at, record.event));
    drop(writer);
    assert_eq!(fs::read_to_string(path).unwrap(), VERSION_1);
}

#[test]
fn a_recording_may_be_cut_off_anywhere_after_its_first_line() {
    for end in VERSION_1.find('\n').unwrap()..VERSION_1.len() {
        let text = String::from_utf8_lossy(&VERSION_1.as_bytes()[..end]);
        let Recording { records, cut_off } = Recording::parse(&text).unwrap();
        assert_eq!((records.len(), records.len() + cut_off.len()), (text.matches('}').count(), text.lines().count()));
    }
}

#[test]
fn a_master_adds_to_a_recording_that_was_cut_off() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("recording");
    fs::write(&path, &VERSION_1[..80]).unwrap();
    drop(Writer::open(&path, 7).unwrap());
    let Recording { records, cut_off } = Recording::parse(&fs::read_to_string(path).unwrap()).unwrap();
    assert_eq!((cut_off, records[1].0, records[1].1.at), (vec![2], 3, 7));
}

#[test]
fn a_master_leaves_alone_a_file_that_is_not_its_to_write() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("file");
    for (text, cause) in [("notes\n", "not a recording"), (r#"{"type":"recording","version":2}"#, "of version 2")] {
        fs::write(&path, text).unwrap();
        assert!(Writer::open(&path, 0).unwrap_err().to_string().contains(cause));
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
    }
    let path = dir.path().join("shared");
    let _first = Writer::open(&path, 0).unwrap();
    assert!(Writer::open(&path, 0).unwrap_err().to_string().contains("another master"));
}

#[test]
fn new_fields_and_events_are_passed_over_but_a_new_version_is_refused() {
    let text = r#"{"at":0,"type":"recording","version":1,"new":1}
        {"at":1,"type":"eclipse","total":true}"#;
    assert_eq!(Recording::parse(text).unwrap().records[1].1.event, Event::Unknown);
    let newer = format!("{text}\n{}", r#"{"at":2,"type":"recording","version":2}"#);
    assert_eq!(Recording::parse(&newer).unwrap_err(), ReadError::TooNew { line: 3, version: 2 });
}

#[test]
fn damage_in_the_middle_is_refused_with_its_line() {
    for (from, to, start) in [(r#""cpus:8"}"#, "", "line 2: EOF"), ("\"count\":2", "\"count\":-2", "line 4: invalid")] {
        let error = Recording::parse(&VERSION_1.replace(from, to)).unwrap_err().to_string();
        assert!(error.starts_with(start), "{error}");
    }
}
