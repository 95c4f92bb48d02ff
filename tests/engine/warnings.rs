//! What stops no batch, and yet must not pass in silence.

use std::fs;

use crate::lab::*;

/// Debian's `faketime`, which shows a process another date.
fn faketime() -> String {
    let folders = fs::read_dir("/usr/lib").unwrap().map(|entry| entry.unwrap().path());
    let library = folders.map(|folder| folder.join("faketime/libfaketimeMT.so.1")).find(|path| path.exists());
    library.expect("install Debian's faketime").display().to_string()
}

#[test]
fn a_clock_that_was_ahead_is_named_and_seek_sets_batch_time_back() {
    let stamps = "SELECT now() AS time FROM t";
    let windows = "SELECT window_start AS time FROM tumble(t, now(), INTERVAL '1 second') GROUP BY window_start";
    each([(stamps, false), (windows, true)], |(sql, needs_reset)| {
        let mut job = Job::reading(&topic_of(1, 1)).with(json!({"sql": sql}));
        let ahead =
            [("LD_PRELOAD", faketime()), ("FAKETIME", "+365d".into()), ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into())];
        job.variables.extend(ahead);
        job.run(&[]).succeeds();
        job.variables.clear();

        let mut process = job.start(&[]);
        let status = process.wait_for_status("the warning", |status| status["health"] == "degraded");
        assert!(status["summary"].as_str().unwrap().contains("ahead of this host's clock"), "{status}");
        process.stop().says(&["ahead of this host's clock", "tranche seek JOB.toml --to available --yes"]);

        let sought = job.call("seek", &["--to", "available", "--yes"]).succeeds();
        if needs_reset {
            sought.says(&["needs --reset-state"]);
            job.call("seek", &["--to", "available", "--yes", "--reset-state"]).succeeds();
        }
        kafka().send(&job.topic, numbered([1]));
        let finished = job.start(&["--drain"]).finish().succeeds();
        let [row] = &finished.rows()[..] else { panic!("{}", finished.stdout) };
        assert!(millis(&row["time"]) <= chrono::Utc::now().timestamp_millis() && !finished.stderr.contains("stuck"));
    });
}

#[test]
fn a_batch_that_is_mostly_bad_or_late_is_named_in_the_log_and_the_status() {
    let topic = kafka().topic(1);
    let sql = "SELECT count(*) AS n FROM tumble(t, ts, INTERVAL '1 minute') GROUP BY window_start";
    let source = json!({"schema": "ts TIMESTAMP", "event_time": "ts", "on_bad_record": "skip"});
    let job = Job::reading(&topic).with_source(source).with(json!({"sql": sql}));
    let mut process = job.start(&[]);
    let says = |words: &'static str| move |status: &Value| status["summary"].as_str().unwrap().contains(words);

    kafka().send(&topic, ["oops"]);
    process.wait_for_status("the bad batch", says("most records of a batch were bad"));
    kafka().send(&topic, [r#"{"ts":"2024-03-01T12:00:00Z"}"#]);
    process.wait_for_status("a good batch", |status| !status["watermark"].is_null() && !says("most")(status));
    kafka().send(&topic, [r#"{"ts":"2024-03-01T11:00:00Z"}"#]);
    process.wait_for_status("the late batch", says("most records of a batch were late"));
    process.stop().says(&[
        "most records of a batch were bad",
        "oops",
        "most records of a batch were late",
        "left some records out",
    ]);
}

#[test]
fn a_column_that_no_record_has_is_named_once_in_the_log_and_in_the_status_and_preview() {
    let topic = kafka().topic(1);
    kafka().send(&topic, (0..40).map(|id| format!(r#"{{"userId":{id}}}"#)));
    let job = Job::reading(&topic).with_source(json!({"schema": "USERID BIGINT"})).with_cap(10);
    job.call("preview", &[]).succeeds().says(&["USERID", "userId"]);
    let mut process = job.start(&[]);
    let status = process.wait_for_status("all rows", |status| status["totals"]["input_rows"] == 40);
    assert!(status["faults"].to_string().contains("userId"), "{status}");
    assert_eq!(process.stop().stderr.lines().filter(|line| line.contains("userId")).count(), 1);
}
