//! A batch that a crash left half committed ends whole, whatever has changed since.

use crate::lab::*;

const COUNTS: &str = "SELECT id, count(*) AS n FROM t GROUP BY id";

/// Killed after one of two lanes has upserted its groups.
fn half_committed(settings: Value) -> (Job, Gate) {
    let gate = Gate::holding("new.writer = 1");
    let job = Job::reading(&topic_of(2, 100)).with_sink(gate.sink("totals")).unthrottled();
    let job = job.with(json!({"sql": COUNTS, "mode": "update", "sink": {"key": ["id"]}})).with(settings);
    gate.kill_while_held(&job, 1);
    let rows: usize = gate.query("SELECT count(*) FROM totals")[0].parse().unwrap();
    assert!((1..100).contains(&rows), "{rows} rows were committed");
    (job, gate)
}

#[test]
fn it_ends_under_the_settings_that_it_was_planned_with() {
    let edits = [
        json!({"state_ttl": "8d"}),
        json!({"state_ttl": null, "order": "key"}),
        json!({"source": {"t": {"schema": "id BIGINT, v INT"}}, "sql": COUNTS.replace("GROUP", "WHERE v > 0 GROUP")}),
        json!({"source": {"t": null, "u": {"topics": [kafka().topic(1)], "format": "json", "schema": "id BIGINT"}},
               "sql": COUNTS.replace("FROM t", "FROM u")}),
    ];
    each(edits, |edit| {
        let (job, gate) = half_committed(json!({"state_ttl": "7d", "source": {"t": {"on_data_loss": "skip"}}}));
        job.with(edit).run(&["--slots", "2"]).succeeds();
        assert_eq!(gate.query("SELECT count(*) || ' ' || sum(n) FROM totals"), ["100 100"]);
    });
}

#[test]
fn mended_sql_finishes_it_and_other_keys_are_refused_without_loss() {
    let (job, gate) = half_committed(json!({"source": {"t": {"on_data_loss": "skip"}}}));
    // From here on, the lane that is left fails under the SQL that it began with.
    gate.query("ALTER TABLE totals ADD CHECK (n > 1) NOT VALID");
    job.run(&[]).exits(3);

    let job = job.with(json!({"sql": "SELECT id + 1 AS id, 2 * count(*) AS n FROM t GROUP BY id + 1"}));
    job.run(&["--reset-state"]).exits(2).says(&["committed part of its output", "on_bad_record"]);
    let job = job.with(json!({"sql": "SELECT id, 2 * count(*) AS n FROM t GROUP BY id"}));
    job.run(&[]).succeeds();
    assert_eq!(gate.query("SELECT count(*) || ' ' || min(n) || ' ' || max(n) FROM totals"), ["100 1 2"]);

    kafka().send(&job.topic, numbered(0..100));
    job.run(&[]).succeeds();
    assert_eq!(gate.query("SELECT count(*) FROM totals WHERE n = 4"), ["100"]);
}

/// Killed with its letters committed and its output not. The sink had refused the id 1, and now refuses only 2.
fn with_other_refusals(sql: &str) -> (Job, Gate) {
    let gate = Gate::holding("new.sink = 'output'");
    gate.query("CREATE TABLE kept (id bigint PRIMARY KEY, CONSTRAINT refusal CHECK (id <> 1))");
    let job = Job::reading(&topic_of(1, 5)).with_sink(gate.sink("kept")).unthrottled();
    let job = job.with(json!({"sql": sql, "dead_letter": gate.sink("letters")}));
    let job = job.with_source(json!({"on_bad_record": "dead-letter"}));
    gate.kill_while_held(&job, 1);
    gate.query("ALTER TABLE kept DROP CONSTRAINT refusal, ADD CHECK (id <> 2)");
    (job, gate)
}

#[test]
fn each_record_ends_in_one_sink_although_a_retry_rejects_others() {
    let queries = ["SELECT id FROM t", "SELECT DISTINCT id FROM t"];
    let cases = queries.into_iter().flat_map(|query| ["run", "seek", "cap", "seek and cap"].map(|way| (query, way)));
    each(cases, |(sql, way)| {
        let (mut job, gate) = with_other_refusals(sql);
        if way.contains("seek") {
            job.call("seek", &["--to", "available", "--yes"]).succeeds();
        }
        if way.contains("cap") {
            job = job.with_cap(1);
        }
        job.run(&["--slots", "2"]).succeeds();
        assert_eq!(gate.query("SELECT id FROM kept ORDER BY 1"), ["0", "3", "4"]);
        assert_eq!(
            gate.query("SELECT convert_from(value, 'UTF8') FROM letters ORDER BY 1"),
            [r#"{"id":1}"#, r#"{"id":2}"#]
        );
    });
}

#[test]
fn a_new_schema_after_a_seek_neither_repeats_a_letter_nor_drops_one() {
    let (gate, topic) = (Gate::holding("new.sink = 'output'"), kafka().topic(1));
    kafka().send(&topic, [r#"{"id":1,"v":1.5}"#, r#"{"id":2,"v":2}"#, r#"{"id":3}"#]);
    let job = Job::reading(&topic).with_sink(gate.sink("kept")).unthrottled();
    let job =
        job.with(json!({"sql": "SELECT id FROM t WHERE coalesce(v, 1) > 0", "dead_letter": gate.sink("letters")}));
    let job = job.with_source(json!({"schema": "id BIGINT, v INT", "on_bad_record": "dead-letter"}));
    gate.kill_while_held(&job, 1);

    let job = job.with_source(json!({"schema": "id BIGINT, v DOUBLE NOT NULL"}));
    job.call("seek", &["--to", &format!("{{ {topic} = {{ 0 = 0 }} }}"), "--yes"]).succeeds();
    job.run(&[]).succeeds();
    assert_eq!(gate.query("SELECT id FROM kept"), ["2"]);
    assert_eq!(gate.query(r#"SELECT "offset" FROM letters ORDER BY 1"#), ["0", "2"]);
}
