//! The limits of `[rate]`, as the progress records show them.

use crate::lab::*;

fn size(task: &Value) -> i64 {
    number(&task["until"]) - number(&task["from"])
}

fn uneven_topic(first: i64, second: i64) -> String {
    let topic = kafka().topic(2);
    kafka().send_to(&topic, 0, numbered(0..first));
    kafka().send_to(&topic, 1, numbered(first..first + second));
    topic
}

/// From the first batch's time to the last one's.
fn span_millis(job: &Job) -> i64 {
    let batches = job.batches();
    millis(&batches[batches.len() - 1]["time"]) - millis(&batches[0]["time"])
}

#[test]
fn limits_for_each_partition_hold_under_every_backpressure() {
    let topic = uneven_topic(1000, 200);
    each(["adaptive", "pid", "off"], |backpressure| {
        let rate = json!({"backpressure": backpressure, "max_per_partition": 1000});
        let job = Job::reading(&topic).with(json!({"interval": "200ms", "rate": rate}));
        let job = job.with_source(json!({"max_rates": {&topic: {"1": 250}}}));
        assert_eq!(sorted(job.printed_ids()), sorted(0..1200));
        for task in job.tasks() {
            assert!(size(&task) <= [200, 50][number(&task["partition"]) as usize], "{task}");
        }
        assert!(span_millis(&job) >= 600);
    });
}

#[test]
fn with_no_interval_a_batch_takes_what_has_accrued() {
    let job = Job::reading(&topic_of(1, 1000)).discarding().with(json!({"rate": {"max_per_partition": 400}}));
    job.run(&[]).succeeds();
    job.assert_ranges_tile(&[1000]);
    assert!(job.tasks().iter().all(|task| size(task) <= 400));
    assert!(span_millis(&job) >= 1450, "600 records past the first second's take 1.5 s");
}

#[test]
fn pid_starts_at_its_initial_rate_and_shares_it_by_lag() {
    let rate = json!({"backpressure": "pid", "pid": {"initial_rate": 400, "min_rate": 2000}});
    let job = Job::reading(&uneven_topic(3000, 1000)).discarding().with(json!({"interval": "500ms", "rate": rate}));
    job.run(&[]).succeeds();
    let first_batch = job.batches()[0]["tasks"].as_array().unwrap().iter().map(size).collect::<Vec<_>>();
    assert_eq!(sorted(first_batch), [50, 150]);
    assert!(job.batches().iter().any(|batch| number(&batch["input_rows"]) > 200), "the rate never rose");
}

#[test]
fn a_small_batch_is_held_back_until_it_is_large_enough_or_has_waited() {
    let mut job = Job::reading(&topic_of(1, 5)).with(json!({"rate": {"min_batch_records": 10, "max_delay": "1h"}}));
    let mut process = job.start(&[]);
    process.wait_for_status("the records to be seen", |status| status["lag_records"] == 5);
    kafka().send(&job.topic, numbered(5..10));
    process.wait_for("a batch", |_| !job.batches().is_empty());
    process.stop();
    assert_eq!(job.batches()[0]["input_rows"], 10);

    job.change(json!({"rate": {"max_delay": "700ms"}}));
    let mut process = job.start(&[]).ready();
    let sent = chrono::Utc::now().timestamp_millis();
    kafka().send(&job.topic, numbered([10]));
    process.wait_for("the small batch", |_| job.total("input_rows") == 11);
    assert!(millis(&job.batches()[1]["time"]) >= sent + 690);
}

#[test]
fn a_file_in_each_of_many_folders_makes_batches_larger_and_not_smaller() {
    let sink = json!({"type": "files", "path": "out", "partition_by": ["p"]});
    let job = Job::reading(&topic_of(1, 6000)).with_sink(sink).with(json!({"sql": "SELECT id, id % 1000 AS p FROM t"}));
    job.run(&[]).succeeds();
    let sizes: Vec<i64> = job.tasks().iter().map(size).collect();
    assert!(sizes.iter().sum::<i64>() == 6000 && sizes[..sizes.len() - 1].is_sorted(), "{sizes:?}");
}
