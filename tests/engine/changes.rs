//! Change sources and the sinks of a changelog, through the binary.

use std::collections::BTreeMap;
use std::fs;

use tranche_testkit::{Postgres, Record, unique_name};

use crate::lab::*;

const TOP_TWO: &str = "SELECT * FROM (SELECT name, score, row_number() OVER (ORDER BY score DESC) AS place FROM t) \
                       WHERE place <= 2";

/// Reads a topic of upserts, whose keys are names.
fn scores(sql: &str) -> Job {
    let source = json!({"envelope": "upsert", "primary_key": ["name"], "schema": "name TEXT, score BIGINT"});
    Job::reading(&kafka().topic(2)).with_source(source).with(json!({"mode": "changelog", "sql": sql}))
}

fn send(topic: &str, records: impl IntoIterator<Item = (String, Option<Value>)>) {
    let producer = kafka().producer(&[]);
    for (key, value) in records {
        let value = value.map(|value| value.to_string());
        let (key, value) = (Some(key.as_bytes()), value.as_deref().map(str::as_bytes));
        producer.queue(topic, Record { key, value, ..Record::default() });
    }
    producer.flush();
}

/// A name with no score is deleted.
fn set_scores(job: &Job, scores: &[(&str, Option<i64>)]) {
    let record = |&(name, score): &(&str, Option<i64>)| {
        (name.to_owned(), score.map(|score| json!({"name": name, "score": score})))
    };
    send(&job.topic, scores.iter().map(record));
}

/// What compaction would leave.
fn last_values(topic: &str) -> Vec<Value> {
    kafka().wait_for_transactions(topic);
    let last = BTreeMap::from_iter(kafka().read_all(topic).into_iter().map(|message| (message.key.clone(), message)));
    last.values().filter(|message| message.value.is_some()).map(|message| message.json()).collect()
}

#[test]
fn a_row_that_left_the_top_never_returns_whatever_the_key() {
    let steps: [(&[_], &str); 5] = [
        (&[("a", Some(5)), ("b", Some(4)), ("c", Some(9))], "c a"),
        (&[("b", None)], "c a"),
        (&[("c", None)], "a"),
        (&[("d", Some(1))], "a d"),
        (&[("d", Some(7))], "d a"),
    ];
    each([("name", true), ("place", true), ("name", false), ("place", false)], |(key, is_table)| {
        let (table, topic, postgres) = (unique_name("top"), kafka().topic(3), Postgres::shared());
        let job = scores(TOP_TWO).with_sink(match is_table {
            true => json!({"type": "postgres", "url": postgres.url(), "table": table, "key": [key]}),
            false => json!({"type": "kafka", "topic": topic, "key": [key]}),
        });
        for (changes, expected) in steps {
            set_scores(&job, changes);
            job.run(&[]).succeeds();
            let names = if is_table {
                postgres.query(&format!("SELECT name FROM {table} ORDER BY place")).concat()
            } else {
                let rows = last_values(&topic).into_iter();
                let rows = sorted(rows.map(|row| (number(&row["place"]), row["name"].as_str().unwrap().to_owned())));
                rows.into_iter().map(|(_, name)| name).collect()
            };
            assert_eq!(names.join(" "), expected);
        }
    });
}

#[test]
fn one_job_reads_the_changelog_of_another_as_init_says() {
    let between = kafka().topic(3);
    let first = scores("SELECT score % 2 AS odd, sum(score) AS total FROM t GROUP BY 1").writing(&between);
    for changes in [[("a", Some(1)), ("b", Some(2))], [("b", None), ("c", Some(5))]] {
        set_scores(&first, &changes);
        first.run(&[]).succeeds();
    }
    kafka().wait_for_transactions(&between);
    let printed = Running::spawn(tranche(&[]).args(["init", "--bootstrap", kafka().bootstrap(), "--topic", &between]));
    let second = Job::reading(&between);
    fs::write(second.file(), printed.finish().succeeds().stdout + "format = \"json\"").unwrap();
    assert_eq!(second.run(&[]).succeeds().rows(), [json!({"odd": 1, "total": 6, "_diff": 1})]);
}

#[test]
fn a_stream_gets_the_row_that_a_change_source_had_at_the_time() {
    let (job, prices) = (Job::reading(&kafka().topic(1)), kafka().topic(1));
    let job = job.with_source(json!({"schema": "id BIGINT, ts TIMESTAMP", "event_time": "ts"})).with(json!({
        "sql": "SELECT CAST(t.ts AS BIGINT) / 1000 AS at, price FROM t LEFT JOIN p FOR SYSTEM_TIME AS OF t.ts ON p.id = t.id",
        "source": {"p": {
            "topics": [prices], "format": "json", "schema": "id BIGINT, price BIGINT", "envelope": "debezium",
            "primary_key": ["id"], "metadata": ["change_time"], "event_time": "_change_time",
        }},
    }));
    let change = |op: &str, price: Option<i64>, at: i64| {
        let after = price.map(|price| json!({"id": 1, "price": price}));
        (r#"{"id":1}"#.to_owned(), Some(json!({"op": op, "before": null, "after": after, "source": {"ts_ms": at}})))
    };
    let tombstone = (r#"{"id":1}"#.to_owned(), None);
    send(
        &prices,
        [
            change("c", Some(5), 10),
            change("u", Some(6), 20),
            change("d", None, 30),
            tombstone,
            change("c", Some(7), 40),
        ],
    );
    kafka().send(&job.topic, [5, 15, 20, 35, 45].map(|at| json!({"id": 1, "ts": at}).to_string()));
    let rows = job.start(&["--drain"]).finish().succeeds().rows();
    let found = sorted(rows.iter().map(|row| (number(&row["at"]), row["price"].as_i64())));
    assert_eq!(found, [(5, None), (15, Some(5)), (20, Some(6)), (35, None), (45, Some(7))]);
}

#[test]
fn a_key_that_may_repeat_and_a_mode_that_cannot_take_back_are_refused() {
    let refused = |job: Job| job.call("check", &["--offline"]).exits(2);
    refused(scores(TOP_TWO).with_sink(json!({"type": "kafka", "topic": "out", "key": "score"}))).says(&["key = [\""]);
    refused(scores(TOP_TWO).with_sink(json!({"type": "kafka", "topic": "out", "guarantee": "at-least-once"})))
        .says(&["_diff"]);
    refused(scores("SELECT * FROM t").with(json!({"mode": "append"}))).says(&["mode = \"changelog\""]);
}

#[test]
fn an_edit_cannot_keep_state_whose_rows_it_would_take_back_in_another_form() {
    let mut job = scores("SELECT name, score FROM t");
    set_scores(&job, &[("a", Some(1))]);
    job.run(&[]).succeeds();
    job.change(json!({"sql": "SELECT name,\n score -- as it is\n FROM t"}));
    set_scores(&job, &[("a", None)]);
    assert_eq!(job.run(&[]).succeeds().rows(), [json!({"name": "a", "score": 1, "_diff": -1})]);
    let mut job = job.discarding();
    job.run(&[]).gets_refused().says(&["the sink has changed"]);
    job.run(&["--keep-state"]).succeeds();
    job.change(json!({"sql": "SELECT name, score + 1 AS score FROM t"}));
    job.run(&[]).gets_refused().says(&["empty the sink"]);
    job.call("seek", &["--to", "earliest", "--reset-state", "--yes"]).succeeds().says(&["empty the sink"]);
    job.run(&[]).succeeds();
}

#[test]
fn topics_keep_their_keys_apart_if_the_primary_key_has_the_topic() {
    each(["upsert", "debezium"], |envelope| {
        let (job, other) = (scores("SELECT sum(score) AS total FROM t"), kafka().topic(1));
        let source = json!({"topics": [job.topic, other], "envelope": envelope, "metadata": ["topic"]});
        let job = job.with_source(source);
        assert!(job.call("check", &[]).succeeds().stderr.contains("_topic"));
        for (topic, score) in [(&job.topic, 1), (&other, 2)] {
            let row = json!({"name": "a", "score": score});
            let payload = if envelope == "upsert" { row } else { json!({"op": "c", "after": row}) };
            send(topic, [(r#"{"name":"a"}"#.to_owned(), Some(json!({"schema": {}, "payload": payload})))]);
        }
        let job = job.with_source(json!({"primary_key": ["_topic", "name"]}));
        assert_eq!(job.run(&[]).succeeds().rows(), [json!({"total": 3, "_diff": 1})]);
    });
}
