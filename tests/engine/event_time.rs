//! Watermarks, windows, and state that meets a changed query.

use std::collections::BTreeMap;

use crate::lab::*;

/// The start of an hour.
const T0: i64 = 1_700_002_800_000;
const MINUTE: i64 = 60_000;

fn windows_of(size: &str) -> String {
    format!(
        "SELECT window_start, count(*) AS n FROM tumble(t, ts, INTERVAL '{size}') GROUP BY window_start, window_end"
    )
}

/// Counts the records of each minute.
pub fn counting_minutes(job: Job) -> Job {
    job.with_source(json!({"schema": "ts TIMESTAMP", "event_time": "ts"})).with(json!({"sql": windows_of("1 minute")}))
}

/// Records dated that many milliseconds after `T0`.
pub fn events(times: impl IntoIterator<Item = i64>) -> impl Iterator<Item = String> {
    times.into_iter().map(|time| format!(r#"{{"ts":{}}}"#, T0 + time))
}

/// Each window's minute after `T0`, and its count.
pub fn counts(rows: &[Value]) -> Vec<(i64, i64)> {
    sorted(rows.iter().map(|row| ((millis(&row["window_start"]) - T0) / MINUTE, number(&row["n"]))))
}

#[test]
fn partitions_without_data_hold_the_watermark_by_name_until_they_go_idle() {
    let topic = kafka().topic(3);
    kafka().send_to(&topic, 1, events([0, 1, MINUTE, 2 * MINUTE]));
    let job = counting_minutes(Job::reading(&topic)).with_source(json!({"idle_after": "1h"}));
    let mut process = job.start(&[]);
    let status = process.wait_for_status("the records to be read", |status| status["totals"]["input_rows"] == 4);
    assert!([0, 2].contains(&number(&status["watermark_held_by"]["index"])), "{status}");
    let shown = Running::spawn(job.command("status").args(["--http", &process.http])).finish().succeeds().stdout;
    assert!(shown.lines().any(|line| line.contains("watermark") && line.contains(&topic)), "{shown}");
    assert!(process.stop().rows().is_empty());

    let job = job.with_source(json!({"idle_after": "500ms"}));
    let mut process = job.start(&[]);
    process.wait_for("two windows to close", |process| process.rows().len() >= 2);
    assert_eq!(counts(&process.stop().rows()), [(0, 2), (1, 1)]);
}

#[test]
fn a_dense_and_a_sparse_partition_of_one_hour_give_the_result_of_one_big_batch() {
    let topic = kafka().topic(2);
    let [dense, sparse] = [1_000_000, 100].map(|count| (0..count).map(move |index| index * 60 * MINUTE / count));
    kafka().send_to(&topic, 0, events(dense.clone()));
    kafka().send_to(&topic, 1, events(sparse.clone()));
    let mut expected = BTreeMap::new();
    dense.chain(sparse).for_each(|time| *expected.entry(time / MINUTE).or_default() += 1);

    let job = counting_minutes(Job::reading(&topic)).with_cap(10_000).with_source(json!({"idle_after": "10ms"}));
    let rows = job.start(&["--drain"]).finish().succeeds().rows();
    assert_eq!(counts(&rows), Vec::from_iter(expected));
    assert_eq!(job.total("late_rows"), 0);
    let closing_batches = job.batches().iter().filter(|batch| number(&batch["output_rows"]) > 0).count();
    assert!(closing_batches > 30, "windows closed in only {closing_batches} batches");
}

#[test]
fn events_dated_tomorrow_or_in_9999_do_not_move_the_watermark() {
    let topic = kafka().topic(1);
    let tomorrow = (chrono::Utc::now() + chrono::Duration::days(1)).to_rfc3339();
    kafka().send(&topic, events([0]));
    kafka().send(&topic, [&tomorrow, "9999-12-31T23:59:59Z"].map(|time| json!({"ts": time}).to_string()));
    let job = counting_minutes(Job::reading(&topic));
    job.run(&[]).exits(3).says(&["offset 1", "max_future"]);

    let job = job.with_source(json!({"on_bad_record": "skip"}));
    assert!(job.run(&[]).succeeds().rows().is_empty());
    kafka().send(&topic, events([1, 2, MINUTE]));
    assert_eq!(counts(&job.run(&[]).succeeds().rows()), [(0, 3)]);
    assert_eq!((job.total("bad_rows"), job.total("late_rows")), (2, 0));
}

#[test]
fn swapped_aggregates_and_a_changed_filter_resume_with_their_state() {
    let topic = kafka().topic(1);
    let mut job = Job::reading(&topic).with(json!({"mode": "complete"}));
    let steps = [
        ("SELECT min(id) AS low, max(id) AS high FROM t", [1, 9], (1, 9)),
        ("SELECT max(id) AS high, min(id) AS low FROM t", [4, 5], (1, 9)),
        ("SELECT max(id) AS high, min(id) AS low FROM t WHERE id > 0", [-3, 12], (1, 12)),
    ];
    for (sql, input, (low, high)) in steps {
        job.change(json!({"sql": sql}));
        kafka().send(&topic, numbered(input));
        assert_eq!(job.run(&[]).succeeds().rows(), [json!({"low": low, "high": high})], "{sql}");
    }
}

#[test]
fn a_changed_key_is_refused_with_the_difference_shown() {
    let by =
        |key: &str| json!({"mode": "update", "sql": format!("SELECT {key} AS k, count(*) AS n FROM t GROUP BY {key}")});
    let mut job = Job::reading(&topic_of(1, 10)).with(by("id % 2"));
    job.run(&[]).succeeds();
    job.change(by("id % 77"));
    kafka().send(&job.topic, numbered([0]));
    job.run(&[]).exits(2).says(&["% 2", "% 77", "--reset-state"]);
    assert_eq!(job.run(&["--reset-state"]).succeeds().rows(), [json!({"k": 0, "n": 1})]);
}

#[test]
fn a_changed_window_size_is_refused_with_the_difference_shown() {
    let topic = kafka().topic(1);
    kafka().send(&topic, events([0, 1]));
    let mut job = counting_minutes(Job::reading(&topic)).with(json!({"sql": windows_of("17 seconds")}));
    job.run(&[]).succeeds();
    job.change(json!({"sql": windows_of("43 seconds")}));
    job.run(&[]).exits(2).says(&["17s", "43s", "--reset-state"]);

    // The refusal left the state whole.
    job.change(json!({"sql": windows_of("17 seconds")}));
    assert_eq!(job.start(&["--drain"]).finish().succeeds().rows()[0]["n"], 2);
}

#[test]
fn late_rows_are_counted_and_change_nothing() {
    let topic = kafka().topic(1);
    let job = counting_minutes(Job::reading(&topic)).with_source(json!({"lateness": "5s"}));
    kafka().send(&topic, events([0, MINUTE - 1, 2 * MINUTE + 4000]));
    assert_eq!(counts(&job.run(&[]).succeeds().rows()), [(0, 2)]);
    kafka().send(&topic, events([1, MINUTE]));
    assert_eq!(counts(&job.start(&["--drain"]).finish().succeeds().rows()), [(1, 1), (2, 1)]);
    assert_eq!(job.total("late_rows"), 1);
}

#[test]
fn short_runs_close_windows_although_one_partition_is_always_empty() {
    let topic = kafka().topic(2);
    let sql = "SELECT count(*) AS id FROM tumble(t, ts, INTERVAL '1 minute') GROUP BY window_start";
    let source = json!({"schema": "ts TIMESTAMP", "event_time": "ts", "idle_after": "20s"});
    let job = Job::reading(&topic).with_source(source).with(json!({"sql": sql}));
    kafka().send_to(&topic, 0, [r#"{"ts":0}"#, r#"{"ts":1}"#, r#"{"ts":60000}"#]);
    assert!(job.printed_ids().is_empty());
    std::thread::sleep(std::time::Duration::from_secs(20));
    kafka().send_to(&topic, 0, [r#"{"ts":120000}"#]);
    assert_eq!(job.printed_ids(), [2, 1]);
}
