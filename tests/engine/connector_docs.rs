//! Every example in the pages on sources and sinks, run from the page's own text.

use std::fs::{self, File};

use arrow::array::RecordBatch;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use tranche_testkit::{Postgres, unique_name};

use crate::lab::*;
use crate::registry::Registry;

const SOURCES: &str = include_str!("../../docs/sources.md");
const TABLES: &str = include_str!("../../docs/tables.md");
const SINKS: &str = include_str!("../../docs/sinks.md");
const OUTPUTS: &str = include_str!("../../docs/outputs.md");
const FILES: &str = include_str!("../../docs/files-and-delta.md");

/// The code blocks between `heading` and the next one.
#[track_caller]
fn blocks<const N: usize>(page: &'static str, heading: &str) -> [&'static str; N] {
    let start = page.find(&format!("# {heading}\n")).unwrap_or_else(|| panic!("no heading {heading}"));
    let section = page[start..].split("\n##").next().unwrap();
    let blocks: Vec<_> =
        section.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap().1).collect();
    blocks.try_into().unwrap()
}

/// A page's job, under names that no other test has. A part of a job file is completed to print its source's rows.
fn job(text: &str) -> Job {
    let mut settings: Value = toml::from_str(text).unwrap();
    let mut job = Job::reading(&kafka().topic(1));
    job.variables.insert("KAFKA", kafka().bootstrap().to_owned());
    settings["name"] = json!(job.name);
    if let Some((name, source)) = settings.get_mut("source").and_then(|all| all.as_object_mut()?.iter_mut().next()) {
        source["topics"] = json!([job.topic]);
        job.change(json!({"source": null, "sql": format!("SELECT * FROM {name}")}));
    }
    if settings.get("sink").is_some() {
        job.change(json!({"sink": null}));
    }
    job.with(settings)
}

/// The job, with `input` in its topic, a record a line.
fn fed(text: &str, input: &str) -> Job {
    let job = job(text);
    kafka().send(&job.topic, input.lines());
    job
}

#[track_caller]
fn assert_prints(job: &Job, expected: &str) {
    assert_eq!(job.run(&[]).succeeds().stdout, expected);
}

#[test]
fn every_example_has_a_test() {
    for (name, page) in [("SOURCES", SOURCES), ("SINKS", SINKS), ("FILES", FILES)] {
        let tested = include_str!("connector_docs.rs").matches(&format!("blocks({name}, ")).count();
        assert_eq!(page.matches("```toml").count(), tested, "{name}");
    }
}

#[test]
fn json() {
    let [text, input, output] = blocks(SOURCES, "Sources");
    let job = fed(text, input);
    assert_prints(&job, output);
    assert_eq!(job.total("bad_rows"), 1);
}

#[test]
fn csv() {
    let [text, input, output] = blocks(SOURCES, "CSV");
    assert_prints(&fed(text, input), output);
}

#[test]
fn avro() {
    let [text, output] = blocks(SOURCES, "Avro");
    let mut job = job(text);
    job.variables.insert("REGISTRY", Registry::shared().url());
    Registry::shared().fill(&job.topic, "events", "avro_versions");
    assert_prints(&job, output);
}

#[test]
fn protobuf() {
    let [text, schema, output] = blocks(SOURCES, "Protobuf");
    let job = job(text);
    fs::create_dir(job.folder.join("protos")).unwrap();
    fs::write(job.folder.join("protos/shop.proto"), schema).unwrap();
    kafka().send(&job.topic, [b"\x08\x07\x12\x04rush"]);
    assert_prints(&job, output);
}

#[test]
fn dead_letters() {
    let [text, letter] = blocks(SOURCES, "Bad records");
    let job = fed(text, "{\"id\":\"x\"}");
    assert_prints(&job, "");
    let is_visible = |path: &std::path::Path| path.extension().is_some_and(|ending| ending == "json");
    let files = files_in(&job.folder.join("dead-letters")).into_iter().filter(|(path, _)| is_visible(path));
    let found: Vec<Value> = files.flat_map(|(_, bytes)| json_lines(str::from_utf8(&bytes).unwrap())).collect();
    let mut expected: Value = serde_json::from_str(letter).unwrap();
    expected["topic"] = json!(job.topic);
    expected["timestamp"] = found[0]["timestamp"].clone();
    assert_eq!(found, [expected]);
}

#[test]
fn joined_tables() {
    let [text, shops, input, output] = blocks(TABLES, "Joined tables");
    let mut job = fed(text, input);
    fs::write(job.folder.join("shops.csv"), shops).unwrap();
    let database = database();
    Postgres::shared()
        .query(&format!("CREATE TABLE {database}.rates AS SELECT 'NOK' AS currency, 0.09::numeric(4,2) AS rate"));
    job.variables.insert("DATABASE_URL", url_of(&database));
    assert_prints(&job, output);
}

/// A new schema, in which the page's names are free.
fn database() -> String {
    let schema = unique_name("s");
    Postgres::shared().query(&format!("CREATE SCHEMA {schema}"));
    schema
}

fn url_of(schema: &str) -> String {
    let url = Postgres::shared().url();
    format!("{url}{}options=-csearch_path%3D{schema}", if url.contains('?') { '&' } else { '?' })
}

#[test]
fn kafka_to_kafka() {
    let [text, input, output] = blocks(SINKS, "Kafka");
    let topic = kafka().topic(1);
    fed(text, input).with(json!({"sink": {"topic": topic}})).run(&[]).succeeds();
    kafka().wait_for_transactions(&topic);
    let [record] = &kafka().read_all(&topic)[..] else { panic!("not one record") };
    assert_eq!(record.key.as_deref(), Some(&b"south"[..]));
    assert_eq!(record.value.as_deref(), Some(output.trim_end().as_bytes()));
}

#[test]
fn debezium_changes_into_postgres() {
    let [text, input, table] = blocks(SINKS, "PostgreSQL");
    let (mut job, database) = (fed(text, input), database());
    // Debezium follows a delete with a tombstone.
    let producer = kafka().producer(&[]);
    producer.queue(&job.topic, tranche_testkit::Record { key: Some(br#"{"id":2}"#), ..Default::default() });
    producer.flush();
    job.variables.insert("DATABASE_URL", url_of(&database));
    job.with_cap(2).run(&[]).succeeds();
    let expected: Vec<Vec<&str>> = table.lines().skip(2).map(|row| row.split('|').map(str::trim).collect()).collect();
    assert_eq!(Postgres::shared().query(&format!("SELECT * FROM {database}.customers ORDER BY id")), expected);
}

#[test]
fn console() {
    let [text] = blocks(SINKS, "Console and discard");
    assert_prints(&fed(text, "{\"id\":1}"), "{\"id\":1}\n");
}

/// The files under `folder`, with the job's id as the page writes it, and the rows in those of Parquet.
fn listing(job: &Job, folder: &str) -> (Vec<String>, usize) {
    let paths: Vec<_> = files_in(&job.folder.join(folder)).into_keys().collect();
    let receipt = paths.iter().find(|path| path.extension().is_some_and(|ending| ending == "receipt")).unwrap();
    let id = receipt.file_stem().unwrap().to_str().unwrap();
    let names = paths.iter().map(|path| path.strip_prefix(job.folder.path()).unwrap().to_str().unwrap());
    let names = names.map(|name| name.replace(id, "JOB").replace(&id.replace('-', ""), "JOB")).collect();
    let data = paths.iter().filter(|path| path.extension().is_some_and(|ending| ending == "parquet"));
    let batches = data.flat_map(|path| ParquetRecordBatchReader::try_new(File::open(path).unwrap(), 1024).unwrap());
    (names, batches.map(|rows| RecordBatch::num_rows(&rows.unwrap())).sum())
}

#[test]
fn files_and_delta() {
    let [text, input, tree] = blocks(FILES, "Files");
    let files = fed(text, input);
    files.run(&[]).succeeds();
    assert_eq!(listing(&files, "lake"), (tree.lines().map(str::to_owned).collect(), 3));

    let [sink, tree] = blocks(FILES, "Delta");
    let table = fed(text, input).with(json!({"sink": null})).with(toml::from_str(sink).unwrap());
    table.run(&[]).succeeds();
    assert_eq!(listing(&table, "lake"), (tree.lines().map(str::to_owned).collect(), 3));

    let [sink] = blocks(FILES, "Large files");
    let held_back = fed(text, input).with(toml::from_str(sink).unwrap());
    held_back.run(&[]).succeeds();
    assert_eq!(listing(&held_back, "lake").1, 3);
}

#[test]
fn several_outputs() {
    let [text] = blocks(OUTPUTS, "Several outputs");
    let (table, orders) = (unique_name("totals"), [(1, "paid"), (2, "open"), (3, "paid")]);
    let orders =
        orders.map(|(id, status)| json!({"id": id, "shop": "north", "status": status, "amount": id}).to_string());
    let mut job = fed(text, &orders.join("\n"));
    job.change(json!({"sql": null, "sink": null, "output": {"totals": {"table": table}}}));
    job.variables.insert("DATABASE_URL", Postgres::shared().url());
    job.run(&[]).succeeds();
    assert_eq!(listing(&job, "lake").1, 2);
    assert_eq!(Postgres::shared().query(&format!("SELECT * FROM \"{table}\"")), [["north", "4.00"]]);
}
