//! Queries that shuffle give one answer for the whole cluster, however it is sized.

use std::collections::{BTreeMap, BTreeSet};

use tranche_testkit::Record;

use crate::lab::*;

/// Keeps a count and a sum for each id modulo `KEYS`.
pub fn running_totals(job: Job) -> Job {
    let sql = format!("SELECT id % {KEYS} AS k, count(*) AS n, sum(id) AS total FROM t GROUP BY id % {KEYS}");
    job.with(json!({"mode": "update", "sql": sql}))
}
const KEYS: i64 = 97;

/// No update is repeated or goes back, and the last ones are the totals of `0..count`.
#[track_caller]
pub fn assert_running_totals(rows: &[Value], count: i64) {
    let mut latest = BTreeMap::new();
    for row in rows {
        let before = latest.insert(number(&row["k"]), (number(&row["n"]), number(&row["total"])));
        assert!(before.is_none_or(|(n, _)| n < number(&row["n"])), "{row} follows {before:?}");
    }
    let mut expected = BTreeMap::<i64, (i64, i64)>::new();
    for id in 0..count {
        let (n, total) = expected.entry(id % KEYS).or_default();
        (*n, *total) = (*n + 1, *total + id);
    }
    assert_eq!(latest, expected);
}

fn executors_used(job: &Job) -> usize {
    job.tasks().iter().map(|task| task["executor"].to_string()).collect::<BTreeSet<_>>().len()
}

#[test]
fn a_word_count_on_three_executors_is_one_answer() {
    let (topic, output) = (kafka().topic(6), kafka().topic(2));
    let lines: Vec<String> = (1..6000).map(|line| format!("w{} w{} the", line % 13, 6000 / line)).collect();
    kafka().send(&topic, &lines);
    let sql =
        "SELECT word, count(*) AS n FROM (SELECT unnest(string_to_array(value, ' ')) AS word FROM t) GROUP BY word";
    let job = Job::reading(&topic).with_source(json!({"format": "text", "schema": null})).writing(&output);
    let job = job.unthrottled().with(json!({"mode": "per-batch", "sql": sql}));
    let _executors = job.executors(3);
    job.driver(0, &["--min-executors", "3", "--until-caught-up"]).finish().succeeds();

    let mut expected = BTreeMap::new();
    lines.iter().flat_map(|line| line.split(' ')).for_each(|word| *expected.entry(word).or_default() += 1);
    let rows = rows_in(kafka(), &output);
    let found = sorted(rows.iter().map(|row| (row["word"].as_str().unwrap(), number(&row["n"]))));
    assert_eq!(found, Vec::from_iter(expected));
    assert_eq!(executors_used(&job), 3);
}

#[test]
fn shards_move_while_the_job_runs_as_executors_come_and_go() {
    let (topic, output) = (kafka().topic(6), kafka().topic(1));
    let (job, feeder) = (running_totals(Job::reading(&topic)).writing(&output), Feeder::start(kafka(), &topic));
    let (first, mut driver) = (job.executor("first", &[]), job.driver(0, &[]));
    job.advance(&mut driver);
    let mut joiners = job.executors(2);
    for joiner in &mut joiners {
        joiner.wait_for_status("state to move here", |status| number(&status["state_keys"]) > 0);
    }
    first.stop();
    job.advance(&mut driver);
    joiners[0].kill();
    job.advance(&mut driver);

    let sent = feeder.finish();
    driver.wait_for("all of the input", |_| job.total("input_rows") == sent);
    assert_running_totals(&rows_in(kafka(), &output), sent);
    assert!(job.batches().iter().all(|batch| batch["epoch"] == 1));
}

#[test]
fn a_hot_partition_is_spread_over_executors_with_each_key_in_order() {
    let (topic, output, producer) = (kafka().topic(1), kafka().topic(1), kafka().producer(&[]));
    for (id, value) in (0..).zip(numbered(0..15_000)) {
        let key = format!("k{}", id % 50);
        producer
            .queue(&topic, Record { key: Some(key.as_bytes()), value: Some(value.as_bytes()), ..Record::default() });
    }
    producer.flush();
    let job =
        Job::reading(&topic).writing(&output).unthrottled().with(json!({"order": "key", "schedule": {"min_tasks": 3}}));
    job.run(&["--executors", "3", "--slots", "1"]).succeeds();
    assert_once_in_order(&rows_in(kafka(), &output), 15_000, 50);
    assert_eq!(executors_used(&job), 3);
}

#[test]
fn duplicates_are_dropped_across_restarts_and_resizes() {
    let job = Job::reading(&kafka().topic(3)).with(json!({"sql": "SELECT DISTINCT ON (id) id FROM t"}));
    for (executors, input, fresh) in [("2", 0..100, 0..100), ("3", 80..120, 100..120), ("1", 0..121, 120..121)] {
        kafka().send(&job.topic, numbered(input.clone().chain(input)));
        assert_eq!(sorted(ids(&job.run(&["--executors", executors]).succeeds().rows())), sorted(fresh));
    }
}

#[test]
fn a_key_past_the_memory_limit_stops_the_job_with_its_checkpoint_whole() {
    let sql = "SELECT cardinality(array_agg(concat(id, repeat('x', 4000)))) AS n FROM t";
    let job = Job::reading(&topic_of(1, 6000)).with(json!({"mode": "update", "sql": sql})).with_cap(200);
    job.run(&["--memory", "32MB", "--slots", "1"]).exits(1).says(&["aggregate", "--memory"]);
    assert!((1..6000).contains(&job.offsets()[0]));
    assert_eq!(job.run(&[]).succeeds().rows().last(), Some(&json!({"n": 6000})));
}

#[test]
fn a_count_distinct_past_the_memory_limit_goes_on() {
    let sql = "SELECT count(DISTINCT concat(id % 5000, repeat('x', 4000))) AS n, count(*) AS records FROM t";
    let job = Job::reading(&topic_of(1, 6000)).with(json!({"mode": "update", "sql": sql}));
    let job = job.with(json!({"rate": {"backpressure": "off", "max_batch_records": 1000}}));
    let (ended, total) =
        (job.run(&["--memory", "32MB", "--slots", "1"]).succeeds(), json!({"n": 5000, "records": 6000}));
    assert!(ended.stderr.contains("SELECT DISTINCT") && ended.rows().last() == Some(&total));
    assert_eq!(
        job.call("state", &["--json", "--sql", "SELECT n, records FROM aggregate_1"]).succeeds().rows(),
        [total]
    );
}

#[test]
fn a_batch_of_wide_rows_larger_than_memory_passes_through_distinct_on() {
    let (topic, padding) = (kafka().topic(2), "x".repeat(20_000));
    kafka().send(&topic, (0..1000).map(|record| json!({"id": record % 750, "pad": padding}).to_string()));
    let job = Job::reading(&topic).with_source(json!({"schema": "id BIGINT, pad TEXT"})).unthrottled().discarding();
    let job = job.with(json!({"sql": "SELECT DISTINCT ON (id) * FROM t"}));
    job.run(&["--memory", "32MB", "--slots", "1"]).succeeds();
    assert_eq!(job.total("output_rows"), 750);

    // The keys of every part reached the checkpoint.
    kafka().send(&topic, numbered(0..751));
    job.run(&[]).succeeds();
    assert_eq!(job.total("output_rows"), 751);
}

#[test]
fn a_running_job_joins_each_new_version_of_a_table_and_keeps_the_last_good_one() {
    let sql = "SELECT t.id, name FROM t LEFT JOIN names ON t.id % 1 = names.id";
    let job = Job::reading(&kafka().topic(1));
    let job = job.with(json!({"sql": sql, "table": {"names": {"path": "names.csv", "refresh": "1ms"}}}));
    let file = job.folder.join("names.csv");
    std::fs::write(&file, "id,name\n0,old\n").unwrap();
    let mut process = job.start(&[]);
    let mut name_for = |id: i64| {
        kafka().send(&job.topic, numbered([id]));
        process.wait_for("the joined row", |process| process.rows().len() as i64 > id);
        process.rows()[id as usize]["name"].clone()
    };
    assert_eq!(name_for(0), "old");
    std::fs::write(&file, "id,name\n0,new\n").unwrap();
    assert_eq!(name_for(1), "new");
    std::fs::remove_file(&file).unwrap();
    assert_eq!(name_for(2), "new");
}

#[test]
fn a_job_that_stopped_at_a_table_goes_on_with_its_state_once_that_is_corrected() {
    let sql = "SELECT n FROM (SELECT count(*) AS n FROM t) WHERE n > (SELECT 2 / least FROM bounds)";
    let job = Job::reading(&kafka().topic(1));
    let job = job.with(json!({"sql": sql, "mode": "changelog", "table": {"bounds": {"path": "bounds.csv"}}}));
    let set = |rows: &str| std::fs::write(job.folder.join("bounds.csv"), format!("least\n{rows}")).unwrap();
    set("1\n");
    kafka().send(&job.topic, numbered(0..3));
    assert_eq!(job.run(&[]).succeeds().rows(), [json!({"n": 3, "_diff": 1})]);

    set("1\n2\n");
    kafka().send(&job.topic, numbered(3..5));
    assert!(job.run(&[]).exits(1).says(&["has several rows", "--to available --yes"]).rows().is_empty());

    let set_and_seek = |rows| {
        set(rows);
        job.call("seek", &["--to", "available", "--yes"]).succeeds();
    };
    set_and_seek("0\n");
    assert!(job.run(&[]).exits(1).says(&["rows of a [table]", "by zero", "--to available --yes"]).rows().is_empty());

    set_and_seek("2\n");
    let mut rows = job.run(&[]).succeeds().rows();
    rows.sort_by_key(|row| row["n"].as_i64());
    assert_eq!(rows, [json!({"n": 3, "_diff": -1}), json!({"n": 5, "_diff": 1})]);
}

#[test]
fn money_local_times_maps_and_headers_reach_the_sink_as_they_were_meant() {
    let topic = kafka().topic(1);
    kafka().send(&topic, [r#"{"price": 1.15, "ts": "2024-02-29T23:30:00Z", "m": {"a": 1}, "n": {"7": 2}}"#]);
    let schema = "price DECIMAL(12,2), ts TIMESTAMP, m MAP<TEXT, INT>, n MAP<INT, INT>";
    let sql = "SELECT round(price * 1.1, 2) AS gross, date_trunc('day', ts AT TIME ZONE 'Europe/Berlin') AS day, \
               m['a'] + n[7] AS both, header(_headers, 'absent') AS header FROM t";
    let job = Job::reading(&topic).with_source(json!({"schema": schema, "metadata": ["headers"]}));
    let rows = job.with(json!({"sql": sql})).run(&[]).succeeds().rows();
    assert_eq!(rows, [json!({"gross": 1.27, "day": "2024-03-01T00:00:00", "both": 3, "header": null})]);
}

#[test]
fn a_local_time_is_a_clocks_reading_in_a_column_with_no_zone_and_an_instant_in_one_with() {
    let (postgres, table) = (tranche_testkit::Postgres::shared(), tranche_testkit::unique_name("days"));
    postgres.query(&format!("CREATE TABLE {table} (reading timestamp, instant timestamptz)"));
    let day = "date_trunc('day', CAST(id AS TIMESTAMP) AT TIME ZONE 'Europe/Berlin')";
    let job =
        Job::reading(&topic_of(1, 1)).with(json!({"sql": format!("SELECT {day} AS reading, {day} AS instant FROM t")}));
    job.with_sink(json!({"type": "postgres", "url": postgres.url(), "table": table})).run(&[]).succeeds();
    let right = format!("SELECT count(*) FROM {table} WHERE reading = '1970-01-01' AND instant = '1969-12-31 23:00Z'");
    assert_eq!(postgres.query(&right), postgres.query("SELECT 1"));
}
