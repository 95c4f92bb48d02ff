use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tranche_common::job::{Job, JobSpec};
use tranche_common::{
    Assignment, BatchId, Committer, Error, JobId, LaneOrder, LaneOutcome, LaneReport, OutputId, Partitioning, Phases,
    QueryShape, Result, StageShape, StagedCommitter, StagedFile, StateSignature, Task, TaskReport, Topology, Verify,
};
use tranche_proto::driver_client::DriverClient;
use tranche_proto::transport::Security;
use tranche_proto::{ExecutorHeartbeat, FromExecutor, Hello, Prepared, from_executor, to_executor};
use tranche_testkit::{Kafka, PATIENCE, unique_name};

use crate::{
    Driver, DriverOptions, Monitor, Planner, PreparedJob, PreparedOutput, ProgressRecord, RunUntil, TableSource,
};

/// A job with one source, `t`, in a folder of its own.
pub struct TestJob {
    pub name: String,
    /// The keys of `[source.t]`.
    pub source: String,
    /// More tables of the job file.
    pub rest: String,
    /// With `GROUP BY` the job keeps state, and any change then stops that state from fitting.
    pub sql: &'static str,
    pub earlier_job_in_sink: Option<JobId>,
    bootstrap: String,
    folder: TempDir,
}

#[derive(Clone, Copy)]
pub struct Fake {
    earlier_job: Option<JobId>,
}

pub struct RunningDriver {
    pub monitor: Monitor,
    pub address: String,
    shutdown: CancellationToken,
    driver: JoinHandle<Result<()>>,
    _executor: AbortOnDropHandle<()>,
}

impl TestJob {
    pub fn new(kafka: &Kafka, source: String) -> Self {
        let (bootstrap, folder) = (kafka.bootstrap().to_owned(), TempDir::new().unwrap());
        let (sql, rest) = ("SELECT * FROM t", String::new());
        Self { name: unique_name("j"), source, rest, sql, earlier_job_in_sink: None, bootstrap, folder }
    }

    pub fn reading(topic: &str, keys: &str) -> Self {
        Self::new(Kafka::shared(), format!("topics = ['{topic}']\n{keys}"))
    }

    pub fn spec(&self) -> JobSpec {
        let Self { name, source, rest, sql, bootstrap, .. } = self;
        let text = format!(
            "name = '{name}'\ninterval = '0s'\ncheckpoint = 'checkpoint'\nsql = '{sql}'\n\
             [kafka]\n'bootstrap.servers' = '{bootstrap}'\n[sink]\ntype = 'discard'\n[source.t]\n{source}\n{rest}"
        );
        JobSpec::from_text(text, self.folder.path())
    }

    pub fn parsed(&self) -> Job {
        self.planner().parse(&self.spec()).unwrap()
    }

    pub fn planner(&self) -> Fake {
        Fake { earlier_job: self.earlier_job_in_sink }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The offsets of source `t`, in order of topic and partition.
    pub async fn offsets(&self) -> Vec<i64> {
        let offsets = crate::offsets(&self.parsed()).await.unwrap();
        offsets["t"].values().flat_map(BTreeMap::values).map(|offset| offset.0).collect()
    }

    pub async fn reach(&self, offsets: &[i64]) {
        until(&format!("offsets {offsets:?}"), async || self.offsets().await == offsets).await;
    }

    pub fn progress(&self) -> Vec<ProgressRecord> {
        let text = std::fs::read_to_string(self.path("progress")).unwrap();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub async fn start(&self, adjust: impl FnOnce(&mut DriverOptions)) -> RunningDriver {
        self.start_on("127.0.0.1:0", adjust).await
    }

    pub async fn start_on(&self, address: &str, adjust: impl FnOnce(&mut DriverOptions)) -> RunningDriver {
        let listener = TcpListener::bind(address).await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let mut options = DriverOptions {
            spec: self.spec(),
            listener,
            advertise: address.clone(),
            security: Security::default(),
            min_executors: 1,
            until: RunUntil::Stopped,
            take_over: false,
            new: false,
            reset_state: false,
            keep_state: false,
            progress: Some(self.path("progress")),
        };
        adjust(&mut options);
        let (driver, shutdown) = (Driver::new(options, Arc::new(self.planner())), CancellationToken::new());
        let _executor = AbortOnDropHandle::new(tokio::spawn(pretend_to_execute(address.clone())));
        RunningDriver {
            monitor: driver.monitor(),
            address,
            driver: tokio::spawn(driver.run(shutdown.clone())),
            shutdown,
            _executor,
        }
    }

    pub async fn catch_up(&self) -> Result<()> {
        self.start(|options| options.until = RunUntil::CaughtUp).await.end().await
    }
}

impl RunningDriver {
    pub async fn ready(self) -> Self {
        until("the driver to be ready", async || self.monitor.is_ready() || self.driver.is_finished()).await;
        assert!(self.monitor.is_ready(), "it ended with {:?}", self.driver.await);
        self
    }

    pub async fn end(self) -> Result<()> {
        tokio::time::timeout(PATIENCE, self.driver).await.expect("the driver should end").unwrap()
    }

    pub async fn stop(self) {
        self.shutdown.cancel();
        self.end().await.unwrap();
    }

    /// Ends the driver at once, as a crash would.
    pub async fn kill(self) {
        self.driver.abort();
        assert!(self.driver.await.unwrap_err().is_cancelled());
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !condition().await {
        assert!(began.elapsed() < PATIENCE, "waited {PATIENCE:?} for {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub fn records(count: usize) -> Vec<&'static str> {
    vec!["x"; count]
}

#[track_caller]
pub fn assert_says(error: &Error, status: u8, words: &[&str]) {
    let text = error.to_string();
    assert!(error.kind.exit_status() == status && words.iter().all(|word| text.contains(word)), "{error:?}");
}

/// Reports every lane as done, without reading it.
async fn pretend_to_execute(driver: String) {
    loop {
        serve(&driver).await;
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

async fn serve(driver: &str) -> Option<()> {
    let (outbox, queue) = mpsc::unbounded_channel();
    let say = |message| outbox.send(FromExecutor { message: Some(message) }).ok();
    let hello =
        Hello { id: "e1".into(), host: "127.0.0.1".into(), slots: 1, memory_limit: 1 << 30, ..Hello::default() };
    say(from_executor::Message::Hello(hello))?;
    let mut client = DriverClient::new(Security::default().dial(driver).await.ok()?);
    let mut inbound = client.attach(UnboundedReceiverStream::new(queue)).await.ok()?.into_inner();
    loop {
        say(match inbound.message().await.ok()??.message? {
            to_executor::Message::Assignment(document) => {
                let Assignment { fingerprint, .. } = serde_json::from_slice(&document).unwrap();
                from_executor::Message::Prepared(Prepared { fingerprint, refusal: None })
            }
            to_executor::Message::Order(document) => {
                let LaneOrder { id, input, .. } = serde_json::from_slice(&document).unwrap();
                let report =
                    |task: &Task| TaskReport { rows: task.from.distance_to(task.until), ..TaskReport::default() };
                let result =
                    Ok(LaneReport { tasks: input.tasks().iter().map(report).collect(), ..LaneReport::default() });
                let outcome = LaneOutcome {
                    id,
                    result,
                    phases: Phases::default(),
                    bad_records: Vec::new(),
                    warnings: Vec::new(),
                    skipped: Default::default(),
                };
                from_executor::Message::Outcome(serde_json::to_vec(&outcome).unwrap().into())
            }
            to_executor::Message::Dismissal(_) => return None,
            _ => from_executor::Message::Heartbeat(ExecutorHeartbeat::default()),
        })?;
    }
}

#[async_trait]
impl Planner for Fake {
    fn parse(&self, spec: &JobSpec) -> Result<Job> {
        spec.parse(&tranche_common::job::UncheckedConnectors)
    }

    async fn prepare(&self, spec: JobSpec, _shards: Option<u32>) -> Result<PreparedJob> {
        let job = self.parse(&spec)?;
        let mut stages = vec![StageShape { shuffled_by: None, partitioning: Partitioning::Ranges, state: None }];
        if job.sql.contains("GROUP BY") {
            let state = StateSignature {
                operator: "aggregate".into(),
                window: None,
                keys: vec![job.sql.clone()],
                values: vec![],
            };
            stages.push(StageShape { shuffled_by: None, partitioning: Partitioning::Keyed, state: Some(state) });
        }
        let fingerprint = xxhash_rust::xxh3::xxh3_64(job.sql.as_bytes());
        let topology = Topology::chain(stages.len());
        let shape = QueryShape {
            fingerprint,
            stages,
            topology,
            waits_for_watermark: false,
            on_batch_time: false,
            keeps_order: true,
            parts: BTreeMap::new(),
        };
        // Only a sink that keeps something can show an earlier job.
        let committer =
            if self.earlier_job.is_some() { Committer::Staged(Arc::new(*self)) } else { Committer::Discard };
        let outputs = BTreeMap::from([(OutputId::Sink, PreparedOutput { committer, destination: "fake".to_owned() })]);
        Ok(PreparedJob { spec, job, shape, outline: Default::default(), outputs, tables: Arc::new(*self) })
    }
}

#[async_trait]
impl Verify for Fake {
    async fn verify(&self) -> Result<()> {
        Ok(())
    }
}

/// The fake executor stages no file.
#[async_trait]
impl StagedCommitter for Fake {
    async fn earlier_job(&self) -> Result<Option<JobId>> {
        Ok(self.earlier_job)
    }

    async fn prepare(&self, _: JobId) -> Result<()> {
        Ok(())
    }

    async fn publish(&self, _: JobId, _: BatchId, _: &[StagedFile]) -> Result<Vec<StagedFile>> {
        Ok(Vec::new())
    }

    async fn vanished(&self, _: JobId, _: BatchId, _: &[StagedFile]) -> Result<Vec<StagedFile>> {
        Ok(Vec::new())
    }

    async fn published_batch(&self, _: JobId) -> Result<Option<BatchId>> {
        Ok(None)
    }

    async fn sweep(&self, _: JobId, _: &tranche_common::Sweep) -> Result<()> {
        Ok(())
    }

    async fn delete(&self, _: &[String]) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl TableSource for Fake {
    async fn snapshot(&self, name: &str) -> Result<Bytes> {
        Ok(format!("the rows of {name}").into())
    }
}
