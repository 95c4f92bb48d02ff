//! The example programs that extend the engine, and a job that runs inside this process.

use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use tranche::arrow::array::{AsArray, RecordBatch};
use tranche::arrow::datatypes::Int64Type;
use tranche::{Commit, Engine, Error, Result, Sink, SinkWriter, async_trait};
use tranche_testkit::{Postgres, free_address};

use crate::lab::*;

fn executor(program: &Path, job: &Job) -> Running {
    Running::spawn(Command::new(program).args(["executor", "--slots", "1", "--driver", &job.driver_addresses[0]]))
}

fn driver(program: &Path, job: &Job, flags: &[&str]) -> Running {
    let mut command = Command::new(program);
    command.arg("driver").arg(job.file()).arg("--progress").arg(job.progress_file());
    Running::spawn(command.args(["--listen", &job.driver_addresses[0], "--http", &free_address()]).args(flags))
}

#[test]
fn custom_functions_run_on_a_cluster_and_an_executor_without_them_is_turned_away() {
    let program = example("custom_functions");
    let (topic, out) = (kafka().topic(2), kafka().topic(1));
    let sql = "SELECT domain(value) AS domain, longest(value) AS longest FROM t GROUP BY 1";
    let job = Job::reading(&topic).writing(&out).with(json!({"sql": sql, "mode": "update"}));
    let job = job.with_source(json!({"format": "text", "schema": null}));
    let last_rows = || sorted(rows_in(kafka(), &out).iter().rev().take(2).map(Value::to_string));

    kafka().send(&topic, ["a@x.org", "longer@x.org", "b@y.org"]);
    let first = driver(&program, &job, &["--until-caught-up"]);
    job.executor("plain", &[]).finish().gets_refused().says(&["domain"]);
    let _executor = executor(&program, &job);
    first.finish().succeeds();

    kafka().send(&topic, ["c@x.org", "longest@y.org"]);
    driver(&program, &job, &["--until-caught-up"]).finish().succeeds();
    let expected =
        [r#"{"domain":"x.org","longest":"longer@x.org"}"#, r#"{"domain":"y.org","longest":"longest@y.org"}"#];
    assert_eq!(last_rows(), expected);
}

#[test]
fn a_custom_sink_holds_each_row_and_range_once_through_kills() {
    let (program, postgres) = (example("database_sink"), Postgres::shared());
    let topic = kafka().topic(4);
    let sink = json!({"type": "custom", "name": "ledger", "options": {"url": postgres.url()}});
    let job = Job::reading(&topic).with_sink(sink);
    job.run(&[]).exits(2).says(&["ledger"]);

    let feeder = Feeder::start(kafka(), &topic);
    let mut executors = [executor(&program, &job), executor(&program, &job)];
    let mut active = driver(&program, &job, &["--min-executors", "2"]);
    while !job.tasks().iter().any(|task| number(&task["attempts"]) > 1) {
        job.advance(&mut active);
        executors[0].kill();
        executors[0] = executor(&program, &job);
    }
    active.kill();
    let count = feeder.finish();
    driver(&program, &job, &["--until-caught-up"]).finish().succeeds();

    let rows = "SELECT count(*), count(DISTINCT fields), max((fields->'id')::BIGINT) + 1 FROM ledger_rows";
    assert_eq!(postgres.query(rows), [vec![count.to_string(); 3]]);
    let ranges = "SELECT sum(until - first), max(until) FROM ledger_ranges GROUP BY partition ORDER BY partition";
    let ends: Vec<_> = kafka().end_offsets(&topic).iter().map(|end| vec![end.to_string(); 2]).collect();
    assert_eq!(postgres.query(ranges), ends);
}

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<i64>>>);

#[async_trait]
impl Sink for Collector {
    async fn open(&self, _: &str) -> Result<(Box<dyn SinkWriter>, Option<String>)> {
        Ok((Box::new(self.clone()), None))
    }
}

#[async_trait]
impl SinkWriter for Collector {
    async fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        self.0.lock().unwrap().extend(rows.column(0).as_primitive::<Int64Type>().values());
        Ok(())
    }

    async fn commit(&mut self, _: &Commit) -> Result<()> {
        Ok(())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_built_in_code_runs_in_the_callers_runtime() {
    let place = Job::reading(&topic_of(2, 10));
    let builder = tranche::Job::builder(&place.name)
        .folder(place.folder.path())
        .set(["checkpoint"], "checkpoint")
        .set(["sql"], "SELECT id * 2 FROM t")
        .set(["kafka", "bootstrap.servers"], kafka().bootstrap())
        .set(["source", "t", "topics"], [&place.topic])
        .set(["source", "t", "format"], "json")
        .set(["source", "t", "schema"], "id BIGINT")
        .set(["sink", "type"], "custom")
        .set(["sink", "name"], "collector");
    assert!(builder.clone().set(["intervall"], "1s").build().unwrap_err().to_string().contains("`interval`"));

    let collector = Collector::default();
    let collected = collector.0.clone();
    let engine = Engine::new().sink("collector", move |_| Ok(collector.clone()));
    let job = builder.build().unwrap();
    tokio::spawn(async move { engine.catch_up(&job).await }).await.unwrap().unwrap();
    assert_eq!(sorted(collected.lock().unwrap().clone()), sorted((0..20).step_by(2)));
    assert_eq!(place.offsets(), [5, 5]);
}

struct Locked;

#[async_trait]
impl Sink for Locked {
    async fn verify(&self) -> Result<()> {
        Err(Error::fatal("the vault is locked"))
    }

    async fn open(&self, _: &str) -> Result<(Box<dyn SinkWriter>, Option<String>)> {
        Err(Error::fatal("a sink that failed its check was opened"))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sink_that_fails_its_check_stops_the_job_before_it_starts() {
    let place = Job::reading(&topic_of(1, 1)).with_sink(json!({"type": "custom", "name": "vault"}));
    let (engine, job) = (Engine::new().sink("vault", |_| Ok(Locked)), tranche::Job::load(place.file()).unwrap());
    let error = engine.run(&job, std::future::pending()).await.unwrap_err();
    assert!(error.message.contains("the vault is locked"), "{error}");
    assert!(files_in(&place.checkpoint()).is_empty());
}
