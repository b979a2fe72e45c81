use std::collections::BTreeMap;

use super::*;
use crate::compare::measure::Metric;
use crate::testing::Blind;

const HOSTILE: &str = "=<script>\u{1b}";

/// With a row that ran and one that failed.
fn report() -> Report {
    let trace = trace("cpus\n4", "run_time,cpus,role\n10,4,<i>\n10,4,b\n10,9,b", "");
    let mut report = Report::new(HOSTILE, &trace, None, &[1]);
    report.results.push(row([HOSTILE, "x", "p"], replay(&trace, policies("fifo")).map(|run| vec![run])));
    assert!(!report.has_failures());
    report.results.push(row(["bad", "x", "p"], replay(&trace, Blind::FAULTY).map(|run| vec![run])));
    assert!(report.has_failures());
    report.conclude();
    report
}

#[test]
fn a_failed_run_has_the_cause_and_no_metrics_and_skipped_rows_are_explained() {
    let (report, error) = (report(), "at 0 s: the allocator broken failed: it trapped");
    let json = json!(report);
    assert_eq!((&json["results"][1]["metrics"], &json["results"][1]["error"]), (&Value::Null, &json!(error)));
    assert_eq!(json["results"][0]["roles"]["b"], json!({"jobs": 1.0, "mean_wait_s": 10.0, "max_wait_s": 10.0}));
    assert_eq!(json["skipped"], json!([{"cause": "fits_no_node", "rows": 1, "first_line": 4}]));
    for text in [report.to_string(), report.to_html()] {
        assert!(
            text.contains(error) && text.contains("Skipped 1 row, first on line 4: the job fits no node."),
            "{text}"
        );
    }
}

#[test]
fn names_stay_text() {
    let report = report();
    let (table, html) = (report.to_string(), report.to_html());
    let csv = String::from_utf8(report.to_csv().unwrap()).unwrap();
    assert!(![&table, &html, &csv].iter().any(|text| text.contains('\u{1b}')));
    assert!(!html.contains("<script") && !html.contains("<i>") && html.contains("&lt;i&gt;"), "{html}");
    assert!(csv.lines().nth(1).unwrap().starts_with("'=<script>"), "{csv}");
}

#[test]
fn the_page_refers_to_nothing_outside_itself() {
    let html = report().to_html();
    assert!(html.contains("<polyline"));
    for reference in ["src=", "href=", "url(", "@import", "NaN"] {
        assert!(!html.contains(reference), "{reference}");
    }
}

#[test]
fn metrics_are_averaged_over_seeds_with_their_spread() {
    let run = |wait| Measured { metrics: BTreeMap::from([(Metric::MeanWait, wait)]), ..Measured::default() };
    let mut report = Report::new("w", &Trace::default(), None, &[1, 2, 3]);
    report.results.push(row(["a", "x", "p"], Ok(vec![run(2.0), run(6.0), run(4.0)])));
    let result = &json!(report)["results"][0];
    assert_eq!(result["metrics"]["mean_wait_s"], 4.0);
    assert_eq!(result["spread"]["mean_wait_s"], json!({"std_dev": 2.0, "min": 2.0, "max": 6.0}));
    assert!(report.to_string().contains("4.0 ±2.0 s"), "{report}");
    assert!(report.to_csv().unwrap().ends_with(b"\na,x,p,4,2,2,6,,1,,,\n"));
}

#[test]
fn a_file_that_is_no_plugin_fails_its_own_row_only() {
    let not_a_plugin = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    let command = command(&format!("--fill 20 --jobs 20 --seeds 2 --allocator fifo --placer {not_a_plugin},pack"));
    let results = json!(command.compare().unwrap().0)["results"].take();
    assert!(results[0]["error"].as_str().unwrap().contains("not a WebAssembly file"), "{results}");
    assert!(results[1]["metrics"]["gpu_allocation_pct"].as_f64().unwrap() > 15.0, "{results}");
}
