//! Real executors, reading real Kafka, under a driver that each test plays by hand.

mod driver;
mod lanes;
mod memory_sink;
mod sessions;
mod state;

use std::collections::BTreeMap;
use std::sync::Arc;

use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tranche_common::job::JobSpec;
use tranche_common::{
    Assignment, Attempt, BatchClock, BatchId, Epoch, ExecutorId, JobId, LaneAttempt, LaneId, LaneInput, LaneOrder,
    Lease, MemoryBudget, Offset, OutputId, Partition, PlanDigest, Result, StageId, StateManifest, Task, Timestamp,
};
use tranche_connectors::sink::SinkConnector;
use tranche_proto::transport::Security;
use tranche_runtime::{Extensions, JobRuntime, SinkFactory};
use tranche_testkit::{Kafka, PATIENCE};

use self::driver::{Attachment, Driver};
use self::memory_sink::MemorySink;
use crate::{Executor, ExecutorOptions, Monitor};

/// A job over one partition of JSON, with its two sinks.
struct TestJob {
    topic: String,
    folder: TempDir,
    assignment: Assignment,
    runtime: JobRuntime,
    extensions: Extensions,
    output: MemorySink,
    dead_letters: MemorySink,
}

struct Running {
    monitor: Monitor,
    shutdown: CancellationToken,
    ended: JoinHandle<Result<()>>,
}

impl TestJob {
    /// `top` and `source` are lines of the job file.
    async fn new(top: &str, source: &str, records: &[&str]) -> Self {
        let (kafka, folder) = (Kafka::shared(), tempfile::tempdir().unwrap());
        let topic = kafka.topic(1);
        kafka.send(&topic, records);
        std::fs::write(folder.path().join("names.csv"), "id,name\n1,one\n").unwrap();
        let dead_letter = "dead_letter = { type = 'custom', name = 'dead' }";
        let text = format!(
            "name = 'test'
             checkpoint = 'checkpoint'
             kafka = {{ 'bootstrap.servers' = '{}' }}
             sink = {{ type = 'custom', name = 'output' }}
             schedule = {{ executor_timeout = '{}s' }}
             {}
             {top}
             [source.t]
             topics = ['{topic}']
             format = 'json'
             schema = 'id BIGINT, ts TIMESTAMP'
             {source}",
            kafka.bootstrap(),
            PATIENCE.as_secs(),
            if source.contains("dead-letter") { dead_letter } else { "" },
        );
        let (output, dead_letters) = (MemorySink::default(), MemorySink::default());
        let factory = |sink: MemorySink| -> SinkFactory {
            Arc::new(move |_| Ok(Arc::new(sink.clone()) as Arc<dyn SinkConnector>))
        };
        let sinks = [("output".into(), factory(output.clone())), ("dead".into(), factory(dead_letters.clone()))];
        let extensions = Extensions { sinks: sinks.into(), ..Extensions::default() };
        let runtime = JobRuntime::build(JobSpec::from_text(text, folder.path()), None, &extensions).await.unwrap();
        let assignment = Assignment {
            job_id: JobId(uuid::Uuid::new_v4()),
            epoch: Epoch(1),
            spec: runtime.spec().clone(),
            fingerprint: runtime.query().shape().fingerprint,
            shards: runtime.job().shards,
        };
        Self { topic, folder, assignment, runtime, extensions, output, dead_letters }
    }

    async fn copying(records: &[&str]) -> Self {
        Self::new("sql = 'SELECT id FROM t'", "", records).await
    }

    async fn executor(&self, drivers: &[&str]) -> Running {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let executor = Executor::new(ExecutorOptions {
            drivers: drivers.iter().map(ToString::to_string).collect(),
            id: ExecutorId("e".into()),
            host: "localhost".into(),
            rack: None,
            slots: 1,
            advertise: listener.local_addr().unwrap().to_string(),
            listener,
            memory: MemoryBudget::new(1 << 30),
            state_dir: std::env::temp_dir().into(),
            security: Security::default(),
            extensions: self.extensions.clone(),
        });
        let (monitor, shutdown) = (executor.monitor(), CancellationToken::new());
        Running { monitor, ended: tokio::spawn(executor.run(shutdown.clone())), shutdown }
    }

    /// A new executor that has prepared the job.
    async fn attached(&self) -> (Driver, Running, Attachment) {
        let mut driver = Driver::start().await;
        let running = self.executor(&[&driver.address]).await;
        let mut link = driver.accept().await;
        assert_eq!(link.assign(&self.assignment).await, None);
        (driver, running, link)
    }

    fn tasks(&self, from: i64, until: i64) -> Vec<Task> {
        let partition = Partition { source: "t".into(), topic: self.topic.as_str().into(), index: 0 };
        vec![Task {
            partition,
            topic_id: None,
            from: Offset(from),
            until: Offset(until),
            leader_epoch: None,
            sequence: 0,
        }]
    }

    /// The first attempt of lane 0, under its first lease.
    fn order(&self, batch: u64, from: i64, until: i64) -> LaneOrder {
        let (stage, lane, attempt) = (StageId(0), LaneId(0), Attempt(1));
        LaneOrder {
            id: LaneAttempt { epoch: self.assignment.epoch, batch: BatchId(batch), stage, lane, attempt },
            digest: PlanDigest(batch),
            lease: Lease(1),
            clock: BatchClock { time: Timestamp::now(), watermark: None, closed: None },
            tables: BTreeMap::new(),
            input: LaneInput::Tasks(self.tasks(from, until)),
            upstream: 0,
            destinations: [].into(),
            state: StateManifest::default(),
            is_rerun: false,
            is_early: false,
            committed_ahead: BTreeMap::new(),
        }
    }
}

/// The next attempt, under a new lease.
fn retry(order: &LaneOrder) -> LaneOrder {
    LaneOrder {
        id: LaneAttempt { attempt: order.id.attempt.next(), ..order.id },
        lease: order.lease.next(),
        is_rerun: true,
        ..order.clone()
    }
}

async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("waited too long for {what}"))
}

async fn until(what: &str, condition: impl Fn() -> bool) {
    let poll = async {
        while !condition() {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    };
    soon(what, poll).await;
}
