//! What the tests are written with: jobs, their processes, input, and ways to catch a job at a chosen moment.

mod feeder;
mod gate;
mod job;
mod process;
mod proxy;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::thread;

pub use serde_json::{Value, json};
pub use tranche_testkit::{Kafka, Signal, wait_for};

pub use self::feeder::Feeder;
pub use self::gate::Gate;
pub use self::job::Job;
pub use self::process::{Finished, Running, example, tranche};
pub use self::proxy::{Proxy, Request};

pub const READERS: [&str; 2] = ["direct", "rdkafka"];

pub fn kafka() -> &'static Kafka {
    Kafka::shared()
}

/// `{"id": N}` for each number.
pub fn numbered(numbers: impl IntoIterator<Item = i64>) -> impl Iterator<Item = String> {
    numbers.into_iter().map(|number| format!(r#"{{"id":{number}}}"#))
}

/// A new topic that holds the records `0..count`, record N in partition N modulo `partitions`.
pub fn topic_of(partitions: i32, count: i64) -> String {
    let topic = kafka().topic(partitions);
    kafka().send(&topic, numbered(0..count));
    topic
}

#[track_caller]
pub fn number(value: &Value) -> i64 {
    value.as_i64().unwrap_or_else(|| panic!("{value} is not a number"))
}

#[track_caller]
pub fn millis(time: &Value) -> i64 {
    let parsed = time.as_str().and_then(|text| chrono::DateTime::parse_from_rfc3339(text).ok());
    parsed.unwrap_or_else(|| panic!("{time} is not a time")).timestamp_millis()
}

pub fn ids(rows: &[Value]) -> Vec<i64> {
    rows.iter().map(|row| number(&row["id"])).collect()
}

pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<T> = items.into_iter().collect();
    items.sort();
    items
}

/// Whole lines only, since the last one may still be being written.
pub fn json_lines(text: &str) -> Vec<Value> {
    let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    lines.map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("{line:?} is not JSON"))).collect()
}

/// What a `read_committed` consumer sees once no transaction is open.
pub fn rows_in(kafka: &Kafka, topic: &str) -> Vec<Value> {
    kafka.wait_for_transactions(topic);
    kafka.read_all(topic).iter().map(|message| message.json()).collect()
}

/// Each of `0..count` is there once, and in order within its partition, which is its id modulo `partitions`.
#[track_caller]
pub fn assert_once_in_order(rows: &[Value], count: i64, partitions: i64) {
    let mut next: Vec<i64> = (0..partitions).collect();
    for (place, id) in ids(rows).into_iter().enumerate() {
        let expected = &mut next[id.rem_euclid(partitions) as usize];
        assert_eq!(id, *expected, "row {place} of the output");
        *expected += partitions;
    }
    assert!(next.iter().all(|id| *id >= count), "records are missing from these on: {next:?}, of {count}");
    assert_eq!(rows.len() as i64, count, "rows in the output");
}

/// Every file under `folder`, with its bytes. A file that goes meanwhile is left out.
pub fn files_in(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if path.is_dir() {
            files.extend(files_in(&path));
        } else if let Ok(bytes) = fs::read(&path) {
            files.insert(path, bytes);
        }
    }
    files
}

/// Puts `folder` back as [`files_in`] found it.
pub fn restore(folder: &Path, files: &BTreeMap<PathBuf, Vec<u8>>) {
    let _ = fs::remove_dir_all(folder);
    for (path, bytes) in files {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
}

pub fn contains(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

/// Runs the cases of a test side by side, for cases that mostly wait. A failure names its case.
pub fn each<T: Send + std::fmt::Debug>(cases: impl IntoIterator<Item = T>, check: impl Fn(T) + Sync) {
    let test = thread::current().name().unwrap_or_default().to_owned();
    thread::scope(|scope| {
        for case in cases {
            let check = &check;
            thread::Builder::new().name(format!("{test} {case:?}")).spawn_scoped(scope, move || check(case)).unwrap();
        }
    });
}
