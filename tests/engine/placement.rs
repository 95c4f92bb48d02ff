//! Which executor reads which range. Placement beside brokers is in `three_brokers.rs`.

use std::collections::BTreeMap;

use crate::lab::*;

/// The executor of each partition in one batch.
fn placement(batch: &Value) -> BTreeMap<i64, String> {
    let place = |task: &Value| (number(&task["partition"]), task["executor"].as_str().unwrap().to_owned());
    batch["tasks"].as_array().unwrap().iter().map(place).collect()
}

#[test]
fn fixed_hosts_get_their_partitions() {
    let topic = topic_of(4, 400);
    let hosts = json!({&topic: {"0": "127.0.0.22", "1": "127.0.0.21", "2": "127.0.0.21", "3": "127.0.0.22"}});
    let job = Job::reading(&topic).discarding().unthrottled().with(json!({"schedule": {"locality": "fixed"}}));
    let job = job.with_source(json!({"hosts": hosts}));
    let _executors = [job.executor("a", &["--host", "127.0.0.21"]), job.executor("b", &["--host", "127.0.0.22"])];
    job.driver(0, &["--min-executors", "2", "--until-caught-up"]).finish().succeeds();
    assert_eq!(Vec::from_iter(placement(&job.batches()[0]).into_values()), ["b", "a", "a", "b"]);
    assert!(job.tasks().iter().all(|task| task["locality"] == "host"));
}

#[test]
fn consistent_placement_moves_only_a_new_executors_share() {
    let settings =
        json!({"schedule": {"locality": "consistent"}, "rate": {"min_batch_records": 1200, "max_delay": "1h"}});
    let job = Job::reading(&kafka().topic(12)).discarding().unthrottled().with(settings);
    let mut executors = job.executors(2);
    let mut driver = job.driver(0, &[]);
    let mut next_batch = |executors: usize| {
        driver.wait_for_status("the executors", |status| status["executors"].as_array().unwrap().len() == executors);
        let done = job.batches().len();
        kafka().send(&job.topic, numbered(0..1200));
        driver.wait_for("a batch", |_| job.batches().len() > done);
        placement(&job.batches()[done])
    };

    let before = next_batch(2);
    assert_eq!(next_batch(2), before);
    executors.push(job.executor("new", &[]));
    let after = next_batch(3);
    let moved_to: Vec<&String> =
        after.iter().filter(|(partition, now)| before[partition] != **now).map(|(_, now)| now).collect();
    assert!((2..=5).contains(&moved_to.len()) && moved_to.iter().all(|id| *id == "new"), "{before:?} became {after:?}");
}

#[test]
fn split_ranges_cover_a_partition_exactly() {
    let cases = [
        (1, "min_tasks", 7, 1),
        (6, "min_tasks", 7, 6),
        (1003, "min_tasks", 7, 7),
        (1003, "max_task_records", 100, 11),
    ];
    each(cases, |(count, key, value, tasks)| {
        let job =
            Job::reading(&topic_of(1, count)).unthrottled().with(json!({"order": "none", "schedule": {key: value}}));
        assert_eq!(sorted(ids(&job.run(&["--executors", "2"]).succeeds().rows())), sorted(0..count));
        assert_eq!(job.tasks().len(), tasks);
        job.assert_ranges_tile(&[count]);
    });
}

#[test]
fn a_stragglers_lane_gets_a_second_attempt_elsewhere() {
    let job = Job::reading(&kafka().topic(3)).discarding();
    let job = job
        .with(json!({"rate": {"min_batch_records": 300, "max_delay": "1h"}, "schedule": {"executor_timeout": "1h"}}));
    let executors = job.executors(3);
    let mut driver = job.driver(0, &["--min-executors", "3"]);
    kafka().send(&job.topic, numbered(0..300));
    driver.wait_for("the first batch", |_| job.total("input_rows") == 300);

    // It is not given up for an hour, so only a second attempt can finish the batch.
    executors[0].signal(Signal::SIGSTOP);
    kafka().send(&job.topic, numbered(300..600));
    driver.wait_for("the second batch", |_| job.total("input_rows") == 600);
    assert!(job.batches()[1]["tasks"].as_array().unwrap().iter().any(|task| task["attempts"] == 2));
    assert_eq!(job.total("output_rows"), 600);
}
