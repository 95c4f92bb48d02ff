//! `tranche test`, and the samples that `preview` saves for it.

use std::fs;

use tranche_testkit::Record;

use crate::lab::*;
use crate::registry::Registry;

const PER_MINUTE: &str = "SELECT count(*) AS n FROM tumble(t, ts, INTERVAL '1 minute') GROUP BY window_start";
const BY_ONE: &[&str] = &["--batch-rows", "1"];

/// Every server is behind a variable that is not set. `changes` are merged in, and a null removes its key.
fn job(changes: Value) -> Job {
    let sink = json!({"type": "postgres", "format": null, "url": "${NO_DATABASE}", "table": "t"});
    let kafka = json!({"sasl.password": "${file:absent}"});
    let servers = json!({"checkpoint": "s3://${NO_BUCKET}/c", "kafka": kafka, "sink": sink});
    Job::at("${NO_KAFKA}", "${NO_TOPIC}").with(servers).with(changes)
}

fn timed(sql: &str) -> Job {
    job(json!({"sql": sql})).with_source(json!({"schema": "id BIGINT, ts TIMESTAMP", "event_time": "ts"}))
}

/// A record for each id and second.
fn events(events: &[(i64, i64)]) -> String {
    events
        .iter()
        .map(|(id, second)| format!("{}\n", json!({"id": id, "ts": 1_700_000_040_000 + second * 1000})))
        .collect()
}

/// Each input is a name and its file's text.
fn test(job: &Job, inputs: &[(&str, &str)], flags: &[&str]) -> Finished {
    let mut command = job.command("test");
    command.arg(job.file()).args(flags);
    for (name, text) in inputs {
        let file = job.folder.join(format!("{name}.in"));
        fs::write(&file, text).unwrap();
        command.arg(format!("--input={name}={}", file.display()));
    }
    Running::spawn(&mut command).finish()
}

fn rows(job: &Job, inputs: &[(&str, &str)], flags: &[&str]) -> Value {
    test(job, inputs, flags).succeeds().rows().into()
}

#[test]
fn a_late_record_is_named_and_only_batches_make_one() {
    let (job, input) = (timed(PER_MINUTE), events(&[(1, 0), (2, 70), (3, 10), (4, 65)]));
    assert_eq!(rows(&job, &[("t", &input)], &[]), json!([{"n": 2}, {"n": 2}]));
    let cut = test(&job, &[("t", &input)], BY_ONE).succeeds().says(&["late record at", "t.in line 3", "0 bad, 1 late"]);
    assert_eq!(cut.rows(), [json!({"n": 1}), json!({"n": 2})]);
    assert_eq!(files_in(job.folder.path()).len(), 2, "the test wrote something");
}

#[test]
fn the_slowest_partition_holds_the_watermark() {
    let line =
        |partition, second| format!(r#"{{"_partition":{partition},"_value":{}}}"#, events(&[(1, second)]).trim());
    let input = [line(0, 0), line(0, 70), line(1, 10), line(1, 80), line(0, 20)].join("\n");
    let cut = test(&timed(PER_MINUTE), &[("t", &input)], BY_ONE).succeeds().says(&["line 5", "1 late"]);
    assert_eq!(cut.rows(), [json!({"n": 2}), json!({"n": 2})]);
}

#[test]
fn sessions_and_lateness_are_as_in_a_run_that_keeps_up() {
    let sql = "SELECT window_start, count(*) AS n FROM session(t, ts, INTERVAL '10 seconds') GROUP BY window_start";
    let input = events(&[(1, 0), (2, 5), (3, 40), (4, 3), (5, 45), (6, 90)]);
    let tested = test(&timed(sql), &[("t", &input)], BY_ONE).succeeds().says(&["t.in line 4", "1 late"]).rows();
    assert_eq!(Vec::from_iter(tested.iter().map(|row| number(&row["n"]))), [2, 2, 1]);

    let topic = kafka().topic(1);
    let job = Job::reading(&topic).with_source(json!({"schema": "id BIGINT, ts TIMESTAMP", "event_time": "ts"}));
    let (job, mut ran) = (job.with(json!({"sql": sql})), Vec::new());
    for line in input.lines() {
        kafka().send(&topic, [line]);
        ran.extend(job.run(&[]).succeeds().rows());
    }
    ran.extend(job.call("run", &["--drain", "--http", "127.0.0.1:0"]).succeeds().rows());
    assert_eq!(ran, tested);
}

#[test]
fn a_bad_record_fails_the_test_or_is_named() {
    let job = job(json!({"sql": "SELECT 6 / id AS n FROM t"}));
    let input = [("t", "\u{feff}{\"id\":2}\r\n\r\n{\"id\":0}\r\noops\r\n{\"id\":3}")];
    assert_eq!(test(&job, &input, &[]).exits(3).says(&["t.in line 3", "on_bad_record"]).stdout, "");
    let job = job.with_source(json!({"on_bad_record": "skip"}));
    let skipped = test(&job, &input, &[]).succeeds().says(&["t.in line 3", "t.in line 4", "2 bad"]);
    assert_eq!(skipped.rows(), [json!({"n": 3}), json!({"n": 2})]);
}

#[test]
fn each_mode_prints_what_each_batch_writes() {
    let input = [("t", "{\"id\":1}\n{\"id\":2}\n{\"id\":1}\n")];
    let sql = "SELECT id, count(*) AS n FROM t GROUP BY id";
    let printed = |mode, key: Value| {
        let job = job(json!({"sql": sql, "mode": mode, "sink": {"key": key}}));
        let rows = test(&job, &input, &["--batch-rows", "2"]).succeeds().rows();
        let cells = |row: &Value| Vec::from_iter(row.as_object().unwrap().values().map(Value::to_string)).join(" ");
        sorted(rows.iter().map(cells))
    };
    assert_eq!(printed("per-batch", Value::Null), ["1 1", "1 1", "2 1"]);
    assert_eq!(printed("update", json!("id")), ["1 1", "1 2", "2 1"]);
    assert_eq!(printed("complete", json!("id")), ["1 1", "1 2", "2 1", "2 1"]);
    assert_eq!(printed("changelog", Value::Null), ["1 1 -1", "1 1 1", "1 2 1", "2 1 1"]);
    assert_eq!(printed("changelog", json!("id")), ["1 1 false", "1 2 false", "2 1 false"]);
}

#[test]
fn streams_are_merged_by_event_time_and_join_alike_in_any_batches() {
    let u = json!({"topics": ["u"], "format": "json", "schema": "id BIGINT, ts TIMESTAMP", "event_time": "ts"});
    let job = timed("SELECT id FROM t UNION ALL SELECT id FROM u").with(json!({"source": {"u": u}}));
    let (t, u) = (events(&[(1, 0), (2, 5), (5, 30)]), events(&[(3, 10), (4, 20), (6, 40)]));
    assert_eq!(ids(&test(&job, &[("t", &t), ("u", &u)], BY_ONE).succeeds().rows()), [1, 2, 3, 4, 5, 6]);

    let near = "u.id = t.id AND u.ts BETWEEN t.ts AND t.ts + INTERVAL '5 seconds'";
    let job = job.with(json!({"sql": format!("SELECT t.id FROM t WHERE NOT EXISTS (SELECT 1 FROM u WHERE {near})")}));
    let t = events(&Vec::from_iter((0..30).map(|id| (id, id * 10))));
    let u = events(&Vec::from_iter((0..30).map(|id| (id, id * 10 + id % 3 * 4))));
    for flags in [&[][..], BY_ONE, &["--batch-rows", "7"]] {
        let unmatched = sorted(ids(&test(&job, &[("t", &t), ("u", &u)], flags).succeeds().rows()));
        assert_eq!(unmatched, Vec::from_iter((2..30).step_by(3)), "{flags:?}");
    }
}

#[test]
fn a_file_stands_in_for_a_table_on_a_server() {
    let table = json!({"names": {"url": "${NO_DATABASE}", "query": "TABLE names", "schema": "id BIGINT, name TEXT"}});
    let job = job(json!({"sql": "SELECT name FROM t JOIN names USING (id)", "table": table}));
    let t = ("t", "{\"id\":7}\n{\"id\":8}");
    test(&job, &[t], &[]).exits(2).says(&["--input names=FILE"]);
    assert_eq!(rows(&job, &[t, ("names", "id,name\n7,Zoë\n")], &[]), json!([{"name": "Zoë"}]));
    test(&job, &[t, ("name", "")], &[]).exits(2).says(&["no source or table name", "t, names"]);
    test(&job, &[("names", "id,name\n")], &[]).exits(2).says(&["--input t=FILE"]);
    test(&job, &[t, t], &[]).exits(2).says(&["twice"]);
}

#[test]
fn several_outputs_are_told_apart() {
    let job = job(json!({})).with_outputs(json!({
        "all": {"sql": "SELECT id FROM t", "type": "kafka", "topic": "${NO_TOPIC}"},
        "sum": {"sql": "SELECT sum(id) AS id FROM t", "mode": "complete", "type": "console"},
    }));
    let input = [("t", "{\"id\":1}\n{\"id\":2}")];
    let labelled = [("all", 1), ("all", 2), ("sum", 3)].map(|(name, id)| json!({"_output": name, "id": id}));
    assert_eq!(rows(&job, &input, &[]), json!(labelled));
    assert_eq!(rows(&job, &input, &["--output", "sum"]), json!([{"id": 3}]));
    test(&job, &input, &["--output", "none"]).exits(2).says(&["all, sum"]);
}

#[test]
fn expect_counts_repeats_and_ignores_order_and_spelling() {
    let job = job(json!({}));
    let against = |expected: &str| {
        let file = job.folder.join("expected");
        fs::write(&file, expected).unwrap();
        test(&job, &[("t", "{\"id\":1}\n{\"id\":1}\n{\"id\":20}")], &["--expect", file.to_str().unwrap()])
    };
    assert_eq!(against("{\"id\": 2e1}\r\n\r\n{\"id\":1.0}\n{\"id\":1}").succeeds().stdout, "");
    let differs = against("{\"id\":1}\n{\"id\":20}\n{\"id\":20}\n").exits(1).says(&["1 missing", "1 not expected"]);
    assert_eq!(differs.stdout, "- {\"id\":20}\n+ {\"id\":1}\n");
    against("{\"id\":1}\nid\n").exits(2).says(&["expected: line 2"]);
}

#[test]
fn a_line_may_carry_the_rest_of_its_record() {
    let sql = "SELECT id, _key AS k, _timestamp AS at, _offset AS o, CAST(_headers[1]['value'] AS TEXT) AS h FROM t";
    let source = json!({"key": {"format": "long"}, "metadata": ["timestamp", "offset", "headers"]});
    let job = job(json!({"sql": sql})).with_source(source);
    let input = r#"{"_value": {"id": 1}, "_key": -5, "_timestamp": 1000, "_offset": 7, "_headers": {"a": "b"}}
                   {"id": 2}"#;
    let expected = json!([
        {"id": 1, "k": -5, "at": "1970-01-01T00:00:01Z", "o": 7, "h": "b"},
        {"id": 2, "k": null, "at": "2026-01-05T09:00:00Z", "o": 8, "h": null},
    ]);
    assert_eq!(rows(&job, &[("t", input)], &["--now", "2026-01-05T10:00:00+01:00"]), expected);
    test(&job, &[("t", r#"{"id": 1, "_key": 5}"#)], &[]).succeeds().says(&["warning", "`_key`", "`_value`"]);
    for (mistake, cause) in [
        (r#"{"_value": 1, "key": 5}"#, "\"key\" is no part"),
        (r#"{"_value": 1, "_key": "five"}"#, "not an integer"),
        (r#"{"_value": 1, "_timestamp": "5/1/26"}"#, "`_timestamp` must be"),
        (r#"{"_value": 1, "_offset": 0}"#, "at least 1"),
        (r#"{"_value_base64": "?"}"#, "base64"),
    ] {
        test(&job, &[("t", &format!("{{}}\n{mistake}"))], &[]).exits(2).says(&["t.in: line 2", cause]);
    }
}

#[test]
fn a_null_value_deletes_the_row_of_its_key() {
    let job = job(json!({"mode": "changelog", "sql": "SELECT id FROM t"})).with_source(json!({"envelope": "upsert"}));
    let input = [("t", "{\"_key\":\"a\",\"_value\":{\"id\":1}}\n{\"_key\":\"a\",\"_value\":null}")];
    assert_eq!(rows(&job, &input, BY_ONE), json!([{"id": 1, "_diff": 1}, {"id": 1, "_diff": -1}]));
}

#[test]
fn avro_is_read_from_json_or_from_its_own_bytes() {
    let job = job(json!({"registry": {"url": "${NO_REGISTRY}"}})).with_source(json!({"format": "avro"}));
    let (typed, encoded) = ("{\"id\":21}", r#"{"_value_base64":"Kg=="}"#);
    assert_eq!(rows(&job, &[("t", typed)], &[]), json!([{"id": 21}]));
    test(&job, &[("t", encoded)], &[]).exits(2).says(&["line 1", "registry", "--save"]);
    let job = job.with_source(json!({"schema": null}));
    test(&job, &[("t", typed)], &[]).exits(2).says(&["registry", "`schema`"]);

    let schema = json!({"type": "record", "name": "r", "fields": [{"name": "id", "type": "long"}]});
    fs::write(job.folder.join("r.avsc"), schema.to_string()).unwrap();
    let job = job.with_source(json!({"schema_file": "r.avsc"}));
    for input in [typed, encoded] {
        assert_eq!(rows(&job, &[("t", input)], &[]), json!([{"id": 21}]));
    }
    test(&job, &[("t", &format!("{typed}\n{encoded}"))], &[]).exits(2).says(&["line 1", "line 2", "same way"]);
}

/// Saves a preview, takes the job's servers away, and requires the same rows of a test. Gives them.
fn saved_and_replayed(job: Job) -> Vec<Value> {
    let folder = job.folder.join("sample");
    let save = ["--json", "--rows", "1000", "--save", folder.to_str().unwrap()];
    let previewed = job.call("preview", &save).succeeds();
    job.call("preview", &save).exits(2).says(&["t.jsonl exists"]);
    let job = job.connecting_to("${NO_KAFKA}").with(json!({"registry": {"url": "${NO_REGISTRY}"}}));
    let saved = fs::read_to_string(folder.join("t.jsonl")).unwrap();
    assert_eq!(test(&job, &[("t", &saved)], &[]).succeeds().stdout, previewed.stdout);
    previewed.rows()
}

#[test]
fn a_saved_preview_keeps_every_byte_and_place() {
    let values: [&[u8]; 7] = [b"{\"n\": 1.10}", b"{\n}", b" {}", b"", b"\xff\0", b"null", b"{\"_value\":1}"];
    let topic = kafka().topic(2);
    kafka().send(&topic, values);
    let (producer, headers) = (kafka().producer(&[]), [("a", Some(&b"\xff"[..])), ("a", None), ("b", Some(b"text"))]);
    producer.queue(&topic, Record { key: Some(b"\0k"), value: Some(b"v"), headers: &headers, ..Record::default() });
    producer.flush();
    let metadata = ["topic", "partition", "offset", "timestamp", "timestamp_type", "key", "headers"];
    let job = Job::reading(&topic).with_source(json!({"format": "bytes", "schema": null, "metadata": metadata}));
    assert_eq!(saved_and_replayed(job).len(), values.len() + 1);
}

#[test]
fn a_saved_preview_needs_no_registry() {
    for (format, like, records) in [("avro", "events", "avro_versions"), ("protobuf", "orders", "framed_protobuf")] {
        let topic = kafka().topic(1);
        Registry::shared().fill(&topic, like, records);
        let job = Job::reading(&topic).with_source(json!({"format": format, "schema": null}));
        assert_eq!(saved_and_replayed(job.with(json!({"registry": {"url": Registry::shared().url()}}))).len(), 3);
    }
}
