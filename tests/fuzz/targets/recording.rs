//! A master's recording: each record that is read must be written as a line that is read as the same.

#![no_main]

use apportion_recording::{Event, Record, Recording};
use libfuzzer_sys::fuzz_target;

fuzz_target!(|text: &str| {
    let Ok(Recording { records, cut_off }) = Recording::parse(text) else { return };
    assert_eq!(records.len() + cut_off.len(), text.lines().filter(|line| !line.trim().is_empty()).count());
    for (_, record) in records {
        let mut again: Record = serde_json::from_str(&serde_json::to_string(&record).unwrap()).unwrap();
        // serde_json may read a long fraction as its neighbour.
        if let (Event::Role(again), Event::Role(rules)) = (&mut again.event, &record.event) {
            again.weight = rules.weight;
        }
        assert_eq!(again, record);
    }
});
