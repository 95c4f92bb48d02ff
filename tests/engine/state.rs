//! State that is larger than memory, that outlives an edit of the query, and that is read with `tranche state`.

use tranche_testkit::S3;

use crate::lab::*;

const KEYS: i64 = 40_000;

/// Its state is 40 MB, and only keys that come twice are written.
fn wide_counts(topic: &str) -> Job {
    let sql = "SELECT id, count(*) AS n, max(repeat(lpad(CAST(id AS TEXT), 10, '0'), 100)) AS wide FROM t GROUP BY id";
    let sql = format!("SELECT id, n, CAST(right(wide, 10) AS BIGINT) AS kept FROM ({sql}) WHERE n > 1");
    Job::reading(topic).with(json!({"sql": sql, "mode": "update"})).with_cap(2000)
}

#[test]
fn state_of_ten_times_the_budget_is_read_from_a_folder_or_a_bucket() {
    each([false, true], |is_in_bucket| {
        let mut job = wide_counts(&topic_of(2, KEYS));
        if is_in_bucket {
            job.change(json!({"checkpoint": S3::shared().location()}));
            job.variables.extend(S3::shared().env());
        }
        let cache = job.folder.join("cache");
        let flags = ["--memory", "16MB", "--slots", "2", "--state-dir", cache.to_str().unwrap()];
        assert!(job.run(&flags).succeeds().rows().is_empty());
        kafka().send(&job.topic, numbered((0..KEYS).step_by(97)));
        let rows = job.run(&flags).succeeds().rows();
        assert_eq!(sorted(ids(&rows)), Vec::from_iter((0..KEYS).step_by(97)));
        assert!(rows.iter().all(|row| row["n"] == 2 && row["kept"] == row["id"]));
        assert!(job.total("state_misses") > KEYS / 2 && files_in(&cache).is_empty());

        let sums = job.call("state", &["--json", "--sql", "SELECT count(*) AS keys, sum(n) AS n FROM aggregate_1"]);
        assert_eq!(sums.succeeds().rows(), [json!({"keys": KEYS, "n": KEYS + rows.len() as i64})]);
    });
}

#[test]
fn an_edit_keeps_the_aggregates_that_stay() {
    let mut job = Job::reading(&kafka().topic(1)).with(json!({"mode": "update"}));
    let mut edit = |columns: &str, id: i64| {
        job.change(json!({"sql": format!("SELECT {columns} FROM t")}));
        kafka().send(&job.topic, numbered([id]));
        let refusal = Some(job.call("check", &[])).filter(|checked| checked.status != Some(0));
        let flags: &[&str] = if refusal.is_some() { &["--keep-state"] } else { &[] };
        let notes = job.call("check", flags).succeeds().stdout;
        (refusal.map(|refusal| refusal.exits(2).stderr), notes, job.run(flags).succeeds().rows())
    };
    edit("sum(id) AS total, count(*) AS n", 5);
    let (refusal, notes, rows) = edit("sum(id) AS total", 1);
    assert!(refusal.is_none() && notes.contains("State dropped: count(1)."), "{notes}");
    assert_eq!(rows, [json!({"total": 6})]);
    let (refusal, notes, rows) = edit("sum(id) AS total, count(*) AS n", 2);
    assert!(refusal.unwrap().contains("--keep-state") && notes.contains("State started empty: count(1)."), "{notes}");
    assert_eq!(rows, [json!({"total": 8, "n": 1})]);

    let [listed] = &job.call("state", &["--json"]).succeeds().rows()[..] else { panic!("not one operator") };
    assert_eq!(listed["columns"], json!([{"name": "total", "type": "BIGINT"}, {"name": "n", "type": "BIGINT"}]));
    let table = job.call("state", &["--sql", "SELECT total FROM aggregate_1"]).succeeds().stdout;
    assert!(table.contains("| 8 "), "{table}");
    job.call("state", &["--sql", "DROP TABLE aggregate_1"]).exits(2);
}

#[test]
fn totals_outlive_an_operator_that_is_put_before_them() {
    let job = Job::reading(&topic_of(1, 3)).with(json!({"mode": "update", "sql": "SELECT count(*) AS n FROM t"}));
    job.run(&[]).succeeds();
    let job = job.with(json!({"sql": "SELECT count(*) AS n FROM (SELECT DISTINCT id FROM t)"}));
    for (flags, total) in [(&["--keep-state"][..], 4), (&[], 5)] {
        kafka().send(&job.topic, numbered([total, total]));
        assert_eq!(job.run(flags).succeeds().rows(), [json!({"n": total})]);
    }
}

#[test]
fn a_table_that_the_memory_cannot_load_is_refused() {
    let job = Job::reading(&topic_of(1, 1));
    std::fs::write(job.folder.join("d.csv"), format!("k,name\n{}", "1,abcdefghijklmnopqrstuvwxyz\n".repeat(100_000)))
        .unwrap();
    let job = job.with(json!({"sql": "SELECT name FROM t JOIN d ON id = k", "table": {"d": {"path": "d.csv"}}}));
    job.run(&["--memory", "16MB"]).exits(2).says(&["d.csv", "--memory"]);
}

#[test]
fn a_change_of_mode_that_leaves_open_windows_unwritten_is_warned_of() {
    let sql = "SELECT id, count(*) AS n FROM tumble(t, now(), INTERVAL '1000 days') GROUP BY window_end, id";
    let job = Job::reading(&topic_of(1, 1)).with(json!({"sql": sql}));
    assert!(!job.run(&[]).succeeds().stderr.contains("another row"));
    let job = job.with(json!({"mode": "update"}));
    assert!(job.call("check", &[]).succeeds().stdout.contains("another row"));
    job.run(&[]).succeeds().says(&["another row"]);
}
