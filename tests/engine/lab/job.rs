//! A job file, the commands that take it, and the progress that they record.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tranche_testkit::{Kafka, S3, Scratch, free_address, unique_name};

use super::{Finished, Running, ids, json_lines, kafka, number, tranche};

pub struct Job {
    pub name: String,
    pub topic: String,
    /// Environment variables for every process of the job.
    pub variables: BTreeMap<&'static str, String>,
    /// Words in front of every command.
    pub launcher: Vec<String>,
    /// Where its two drivers listen. Executors dial both.
    pub driver_addresses: [String; 2],
    pub folder: Scratch,
    settings: Value,
}

impl Job {
    /// Reads `{"id": N}` from `topic` as the table `t`, in batches back to back, and prints each row as JSON.
    pub fn reading(topic: &str) -> Self {
        Self::on(kafka(), topic)
    }

    pub fn on(kafka: &Kafka, topic: &str) -> Self {
        Self::at(kafka.bootstrap(), topic)
    }

    /// Starts no broker.
    pub fn at(bootstrap: &str, topic: &str) -> Self {
        let name = unique_name("j");
        let settings = json!({
            "name": name,
            "interval": "0s",
            "checkpoint": "checkpoint",
            "sql": "SELECT * FROM t",
            "kafka": {"bootstrap.servers": bootstrap},
            "source": {"t": {"topics": [topic], "format": "json", "schema": "id BIGINT"}},
            "sink": {"type": "console", "format": "json"},
            // A stall of the machine must not look like a lost executor, except where a test asks for that.
            "schedule": {"executor_timeout": "60s"},
        });
        let job = Self {
            name,
            topic: topic.to_owned(),
            variables: BTreeMap::new(),
            launcher: Vec::new(),
            driver_addresses: [free_address(), free_address()],
            folder: Scratch::new("job"),
            settings,
        };
        job.with(json!({}))
    }

    /// Merges `changes` into the job file. A null removes its key.
    pub fn change(&mut self, changes: Value) {
        merge(&mut self.settings, changes);
        let draft = self.folder.join("job.draft");
        fs::write(&draft, toml::to_string(&self.settings).unwrap()).unwrap();
        fs::rename(draft, self.file()).unwrap();
    }

    pub fn with(mut self, changes: Value) -> Self {
        self.change(changes);
        self
    }

    pub fn with_source(self, changes: Value) -> Self {
        self.with(json!({"source": {"t": changes}}))
    }

    pub fn with_sink(self, sink: Value) -> Self {
        self.with(json!({"sink": null})).with(json!({"sink": sink}))
    }

    /// Puts `[output.NAME]` sections in place of the job's `sql` and `[sink]`.
    pub fn with_outputs(self, outputs: Value) -> Self {
        self.with(json!({"sql": null, "mode": null, "sink": null, "output": null})).with(json!({"output": outputs}))
    }

    /// Lets the job reach the shared S3 server.
    pub fn with_s3(mut self) -> Self {
        self.variables.extend(S3::shared().env());
        self
    }

    /// Runs the job until it has committed `batches` more, and kills it.
    pub fn kill_after(&self, batches: usize) {
        let (goal, mut running) = (self.batches().len() + batches, self.start(&["--take-over"]));
        running.wait_for("more batches", |_| self.batches().len() >= goal);
        running.kill();
    }

    pub fn stop_after(&self, batches: usize) {
        let (goal, mut running) = (self.batches().len() + batches, self.start(&["--take-over"]));
        running.wait_for("more batches", |_| self.batches().len() >= goal);
        running.stop().succeeds();
    }

    pub fn writing(self, topic: &str) -> Self {
        self.with_sink(json!({"type": "kafka", "topic": topic}))
    }

    pub fn discarding(self) -> Self {
        self.with_sink(json!({"type": "discard"}))
    }

    pub fn with_reader(self, reader: &str) -> Self {
        self.with(json!({"schedule": {"reader": reader}}))
    }

    pub fn with_cap(self, max_batch_records: i64) -> Self {
        self.with(json!({"rate": {"max_batch_records": max_batch_records}}))
    }

    /// Each batch takes all that there is.
    pub fn unthrottled(self) -> Self {
        self.with(json!({"rate": {"backpressure": "off"}}))
    }

    /// Shortens the timeouts, for a test in which a process falls silent.
    pub fn impatient(self) -> Self {
        self.with(json!({"schedule": {"executor_timeout": "2s"}}))
    }

    pub fn connecting_to(self, bootstrap: &str) -> Self {
        self.with(json!({"kafka": {"bootstrap.servers": bootstrap}}))
    }

    pub fn file(&self) -> PathBuf {
        self.folder.join("job.toml")
    }

    pub fn checkpoint(&self) -> PathBuf {
        self.folder.join("checkpoint")
    }

    pub fn progress_file(&self) -> PathBuf {
        self.folder.join("progress")
    }

    pub fn command(&self, name: &str) -> Command {
        let mut command = tranche(&self.launcher);
        command.arg(name).envs(&self.variables);
        command
    }

    /// Runs `tranche NAME JOB.toml FLAGS` to its end.
    #[track_caller]
    pub fn call(&self, name: &str, flags: &[&str]) -> Finished {
        Running::spawn(self.command(name).arg(self.file()).args(flags)).finish()
    }

    /// `tranche run`, which goes on until it is stopped.
    pub fn start(&self, flags: &[&str]) -> Running {
        self.start_watched("run", flags)
    }

    /// `tranche run --until-caught-up`.
    #[track_caller]
    pub fn run(&self, flags: &[&str]) -> Finished {
        self.start(&[flags, &["--until-caught-up"]].concat()).finish()
    }

    /// The ids that a successful run prints.
    #[track_caller]
    pub fn printed_ids(&self) -> Vec<i64> {
        ids(&self.run(&[]).succeeds().rows())
    }

    pub fn driver(&self, seat: usize, flags: &[&str]) -> Running {
        self.start_watched("driver", &[&["--listen", &self.driver_addresses[seat]], flags].concat())
    }

    /// An executor of one slot.
    pub fn executor(&self, id: &str, flags: &[&str]) -> Running {
        let own = ["--driver", &self.driver_addresses.join(","), "--id", id, "--slots", "1", "--http", &free_address()];
        Running::spawn(self.command("executor").args(own).args(flags))
    }

    /// Executors named `e0`, `e1` and so on.
    pub fn executors(&self, count: usize) -> Vec<Running> {
        (0..count).map(|index| self.executor(&format!("e{index}"), &[])).collect()
    }

    /// The progress record of each batch, over all runs.
    pub fn batches(&self) -> Vec<Value> {
        json_lines(&fs::read_to_string(self.progress_file()).unwrap_or_default())
    }

    pub fn tasks(&self) -> Vec<Value> {
        self.batches().iter().flat_map(|batch| batch["tasks"].as_array().unwrap().clone()).collect()
    }

    pub fn total(&self, field: &str) -> i64 {
        self.batches().iter().map(|batch| number(&batch[field])).sum()
    }

    /// The committed position of each partition of its topic, by `tranche offsets`.
    #[track_caller]
    pub fn offsets(&self) -> Vec<i64> {
        let printed: Value = serde_json::from_str(&self.call("offsets", &["--json"]).succeeds().stdout).unwrap();
        let positions = printed["t"][&self.topic].as_object().unwrap_or_else(|| panic!("no positions in {printed}"));
        (0..positions.len()).map(|partition| number(&positions[&partition.to_string()])).collect()
    }

    /// Returns once the job that `driver` runs has committed a few more batches.
    #[track_caller]
    pub fn advance(&self, driver: &mut Running) {
        let committed = || fs::read(self.progress_file()).unwrap_or_default().split(|byte| *byte == b'\n').count();
        let goal = committed() + 3;
        driver.wait_for("three more batches", |_| committed() >= goal);
    }

    /// The committed ranges of partition N cover `[0, ends[N])`, with no gap, no overlap and no empty one.
    #[track_caller]
    pub fn assert_ranges_tile(&self, ends: &[i64]) {
        let mut reached = vec![0; ends.len()];
        let range = |task: &Value| ["partition", "from", "until"].map(|field| number(&task[field]));
        for [partition, from, until] in super::sorted(self.tasks().iter().map(range)) {
            assert!(from == reached[partition as usize] && from < until, "partition {partition}: [{from}, {until})");
            reached[partition as usize] = until;
        }
        assert_eq!(reached, ends);
    }

    fn start_watched(&self, name: &str, flags: &[&str]) -> Running {
        let mut command = self.command(name);
        command.arg(self.file()).args(flags).arg("--progress").arg(self.progress_file());
        if !flags.contains(&"--http") {
            command.args(["--http", &free_address()]);
        }
        Running::spawn(&mut command)
    }
}

fn merge(into: &mut Value, changes: Value) {
    let (Some(table), Value::Object(changes)) = (into.as_object_mut(), &changes) else {
        *into = changes;
        return;
    };
    for (key, change) in changes {
        match change {
            Value::Null => drop(table.shift_remove(key)),
            _ => merge(table.entry(key).or_insert(Value::Null), change.clone()),
        }
    }
}
