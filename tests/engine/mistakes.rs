//! A mistake is refused before anything is written, with its cause and a remedy.

use std::fs;

use tranche_testkit::free_address;

use crate::lab::*;

#[test]
fn a_mistake_in_a_job_file_exits_2_and_shows_its_line() {
    let topic = kafka().topic(1);
    // A change to a good job, the text of the line at fault, and what else the message must say.
    let cases = [
        (json!({"intervall": "1s"}), "intervall = ", "`interval`"),
        (json!({"interval": "soon"}), r#"interval = "soon""#, "remedy"),
        (json!({"mode": "upsert"}), r#"mode = "upsert""#, "update"),
        (json!({"kafka": {"group.id": "g"}}), r#""group.id" = "g""#, "`group`"),
        (json!({"kafka": {"sasl.pasword": "x"}}), r#""sasl.pasword" = "#, "sasl.password"),
        (json!({"source": {"t": {"kafka": {"linger.ms": "soon"}}}}), r#""linger.ms" = "#, "remedy"),
        (json!({"kafka": {"client.id": "${NO_SUCH_VARIABLE}"}}), "client.id", "NO_SUCH_VARIABLE"),
        (json!({"source": {"t": {"pattern": "a.*"}}}), "pattern", "topics"),
        (json!({"source": {"t": {"schema": "id BIGGINT"}}}), "schema = ", "BIGGINT"),
        (json!({"source": {"t": {"event_time": "when"}}}), "event_time = ", "when"),
        (json!({"rate": {"max_batch_records": 0}}), "max_batch_records = 0", "remedy"),
        (json!({"schedule": {"min_tasks": 4}}), "min_tasks = 4", "order"),
        (json!({"sql": "SELECT nope FROM t"}), "SELECT nope FROM t", "remedy"),
        (json!({"sql": "SELEC id FROM t"}), "SELEC id FROM t", "remedy"),
        (json!({"sql": "SELECT id, count(*) FROM t GROUP BY id"}), "GROUP BY", "mode"),
        (json!({"sql": "DROP TABLE t"}), "DROP TABLE t", "SELECT"),
    ];
    for (change, line, hint) in cases {
        let job = Job::reading(&topic).with(change);
        let refusal = job.run(&[]).exits(2).says(&["job.toml", line, hint]);
        assert!(refusal.stdout.is_empty() && !job.checkpoint().exists(), "a job with `{line}` wrote something");
    }
}

#[test]
fn a_file_that_is_missing_or_is_not_toml_exits_2() {
    let job = Job::reading("unused");
    for (bytes, cause) in
        [(&b"name = \"a\"\nsql = 'unclosed\n"[..], "unclosed"), (b"\x7fELF\0\0", "binary"), (b"", "name")]
    {
        fs::write(job.file(), bytes).unwrap();
        job.run(&[]).exits(2).says(&["job.toml", cause]);
    }
    fs::remove_file(job.file()).unwrap();
    job.run(&[]).exits(2).says(&["job.toml"]);
}

#[test]
fn a_first_start_fails_on_a_missing_topic_and_does_not_create_it() {
    let job = Job::reading("no-such-topic");
    job.run(&[]).gets_refused().says(&["no-such-topic", "remedy"]);
    assert_eq!(kafka().partition_count("no-such-topic"), 0);
    Job::reading(&topic_of(1, 1)).writing("no-such-output").run(&[]).gets_refused().says(&["no-such-output"]);
}

#[test]
fn with_no_broker_a_first_start_fails_and_a_started_job_waits() {
    let proxy = Proxy::start();
    let started = Job::reading(&topic_of(1, 3)).connecting_to(&proxy.address);
    started.run(&[]).succeeds();
    kafka().send(&started.topic, numbered([3]));
    proxy.hold(Request::Any);
    let mut waiting = started.start(&["--until-caught-up"]);

    let nobody = free_address();
    Job::reading(&started.topic).connecting_to(&nobody).run(&[]).exits(1).says(&[&nobody]);
    waiting.wait_for_status("the started job to say what it waits for", |status| status["health"] == "waiting");
    proxy.lose_all();
    assert_eq!(ids(&waiting.finish().succeeds().rows()), [3]);
}

#[test]
fn a_record_that_does_not_decode_exits_3_and_nothing_past_it_is_committed() {
    let (topic, output) = (topic_of(1, 6), kafka().topic(1));
    kafka().send(&topic, [r#"{"id":"#, r#"{"id":7}"#]);
    let job = Job::reading(&topic).writing(&output).with_cap(4);
    for _ in 0..2 {
        job.run(&[]).exits(3).says(&[&topic, "partition 0", "offset 6"]);
        assert_eq!((job.offsets(), ids(&rows_in(kafka(), &output))), (vec![4], vec![0, 1, 2, 3]));
    }
}

#[test]
fn a_mistake_in_the_query_exits_2_even_if_bad_records_are_skipped() {
    let topic = topic_of(1, 3);
    for (call, hint) in [("regexp_like(CAST(id AS TEXT), '[a')", "unclosed"), ("to_char(now(), 'YYYY-MM')", "'%Y-%m'")]
    {
        let job = Job::reading(&topic).with_source(json!({"on_bad_record": "skip"}));
        let job = job.with(json!({"sql": format!("SELECT {call} FROM t")}));
        job.run(&[]).exits(2).says(&[call, hint]);
        assert!(!job.checkpoint().exists());
    }
}
