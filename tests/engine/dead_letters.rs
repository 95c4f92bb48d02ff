//! Each bad or late record becomes one dead letter, whatever happens to the job.

use tranche_testkit::{Postgres, unique_name};

use crate::lab::*;

#[test]
fn a_job_killed_between_its_letters_and_its_output_repeats_neither() {
    let (topic, output, table, proxy) = (kafka().topic(1), kafka().topic(1), unique_name("t"), Proxy::start());
    kafka().send(&topic, [r#"{"id":10}"#, "{", r#"{"id":0}"#, r#"{"id":5}"#]);
    let dead_letter = json!({"type": "postgres", "url": Postgres::shared().url(), "table": table});
    let job = Job::reading(&topic).writing(&output).connecting_to(&proxy.address).unthrottled();
    let job = job.with_source(json!({"on_bad_record": "dead-letter"}));
    let job = job.with(json!({"sql": "SELECT 10 / id AS id FROM t", "dead_letter": dead_letter}));
    let letters = || {
        let columns = r#""offset", convert_from(value, 'UTF8'), substring(reason FROM 'invalid JSON|by zero')"#;
        Postgres::shared().query(&format!("SELECT {columns} FROM {table} ORDER BY 1"))
    };
    let expected = [["1", "{", "invalid JSON"], ["2", r#"{"id":0}"#, "by zero"]];

    proxy.hold(Request::EndTxn);
    let mut process = job.start(&[]);
    process.wait_for("the output's commit", |_| proxy.waiting() > 0);
    process.kill();
    proxy.lose_all();
    assert_eq!(letters(), expected, "letters are durable before the output is");

    job.run(&[]).succeeds();
    assert_eq!(ids(&rows_in(kafka(), &output)), [1, 2]);
    assert_eq!(kafka().read_uncommitted(&output).len(), 4, "the lane did not run twice");
    assert_eq!(letters(), expected);
    assert_eq!(job.total("bad_rows"), 2);
}

#[test]
fn a_late_row_keeps_its_bytes_and_origin_through_a_shuffle() {
    let (topic, dead) = (kafka().topic(1), kafka().topic(1));
    let sql = "SELECT count(*) AS id FROM tumble(t, ts, INTERVAL '1 minute') GROUP BY window_start, window_end";
    let source = json!({"schema": "ts TIMESTAMP", "event_time": "ts", "on_late": "dead-letter"});
    let job = Job::reading(&topic).with_source(source);
    let job = job.with(json!({"sql": sql, "dead_letter": {"type": "kafka", "topic": dead}}));
    kafka().send(&topic, [r#"{"ts":0}"#, r#"{"ts":600000}"#]);
    assert_eq!(job.printed_ids(), [1]);

    kafka().send(&topic, [r#"{"ts":10}"#]);
    for _ in 0..2 {
        assert!(job.printed_ids().is_empty());
    }
    let [letter] = &rows_in(kafka(), &dead)[..] else { panic!("not one letter") };
    assert_eq!((&letter["offset"], &letter["value"]), (&json!(2), &json!("eyJ0cyI6MTB9")));
    assert!(letter["reason"].as_str().unwrap().starts_with("late"), "{letter}");
}

#[test]
fn a_record_that_does_not_decode_stops_the_job_or_becomes_a_dead_letter() {
    let (topic, output, dead) = (topic_of(1, 73), kafka().topic(1), kafka().topic(1));
    kafka().send(&topic, [r#"{"id":"#.to_owned()].into_iter().chain(numbered(73..80)));
    let job = Job::reading(&topic).writing(&output).with_cap(20);
    job.run(&[]).exits(3).says(&[&topic, "offset 73", "on_bad_record"]);
    assert_eq!(job.offsets(), [60]);
    assert_once_in_order(&rows_in(kafka(), &output), 60, 1);

    let job = job.with_source(json!({"on_bad_record": "dead-letter"}));
    job.with(json!({"dead_letter": {"type": "kafka", "topic": dead}})).run(&[]).succeeds();
    assert_once_in_order(&rows_in(kafka(), &output), 80, 1);
    let letters = rows_in(kafka(), &dead);
    assert_eq!(letters.len(), 1);
    assert_eq!((&letters[0]["offset"], &letters[0]["value"]), (&json!(73), &json!("eyJpZCI6")));
}
