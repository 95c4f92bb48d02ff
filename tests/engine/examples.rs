//! The demo, and every job in `examples/` on the sample records beside it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Once;

use tranche_testkit::{Catalog, Postgres, S3, Scratch};

use crate::lab::*;

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("examples")
}

/// The examples fix their topics' names, so they need a broker that is always new.
fn broker() -> &'static Kafka {
    static FILLED: Once = Once::new();
    let kafka = Kafka::secured();
    FILLED.call_once(|| {
        for file in [
            "orders.jsonl",
            "payments.jsonl",
            "heartbeats.jsonl",
            "lines.txt",
            "shop.public.orders.jsonl",
            "shop.public.customers.jsonl",
        ] {
            let topic = file.rsplit_once('.').unwrap().0;
            kafka.create_topic(topic, 1, &[]);
            kafka.send(topic, fs::read_to_string(folder().join("data").join(file)).unwrap().lines());
        }
        ["large-orders", "revenue", "top-ten"].iter().for_each(|topic| kafka.create_topic(topic, 1, &[]));
    });
    kafka
}

fn run(example: &str, variables: &[(&str, String)]) -> Finished {
    run_until("--until-caught-up", example, variables)
}

fn drained_run(example: &str) -> Vec<Value> {
    run_until("--drain", example, &[]).rows()
}

/// Runs a copy, so that its checkpoint stays out of the source tree.
fn run_until(end: &str, example: &str, variables: &[(&str, String)]) -> Finished {
    let copy = Scratch::new("examples");
    fs::create_dir(copy.join("data")).unwrap();
    for file in [example, "data/shops.csv"] {
        fs::copy(folder().join(file), copy.join(file)).unwrap();
    }
    let mut command = tranche(&[]);
    command.arg("run").arg(copy.join(example)).args([end, "--http", "127.0.0.1:0"]);
    Running::spawn(command.env("KAFKA", broker().bootstrap()).envs(variables.iter().cloned())).finish().succeeds()
}

/// The words and counts in printed tables.
fn word_counts(printed: &str) -> Vec<(&str, u64)> {
    let rows = printed.lines().filter_map(|line| {
        let mut cells = line.split([' ', '|', '│']).filter(|cell| !cell.is_empty());
        Some((cells.next()?, cells.next()?.parse().ok()?))
    });
    rows.collect()
}

#[test]
fn the_demo_counts_words_with_nothing_else_running_and_ends() {
    let printed = Running::spawn(tranche(&[]).arg("demo")).finish().succeeds().stdout;
    let words: std::collections::BTreeSet<&str> = word_counts(&printed).into_iter().map(|(word, _)| word).collect();
    assert!(words.len() >= 5, "{printed}");
}

#[test]
fn every_example_job_has_a_test() {
    for path in files_in(&folder()).into_keys().filter(|path| path.parent() == Some(&folder())) {
        let name = path.file_name().unwrap().to_str().unwrap();
        assert!(!name.ends_with(".toml") || include_str!("examples.rs").contains(&format!("run(\"{name}\"")), "{name}");
    }
}

/// Each source's file is named after its topic.
#[test]
fn every_example_gives_its_expected_rows_with_no_server() {
    let jobs = files_in(&folder()).into_iter().filter(|(path, _)| path.parent() == Some(&folder()));
    let jobs = Vec::from_iter(jobs.filter(|(path, _)| path.extension().is_some_and(|ending| ending == "toml")));
    assert!(!jobs.is_empty());
    for (path, text) in jobs {
        let (mut command, job) = (tranche(&[]), toml::from_slice::<toml::Table>(&text).unwrap());
        command.env_remove("DATABASE_URL").arg("test").arg(&path);
        for (name, source) in job["source"].as_table().unwrap() {
            let ending = if source.get("schema").is_some() { "jsonl" } else { "txt" };
            let file = folder().join(format!("data/{}.{ending}", source["topics"][0].as_str().unwrap()));
            command.arg(format!("--input={name}={}", file.display()));
        }
        command
            .arg("--expect")
            .arg(folder().join(format!("data/expected/{}.jsonl", path.file_stem().unwrap().display())));
        let finished = Running::spawn(&mut command).finish();
        assert_eq!(finished.status, Some(0), "{}\n{}{}", path.display(), finished.stdout, finished.stderr);
    }
}

#[test]
fn word_count() {
    assert_eq!(word_counts(&run("word-count.toml", &[]).stdout)[..3], [("the", 6), ("batch", 4), ("a", 3)]);
}

#[test]
fn large_orders() {
    run("large-orders.toml", &[]);
    assert_eq!(ids(&rows_in(broker(), "large-orders")), [2, 5, 5]);
    assert_eq!(broker().read_all("large-orders")[0].key.as_deref(), Some(&b"south"[..]));
}

#[test]
fn revenue() {
    run("revenue.toml", &[]);
    let summary =
        |row: &Value| ["window_start", "shop", "orders", "revenue"].map(|column| row[column].to_string()).join(" ");
    assert_eq!(
        sorted(rows_in(broker(), "revenue").iter().map(summary)),
        [
            r#""2026-01-05T09:00:00Z" "north" 2 42.75"#,
            r#""2026-01-05T09:00:00Z" "south" 1 120.5"#,
            r#""2026-01-05T09:01:00Z" "north" 2 500.5"#,
            r#""2026-01-05T09:01:00Z" "west" 1 8.25"#,
        ]
    );
}

/// `rows` are those of a run. The page has the job without its first line.
fn assert_ported(engine: &str, rows: &[Value]) {
    let read = |path: String| fs::read_to_string(folder().join(path)).unwrap();
    let expected = read(format!("data/expected/from-{engine}.jsonl"));
    let expected = expected.lines().map(|line| serde_json::from_str::<Value>(line).unwrap().to_string());
    assert_eq!(sorted(rows.iter().map(Value::to_string)), sorted(expected));
    let job = read(format!("from-{engine}.toml"));
    assert!(read(format!("../docs/coming-from-{engine}.md")).contains(job.split_once('\n').unwrap().1));
}

#[test]
fn from_spark_and_flink() {
    assert_ported("spark", &drained_run("from-spark.toml"));
    assert_ported("flink", &drained_run("from-flink.toml"));
}

#[test]
fn deduplicate() {
    assert_eq!(sorted(ids(&run("deduplicate.toml", &[]).rows())), [1, 2, 3, 4, 5, 6]);
}

#[test]
fn enrich() {
    let rows = run("enrich.toml", &[]).rows();
    let cities: Vec<&str> = rows.iter().map(|row| row["city"].as_str().unwrap()).collect();
    assert_eq!(cities, ["Tromsø", "Sevilla", "Tromsø", "unknown", "Tromsø", "Tromsø", "Sevilla"]);
}

#[test]
fn unpaid_orders() {
    assert_eq!(sorted(ids(&drained_run("unpaid-orders.toml"))), [3, 6]);
}

#[test]
fn busy_cards() {
    assert_eq!(drained_run("busy-cards.toml"), [json!({"order_id": 8, "card": "A", "payments": 5})]);
}

#[test]
fn missing_heartbeat() {
    assert_eq!(
        run("missing-heartbeat.toml", &[]).rows(),
        [json!({"device": "valve", "last_seen": "2026-01-05T09:00:40Z"})]
    );
}

#[test]
fn shop_totals() {
    let postgres = Postgres::shared();
    run("shop-totals.toml", &[("DATABASE_URL", postgres.url())]);
    assert_eq!(
        postgres.query("SELECT shop, orders, revenue FROM shop_totals ORDER BY shop"),
        [["north", "4", "543.25"], ["south", "2", "135.50"], ["west", "1", "8.25"]]
    );
}

#[test]
fn regional_revenue() {
    let postgres = Postgres::shared();
    run("regional-revenue.toml", &[("DATABASE_URL", postgres.url())]);
    assert_eq!(
        postgres.query("TABLE regional_revenue ORDER BY region"),
        [["north", "2", "135.50"], ["west", "1", "8.25"]]
    );
}

#[test]
fn top_ten() {
    run("top-ten.toml", &[]);
    let rows = rows_in(broker(), "top-ten");
    let rows = sorted(rows.iter().map(|row| (number(&row["place"]), row["word"].as_str().unwrap(), number(&row["n"]))));
    assert_eq!((rows.len(), &rows[..3]), (10, &[(1, "the", 6), (2, "batch", 4), (3, "a", 3)][..]));
}

#[test]
fn three_outputs() {
    let postgres = Postgres::shared();
    assert_eq!(ids(&run("three-outputs.toml", &[("DATABASE_URL", postgres.url())]).rows()), [2, 5, 5]);
    assert_eq!(postgres.query("SELECT * FROM large_orders_by_shop ORDER BY shop"), [["north", "2"], ["south", "1"]]);
}

#[test]
fn iceberg_archive() {
    let catalog = Catalog::shared();
    run("iceberg-archive.toml", &[S3::shared().env(), vec![("CATALOG_URL", catalog.url())]].concat());
    let ids =
        catalog.python("print(sorted(catalog.load_table('examples.orders').scan().to_arrow()['id'].to_pylist()))");
    assert_eq!(ids.trim(), "[1, 2, 3, 4, 5, 5, 6]");
}
