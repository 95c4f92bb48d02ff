//! Jobs with several outputs: what they share, and what happens as outputs come, go, refuse rows and are away.

use std::collections::BTreeMap;

use tranche_testkit::{Postgres, unique_name};

use crate::lab::*;

const TOTALS: &str = "SELECT id % 3 AS k, count(*) AS n FROM t GROUP BY 1";

fn to_topic(sql: &str, topic: &str) -> Value {
    json!({"sql": sql, "type": "kafka", "topic": topic})
}

fn totals_in(postgres: &Postgres, table: &str) -> Value {
    json!({"sql": TOTALS, "mode": "changelog", "type": "postgres", "url": postgres.url(), "table": table, "key": ["k"]})
}

fn ids_in(topic: &str) -> Vec<i64> {
    sorted(ids(&rows_in(kafka(), topic)))
}

fn counted(postgres: &Postgres, table: &str) -> i64 {
    postgres.query(&format!("SELECT sum(n) FROM {table}"))[0][0].parse().unwrap()
}

/// The rows that a changelog of `k` and `n` leaves.
fn added_up(topic: &str) -> Vec<(i64, i64)> {
    let mut copies = BTreeMap::<_, i64>::new();
    for row in rows_in(kafka(), topic) {
        let count = copies.entry((number(&row["k"]), number(&row["n"]))).or_default();
        *count += number(&row["_diff"]);
        assert!((0..=1).contains(count), "{row} in {topic}");
    }
    copies.into_iter().filter(|(_, count)| *count > 0).map(|(row, _)| row).collect()
}

#[test]
fn outputs_share_views_and_state_and_each_is_shown() {
    let [large, small, copy] = [(); 3].map(|()| kafka().topic(1));
    let of_view = |filter: &str, topic: &str| json!({"sql": format!("SELECT * FROM totals WHERE {filter}"), "mode": "changelog", "type": "kafka", "topic": topic});
    let views = json!({
        "odd": {"sql": "SELECT id, id % 3 AS k FROM t WHERE id % 2 = 1; -- and no others"},
        "totals": {"sql": "SELECT k, count(*) AS n FROM odd GROUP BY k"},
    });
    let job = Job::reading(&topic_of(2, 20)).with_cap(6).with(json!({"view": views})).with_outputs(json!({
        "large": of_view("n > 3", &large),
        "small": of_view("n <= 3", &small),
        "copy": to_topic("WITH own AS (SELECT id FROM odd) SELECT * FROM own;", &copy),
    }));
    let checked = job.call("check", &[]).succeeds().stdout;
    assert_eq!(checked.matches("with state").count(), 1, "{checked}");
    assert!(checked.contains("Output copy: kafka, append") && checked.contains("write the output large"), "{checked}");
    let previewed = job.call("preview", &["--output", "copy"]).succeeds().stdout;
    assert!(previewed.contains("Output copy") && !previewed.contains("large"), "{previewed}");

    let mut running = job.start(&[]).ready();
    let rows_of = |status: &Value, name: &str| {
        status["outputs"].as_array()?.iter().find(|output| output["name"] == name)?["rows"].as_i64()
    };
    running.wait_for_status("all rows", |status| rows_of(status, "copy") == Some(10) && status["lag_records"] == 0);
    let metrics = running.get("/metrics").unwrap();
    assert!(
        metrics.contains(&format!("tranche_sink_rows_total{{name=\"{}\",output=\"copy\"}} 10", job.name)),
        "{metrics}"
    );
    running.stop().succeeds();
    assert_eq!(ids_in(&copy), sorted((1..20).step_by(2)));
    assert_eq!((added_up(&large), added_up(&small)), (vec![(1, 4)], vec![(0, 3), (2, 3)]));
    assert_eq!(job.batches().iter().map(|batch| number(&batch["outputs"]["copy"])).sum::<i64>(), 10);
}

#[test]
fn a_view_fails_only_for_rows_that_an_output_needs() {
    let (all, some) = (kafka().topic(1), kafka().topic(1));
    let job = Job::reading(&topic_of(1, 5)).with(json!({"view": {"v": {"sql": "SELECT id, 12 / id AS part FROM t"}}}));
    let outputs = json!({"all": to_topic("SELECT id FROM v", &all), "some": to_topic("SELECT part AS id FROM v WHERE id > 0", &some)});
    job.with_outputs(outputs).run(&[]).succeeds();
    assert_eq!((ids_in(&all), ids_in(&some)), (sorted(0..5), vec![3, 4, 6, 12]));
}

#[test]
fn a_killed_job_with_a_sink_goes_on_with_outputs_that_come_go_and_are_renamed() {
    let (totals, added, copy) = (kafka().topic(1), kafka().topic(1), kafka().topic(1));
    let changelog = |topic: &str| json!({"sql": TOTALS, "mode": "changelog", "type": "kafka", "topic": topic});
    let job =
        Job::reading(&topic_of(2, 900)).with_cap(6).with(json!({"sql": TOTALS, "mode": "changelog"})).writing(&totals);
    job.kill_after(3);
    let job = job.with_outputs(
        json!({"added": changelog(&added), "copy": to_topic("SELECT id FROM t", &copy), "totals": changelog(&totals)}),
    );
    let checked = job.call("check", &[]).succeeds().stdout;
    assert!(checked.contains("output added is new"), "{checked}");
    job.kill_after(4);
    let job = job.with_outputs(
        json!({"added": changelog(&added), "copy": to_topic("SELECT id FROM t", &copy), "sums": changelog(&totals)}),
    );
    job.kill_after(4);
    let job = job.with_outputs(json!({"later": changelog(&added), "copy": to_topic("SELECT id FROM t", &copy)}));
    let job = job.with(json!({"output": {"sums": changelog(&totals)}})).with_cap(300);
    job.run(&["--take-over"]).succeeds();

    assert_eq!(added_up(&totals), [(0, 300), (1, 300), (2, 300)]);
    let copied = ids_in(&copy);
    assert!((1..890).contains(&copied.len()) && copied.is_sorted_by(|left, right| left < right), "{copied:?}");
    let since_added = |k| (k, copied.iter().filter(|&id| id % 3 == k).count() as i64);
    assert_eq!(added_up(&added), [0, 1, 2].map(since_added));

    kafka().send(&job.topic, numbered(900..903));
    job.with(json!({"sql": TOTALS, "mode": "changelog", "output": null})).writing(&totals).run(&[]).succeeds();
    assert_eq!(added_up(&totals), [(0, 301), (1, 301), (2, 301)]);
}

#[test]
fn a_new_output_does_not_inherit_the_totals_of_one_that_is_removed() {
    let (postgres, [low, all, high]) = (Postgres::shared(), ["low", "all", "high"].map(unique_name));
    let totals = |table: &str, filter: &str| {
        let mut output = totals_in(postgres, table);
        (output["mode"], output["sql"]) =
            (json!("update"), json!(TOTALS.replace("FROM t", &format!("FROM t WHERE {filter}"))));
        output
    };
    let job =
        Job::reading(&topic_of(1, 9)).with_outputs(json!({"a": totals(&low, "id < 3"), "b": totals(&all, "id >= 0")}));
    job.run(&[]).succeeds();
    kafka().send(&job.topic, numbered(9..12));
    let job = job.with_outputs(json!({"c": totals(&high, "id > 3"), "d": totals(&all, "id >= 0")}));
    job.run(&[]).succeeds().says(&["output c is new", "output a is gone"]);
    assert_eq!([low, all, high].map(|table| counted(postgres, &table)), [3, 12, 3]);
}

#[test]
fn an_edit_of_one_output_leaves_the_state_that_another_shared() {
    let (postgres, [kept, edited]) = (Postgres::shared(), ["kept", "edited"].map(unique_name));
    let outputs = json!({"kept": totals_in(postgres, &kept), "edited": totals_in(postgres, &edited)});
    let mut job = Job::reading(&topic_of(1, 9)).with_outputs(outputs);
    job.run(&[]).succeeds();
    kafka().send(&job.topic, numbered(9..12));
    job.change(json!({"output": {"edited": {"sql": TOTALS.replace("FROM t", "FROM t WHERE id >= 0")}}}));
    job.run(&[]).gets_refused().says(&["output edited"]);
    job.run(&["--keep-state"]).succeeds().says(&["never be taken back"]);
    assert_eq!((counted(postgres, &kept), counted(postgres, &edited)), (12, 3));
}

#[test]
fn a_sink_that_is_away_is_named_and_its_output_can_be_removed() {
    let (postgres, copy) = (Postgres::start(), kafka().topic(1));
    let outputs = json!({"copy": to_topic("SELECT id FROM t", &copy), "totals": totals_in(&postgres, "totals")});
    let job = Job::reading(&topic_of(2, 10)).with_outputs(outputs);
    let mut running = job.start(&[]).ready();
    running.wait_for("a batch", |_| job.total("input_rows") == 10);
    let is_held = |status: &Value| status["summary"].as_str().unwrap().starts_with("Waiting for the output totals");

    postgres.kill();
    kafka().send(&job.topic, numbered(10..20));
    running.wait_for_status("the outage", is_held);
    postgres.restart();
    running.wait_for("the rest", |_| job.total("input_rows") == 20);
    assert_eq!(counted(&postgres, "totals"), 20);

    postgres.kill();
    kafka().send(&job.topic, numbered(20..30));
    running.wait_for_status("the outage", is_held);
    running.kill();
    job.with(json!({"output": {"totals": null}})).run(&["--take-over"]).succeeds().says(&["output totals is gone"]);
    assert_eq!(ids_in(&copy), sorted(0..30));
}

#[test]
fn a_row_that_one_sink_refuses_is_a_dead_letter_once_and_reaches_the_others() {
    each(["kafka", "files"], |letters_in| {
        let (postgres, table, copy, letters) =
            (Postgres::shared(), unique_name("t"), kafka().topic(1), kafka().topic(1));
        postgres.query(&format!("CREATE TABLE {table} (id bigint CHECK (id % 10 <> 7))"));
        let outputs = json!({
            "copy": to_topic("SELECT id FROM t", &copy),
            "picky": {"sql": "SELECT id FROM t", "type": "postgres", "url": postgres.url(), "table": table},
        });
        let dead_letter = match letters_in {
            "kafka" => json!({"type": "kafka", "topic": letters}),
            _ => json!({"type": "files", "path": "letters", "format": "json"}),
        };
        let job = Job::reading(&topic_of(2, 300))
            .with_cap(10)
            .with_outputs(outputs)
            .with(json!({"dead_letter": dead_letter}));
        let job = job.with_source(json!({"on_bad_record": "dead-letter"}));
        kafka().send(&job.topic, ["{broken"]);
        (0..3).for_each(|_| job.kill_after(2));
        job.run(&["--take-over"]).succeeds();

        let mut letters = rows_in(kafka(), &letters);
        let files = files_in(&job.folder.join("letters"))
            .into_iter()
            .filter(|(path, _)| path.extension().is_some_and(|of| of == "json"));
        letters.extend(files.flat_map(|(_, bytes)| json_lines(str::from_utf8(&bytes).unwrap())));
        let refusals = letters.iter().filter(|letter| letter.to_string().contains("output picky: "));
        let places =
            std::collections::BTreeSet::from_iter(refusals.map(|of| (number(&of["partition"]), number(&of["offset"]))));
        assert_eq!((places.len(), letters.len()), (30, 31));
        assert_eq!(ids_in(&copy), sorted(0..300));
        assert_eq!(postgres.query(&format!("SELECT count(*), count(DISTINCT id) FROM {table}")), [["270", "270"]]);
    });
}

#[test]
fn mistakes_name_their_view_or_output() {
    let reading = |sql: &str| json!({"sql": sql, "type": "discard"});
    let window = |time: &str| {
        reading(&format!("SELECT count(*) FROM tumble(t, {time}, INTERVAL '1 minute') GROUP BY window_end"))
    };
    let to_files = |path: &str| json!({"sql": "SELECT id FROM t", "type": "files", "path": path});
    let two = json!({"a": reading("SELECT * FROM v"), "b": reading("SELECT * FROM v")});
    let cases = [
        (json!({"v": {"sql": "SELECT id,\n nope FROM t"}}), two.clone(), &["view v", "nope", "sql line 2"][..]),
        (json!({"v": {"sql": "SELECT random() AS r FROM t"}}), two.clone(), &["view v", "volatile"]),
        (json!({"v": {"sql": "SELECT * FROM w"}, "w": {"sql": "SELECT * FROM v"}}), two.clone(), &["reads itself"]),
        (json!({"t": {"sql": "SELECT 1"}}), two, &["both a view and a source"]),
        (
            json!({"v": {"sql": "SELECT *\nFROM t"}}),
            json!({"a": reading("SELECT id\n, nope FROM v")}),
            &["output a", "sql line 2"],
        ),
        (json!(null), json!({"a": reading("SELECT id FROM t"), "b": reading(TOTALS)}), &["output b", "mode"]),
        (json!(null), json!({"a": window("ts"), "b": window("now()")}), &["one watermark"]),
        (json!(null), json!({"a b": reading("SELECT id FROM t")}), &["ASCII letters"]),
        (json!(null), json!({"a": to_files("lake"), "b": to_files("lake/b")}), &["[output.a] and [output.b]"]),
    ];
    for (views, outputs, phrases) in cases {
        let job = Job::reading("unused").with_source(json!({"schema": "id BIGINT, ts TIMESTAMP", "event_time": "ts"}));
        job.with(json!({"view": views})).with_outputs(outputs).call("check", &["--offline"]).exits(2).says(phrases);
    }
    let both = Job::reading("unused").with(json!({"output": {"a": reading("SELECT id FROM t")}}));
    both.call("check", &["--offline"]).exits(2).says(&["cannot stand beside [output.NAME]"]);
}

#[test]
fn postgres_gains_a_column_only_if_asked() {
    let (postgres, table) = (Postgres::shared(), unique_name("t"));
    let mut job =
        Job::reading(&topic_of(1, 2)).with_sink(json!({"type": "postgres", "url": postgres.url(), "table": table}));
    job.run(&[]).succeeds();
    kafka().send(&job.topic, numbered([2]));
    job.change(json!({"sql": "SELECT id, id * 2 AS \"twice; \"\"over\" FROM t"}));
    job.run(&[]).gets_refused().says(&["add_columns"]);
    job.change(json!({"sink": {"add_columns": true}}));
    job.call("check", &[]).succeeds();
    assert_eq!(postgres.query(&format!("SELECT * FROM {table} ORDER BY id")), [["0"], ["1"]]);
    job.run(&[]).succeeds();
    assert_eq!(postgres.query(&format!("SELECT count(*), sum(\"twice; \"\"over\") FROM {table}")), [["3", "4"]]);
}

#[test]
fn a_changelog_is_refused_a_sink_that_it_has_left_or_lost() {
    let (postgres, table) = (Postgres::shared(), unique_name("totals"));
    let copy = json!({"sql": "SELECT id FROM t", "type": "discard"});
    let in_delta = |sql: &str, path: &str| json!({"sql": sql, "mode": "changelog", "type": "delta", "path": path});
    let rowless = in_delta(&format!("{TOTALS} HAVING count(*) > 99"), "rowless");
    let all = json!({"copy": copy, "lake": in_delta(TOTALS, "lake"), "rowless": rowless, "table": totals_in(postgres, &table)});
    let job = Job::reading(&topic_of(1, 3)).with_outputs(all.clone());
    job.run(&[]).succeeds();
    assert!(!job.run(&[]).succeeds().stderr.contains("WARN"));

    let job = job.with_outputs(json!({"copy": copy}));
    job.run(&[]).succeeds();
    let job = job.with_outputs(all);
    kafka().send(&job.topic, numbered(3..6));
    job.run(&[]).exits(2).says(&["output lake is new", "has written there before"]);
    job.run(&["--keep-state"]).succeeds();

    let afresh = ["--to", "earliest", "--reset-state", "--yes"];
    std::fs::remove_dir_all(job.folder.join("lake")).unwrap();
    job.run(&[]).exits(1).says(&["output lake has lost what this job wrote"]);
    job.call("seek", &afresh).succeeds();
    job.run(&[]).succeeds();
    postgres.query(&format!("DROP TABLE {table}"));
    job.call("check", &[]).exits(1).says(&["output table has lost what this job wrote"]);
    job.call("seek", &afresh).succeeds();
    job.run(&[]).succeeds();
    assert_eq!(counted(postgres, &table), 6);
}

#[test]
fn outputs_with_state_cannot_swap_names() {
    let below = |most: i64, topic: &str| {
        let sql = format!("SELECT id % 3 AS k, count(*) AS n FROM t WHERE id < {most} GROUP BY 1");
        json!({"sql": sql, "mode": "update", "type": "kafka", "topic": topic})
    };
    let (few, many) = (below(3, &kafka().topic(1)), below(9, &kafka().topic(1)));
    let job = Job::reading(&topic_of(1, 9)).with_outputs(json!({"a": few, "b": many}));
    job.run(&[]).succeeds();
    let job = job.with_outputs(json!({"a": many, "b": few}));
    job.run(&["--keep-state"]).exits(2).says(&["output a now has the SQL or the sink that the output b had"]);
    job.with_outputs(json!({"c": many, "d": few})).run(&[]).succeeds();
}
