//! Writes numbered records at a steady rate.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use tokio::task::{JoinHandle, spawn_blocking};
use tranche_common::{Error, Result};

use super::args::Workload;
use super::topics::{client_config, end_offset};
use super::workload::PARTITIONS;

/// Short enough that the job rarely waits for input, so that a gap in its output is the fault's.
const TICK: Duration = Duration::from_millis(20);
const TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Feeder {
    is_stopping: Arc<AtomicBool>,
    thread: JoinHandle<KafkaResult<(u64, u64)>>,
}

#[derive(Default)]
struct FirstFailure(OnceLock<KafkaError>);

impl ClientContext for FirstFailure {}

impl ProducerContext for FirstFailure {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.0.get_or_init(|| error.clone());
        }
    }
}

impl Feeder {
    /// The first `backlog` records go at once.
    pub fn start(bootstrap: &str, topic: &str, job: Workload, rate: u32, backlog: u64) -> Self {
        let is_stopping = Arc::new(AtomicBool::new(false));
        let (bootstrap, topic, flag) = (bootstrap.to_owned(), topic.to_owned(), is_stopping.clone());
        Self { is_stopping, thread: spawn_blocking(move || feed(&bootstrap, &topic, job, rate, backlog, &flag)) }
    }

    /// Returns how many records it wrote, once Kafka holds them all.
    pub async fn finish(mut self) -> Result<u64> {
        self.is_stopping.store(true, Ordering::Relaxed);
        let unfed = |why: String| Error::fatal(format!("cannot feed the job, so its output cannot be judged: {why}"));
        match (&mut self.thread).await.map_err(Error::bug)?.map_err(|error| unfed(error.to_string()))? {
            (fed, held) if fed == held => Ok(fed),
            (fed, held) => Err(unfed(format!("{fed} records were acknowledged, and the topic holds {held}"))),
        }
    }
}

impl Drop for Feeder {
    fn drop(&mut self) {
        self.is_stopping.store(true, Ordering::Relaxed);
    }
}

/// Returns how many records it sent, and how many the topic then holds.
fn feed(
    bootstrap: &str,
    topic: &str,
    job: Workload,
    rate: u32,
    backlog: u64,
    is_stopping: &AtomicBool,
) -> KafkaResult<(u64, u64)> {
    let mut config = client_config(bootstrap);
    config.set("enable.idempotence", "true").set("linger.ms", "2").set("allow.auto.create.topics", "false");
    // On a topic this new, a second batch could overtake a first that is refused, which librdkafka counts as delivered.
    config.set("max.in.flight", "1");
    let producer: BaseProducer<_> = config.create_with_context(FirstFailure::default())?;

    let (started, mut fed) = (Instant::now(), 0);
    while !is_stopping.load(Ordering::Relaxed) {
        let due = backlog + (started.elapsed().as_secs_f64() * f64::from(rate)) as u64;
        while fed < due {
            let value = job.record(fed);
            match producer.send(BaseRecord::<(), _>::to(topic).partition((fed % PARTITIONS) as i32).payload(&value)) {
                Ok(()) => fed += 1,
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), _)) => break,
                Err((error, _)) => return Err(error),
            }
        }
        // One poll takes the delivery report of one partition's batch.
        (0..2 * PARTITIONS).for_each(|_| producer.poll(Duration::ZERO));
        thread::sleep(TICK);
    }
    producer.flush(TIMEOUT)?;
    producer.context().0.get().cloned().map_or(Ok(()), Err)?;
    let end_of = |partition| Ok(end_offset(producer.client(), topic, partition)?.unsigned_abs());
    Ok((fed, (0..PARTITIONS as i32).map(end_of).sum::<KafkaResult<u64>>()?))
}
