//! Joins of two topics: their pace in event time, late rows, and the graph that `check` draws.

use crate::lab::*;

const UNPAID: &str = "SELECT t.id FROM t LEFT JOIN u \
                      ON u.id = t.id AND u.ts BETWEEN t.ts AND t.ts + INTERVAL '1 minute' WHERE u.id IS NULL";

/// Returns the job and the topic of `u`. `settings` go to both sources.
fn unpaid(settings: Value) -> (Job, String) {
    let (orders, payments) = (kafka().topic(1), kafka().topic(1));
    let timed = json!({"format": "json", "schema": "id BIGINT, ts TIMESTAMP", "event_time": "ts"});
    let job = Job::reading(&orders).with(json!({"sql": UNPAID, "source": {"u": {"topics": [payments]}}}));
    let job = [timed, settings].into_iter().fold(job, |job, keys| job.with(json!({"source": {"t": keys, "u": keys}})));
    (job, payments)
}

/// Each record's time is its id, in seconds.
fn records(ids: impl IntoIterator<Item = i64>) -> impl Iterator<Item = String> {
    ids.into_iter().map(|id| json!({"id": id, "ts": id * 1000}).to_string())
}

#[test]
fn check_draws_the_graph_and_says_what_is_kept() {
    let printed = unpaid(json!({})).0.call("check", &["--offline"]).succeeds().stdout;
    assert!(["Graph", "keeps", "watermark"].iter().all(|word| printed.contains(word)), "{printed}");
}

#[test]
fn a_sparse_topic_waits_for_a_dense_one() {
    let (job, payments) = unpaid(json!({"max_drift": "1m"}));
    kafka().send(&job.topic, records(0..40_000));
    kafka().send(&payments, records((0..40_000).step_by(2)));
    let job = job.with_cap(400);
    let rows = job.start(&["--drain"]).finish().succeeds().rows();
    assert_eq!(sorted(ids(&rows)), Vec::from_iter((1..40_000).step_by(2)));
    let read_until = |batch: &Value, source: &str| {
        let task = batch["tasks"].as_array().unwrap().iter().find(|task| task["source"] == source);
        task.map(|task| number(&task["until"]))
    };
    let leads =
        job.batches().into_iter().filter_map(|batch| Some(2 * read_until(&batch, "u")? - read_until(&batch, "t")?));
    let lead = leads.max().unwrap();
    assert!(lead < 1000, "payments were {lead} seconds ahead");
}

#[test]
fn a_stray_record_from_the_future_makes_no_other_late() {
    let (job, payments) = unpaid(json!({"max_drift": "1m"}));
    kafka().send(&job.topic, records(0..4000));
    kafka().send(&payments, records([1_000_000].into_iter().chain(0..4000)));
    // Each batch takes as many payments as orders, and the orders' lateness covers the stray one's place.
    let job = job.with_cap(400).with_source(json!({"lateness": "10s"}));
    assert!(job.start(&["--drain"]).finish().succeeds().rows().is_empty());
    assert_eq!(job.total("late_rows"), 0);
}

#[test]
fn a_payment_that_comes_after_its_order_was_written_becomes_a_letter() {
    let ((job, payments), dead) = (unpaid(json!({"on_late": "dead-letter"})), kafka().topic(1));
    let job = job.with(json!({"dead_letter": {"type": "kafka", "topic": dead}}));
    kafka().send(&job.topic, records([1, 100]));
    kafka().send(&payments, records([100]));
    assert_eq!(job.printed_ids(), [1]);
    kafka().send(&payments, records([1]));
    assert!(job.start(&["--drain"]).finish().succeeds().rows().is_empty());
    let [letter] = &rows_in(kafka(), &dead)[..] else { panic!("not one letter") };
    assert_eq!((&letter["topic"], &letter["offset"], job.total("late_rows")), (&json!(payments), &json!(1), 1));
}

#[test]
fn follow_clock_makes_the_last_order_overdue_when_both_topics_fall_silent() {
    let (job, _) = unpaid(json!({"idle_after": "300ms", "follow_clock": "1s"}));
    kafka().send(&job.topic, records([7]));
    let mut process = job.start(&[]);
    process.wait_for("the order to be overdue", |process| !process.rows().is_empty());
    assert_eq!(ids(&process.stop().rows()), [7]);
}

#[test]
fn an_event_time_may_be_inside_a_struct() {
    let topic = kafka().topic(1);
    let source = json!({"schema": "id BIGINT, meta STRUCT<at TIMESTAMP>", "event_time": "meta.at"});
    let job = Job::reading(&topic).with_source(source);
    let job = job.with(json!({"sql": "SELECT lag(id, 1, 0) OVER (ORDER BY meta.at) AS id FROM t"}));
    kafka().send(&topic, [2, 1, 3, 4].map(|id| json!({"id": id, "meta": {"at": id}}).to_string()));
    assert_eq!(job.printed_ids(), [0, 1, 2]);
}
