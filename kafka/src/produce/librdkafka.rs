//! A producer on librdkafka, for the settings that the direct client lacks.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Header, Message, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer};
use tranche_common::job::KafkaSettings;
use tranche_common::{Error, Result};

use super::errors::{explain_transaction_timeout, produce_error};
use super::options::ProducerOptions;
use super::producer::{ABORT_TIMEOUT, Producer};
use super::records::{Record, Records};
use crate::native::{DropInBackground, ErrorContext, client_config, create, native_error};

/// A blocking call is made in slices, so that one whose caller is gone does not hold a thread for long.
const SLICE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(1);

type Native = ThreadedProducer<ProducerEvents>;

pub(super) struct RdkafkaProducer {
    native: Arc<DropInBackground<Native>>,
    transactional_id: Option<String>,
    options: ProducerOptions,
    began: Instant,
    /// The topics written to since `began`.
    topics: BTreeSet<Arc<str>>,
    is_idle: bool,
}

#[derive(Default)]
struct ProducerEvents {
    errors: ErrorContext,
    first_undelivered: Mutex<Option<Error>>,
    /// A connection broke or a request timed out, so that request may still arrive.
    has_lost_a_request: AtomicBool,
}

impl ClientContext for ProducerEvents {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.has_lost_a_request.fetch_or(matches!(facility, "FAIL" | "REQTMOUT"), Ordering::Relaxed);
        self.errors.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.has_lost_a_request.store(true, Ordering::Relaxed);
        self.errors.error(error, reason);
    }
}

impl ProducerContext for ProducerEvents {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        let subject =
            |record: &BorrowedMessage<'_>| format!("topic {} partition {}", record.topic(), record.partition());
        let error = match result {
            Ok(record) if record.offset() >= 0 => return,
            // Once a batch is acknowledged, librdkafka reports all before it as delivered, with no offset. But a leader
            // that knows nothing of this producer takes a second batch although it refused the first.
            Ok(record) => Error::outage(format!("{}: a later batch overtook one that failed", subject(record))),
            Err((error, record)) => translate(error, &subject(record)),
        };
        self.first_undelivered.lock().get_or_insert(error);
    }
}

fn translate(error: &KafkaError, subject: &str) -> Error {
    let code = error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail);
    translate_code(code, subject)
}

fn translate_code(code: RDKafkaErrorCode, subject: &str) -> Error {
    match i16::try_from(code as i32) {
        _ if code == RDKafkaErrorCode::Fenced => {
            Error::fenced(format!("{subject}: a newer attempt has taken the transactional id"))
        }
        Ok(number @ -1..) => produce_error(number, subject),
        _ => native_error(code, subject),
    }
}

impl RdkafkaProducer {
    pub async fn open(
        settings: &KafkaSettings,
        options: &ProducerOptions,
        transactional_id: Option<&str>,
    ) -> Result<Self> {
        let mut settings = settings.clone();
        for alias in ["delivery.timeout.ms", "max.in.flight.requests.per.connection"] {
            settings.0.remove(alias);
        }
        // Rows are checked against their topic's own limit before they get here.
        let mut config = client_config(&settings, &[("retry.backoff.ms", "5"), ("message.max.bytes", "1000000000")]);
        config
            .set("enable.idempotence", "true")
            .set("max.in.flight", options.max_in_flight.to_string())
            .set("batch.size", options.batch_bytes.to_string())
            .set("queue.buffering.max.kbytes", (options.buffer_bytes >> 10).to_string())
            .set(
                "message.timeout.ms",
                options.delivery_timeout.min(options.transaction_timeout).as_millis().to_string(),
            )
            .set_log_level(RDKafkaLogLevel::Info);
        if let Some(id) = transactional_id {
            config.set("transactional.id", id);
            config.set("transaction.timeout.ms", options.transaction_timeout.as_millis().to_string());
        }
        let producer = Self {
            native: Arc::new(DropInBackground::new(create(&config, ProducerEvents::default())?)),
            transactional_id: transactional_id.map(str::to_owned),
            options: options.clone(),
            began: Instant::now(),
            topics: BTreeSet::new(),
            is_idle: true,
        };
        if transactional_id.is_some() {
            let init = |native: &Native| {
                // With no broker connected yet, librdkafka would look for the coordinator only half a second later.
                native.client().fetch_cluster_id(SLICE);
                native.init_transactions(SLICE)
            };
            producer.block_on(options.delivery_timeout, init).await?;
            producer.events().has_lost_a_request.store(false, Ordering::Relaxed);
        }
        Ok(producer)
    }

    fn events(&self) -> &ProducerEvents {
        self.native.context()
    }

    async fn block_on(&self, limit: Duration, call: fn(&Native) -> KafkaResult<()>) -> Result<()> {
        let began = Instant::now();
        loop {
            let native = self.native.clone();
            let Err(error) = tokio::task::spawn_blocking(move || call(&native)).await.map_err(Error::bug)? else {
                return Ok(());
            };
            self.events().has_lost_a_request.store(true, Ordering::Relaxed);
            if let Some(fatal) = self.events().errors.take_fatal() {
                return Err(fatal);
            }
            let may_go_on = match &error {
                KafkaError::Transaction(error) => error.is_retriable(),
                other => matches!(other, KafkaError::Flush(_)),
            };
            if !may_go_on || began.elapsed() >= limit {
                return Err(self.cause(&error));
            }
        }
    }

    /// Once a producer is broken, each call fails with a code that says only that.
    fn cause(&self, error: &KafkaError) -> Error {
        let subject = self.transactional_id.as_ref().map_or("Kafka".to_owned(), |id| format!("transactional id {id}"));
        let fatal = self.native.client().fatal_error().map(|(code, _)| translate_code(code, &subject));
        let undelivered = || self.events().first_undelivered.lock().clone();
        let error =
            fatal.or_else(|| self.denied_topic()).or_else(undelivered).unwrap_or_else(|| translate(error, &subject));
        match self.transactional_id {
            Some(_) => explain_transaction_timeout(error, self.began, self.options.transaction_timeout),
            None => error,
        }
    }

    /// When the coordinator denies a topic, its records fail only as purged. librdkafka gives the reason to the next
    /// transactional call, and beginning is the one that cannot commit anything.
    fn denied_topic(&self) -> Option<Error> {
        self.transactional_id.as_ref()?;
        let code = self.native.begin_transaction().err()?.rdkafka_error_code()?;
        let topics = Vec::from_iter(self.topics.iter().map(|name| &**name)).join(" or ");
        (code == RDKafkaErrorCode::TopicAuthorizationFailed).then(|| translate_code(code, &format!("topic {topics}")))
    }

    fn check_deliveries(&self) -> Result<()> {
        let has_failed = self.events().first_undelivered.lock().is_some();
        if has_failed { Err(self.cause(&KafkaError::Canceled)) } else { Ok(()) }
    }

    fn enqueue(&self, records: &Records, record: &Record) -> KafkaResult<()> {
        let add = |headers: OwnedHeaders, (name, value): (&[u8], Option<&[u8]>)| {
            headers.insert(Header { key: &String::from_utf8_lossy(name), value })
        };
        let native_record: BaseRecord<'_, [u8], [u8]> = BaseRecord {
            topic: &records.topics[record.topic].name,
            partition: Some(record.partition),
            payload: records.bytes(&record.value),
            key: records.bytes(&record.key),
            timestamp: Some(record.timestamp_ms),
            headers: (!record.headers.is_empty()).then(|| records.headers(record).fold(OwnedHeaders::new(), add)),
            delivery_opaque: (),
        };
        self.native.send(native_record).map_err(|(error, _)| error)
    }
}

#[async_trait]
impl Producer for RdkafkaProducer {
    fn begin(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.is_idle) {
            return Err(Error::bug("a Kafka producer was used again after a failure"));
        }
        self.began = Instant::now();
        self.topics.clear();
        match self.transactional_id {
            Some(_) => self.native.begin_transaction().map_err(|error| self.cause(&error)),
            None => Ok(()),
        }
    }

    async fn send(&mut self, records: &Records) -> Result<()> {
        self.topics.extend(records.topics.iter().map(|topic| topic.name.clone()));
        for record in &records.records {
            while let Err(error) = self.enqueue(records, record) {
                if error.rdkafka_error_code() != Some(RDKafkaErrorCode::QueueFull) {
                    return Err(self.cause(&error));
                }
                if record.value.as_ref().is_some_and(|value| value.len() > self.options.buffer_bytes) {
                    return Err(Error::fatal(format!(
                        "a record of {} bytes cannot fit the producer's queue",
                        record.size()
                    ))
                    .remedy("raise queue.buffering.max.kbytes in [sink.kafka]"));
                }
                self.check_deliveries()?;
                tokio::time::sleep(POLL).await;
            }
        }
        self.check_deliveries()
    }

    async fn flush(&mut self) -> Result<()> {
        // librdkafka's own flush checks only every 100 ms. Each record ends within `message.timeout.ms`.
        while self.native.in_flight_count() > 0 {
            self.check_deliveries()?;
            tokio::time::sleep(POLL).await;
        }
        self.check_deliveries()
    }

    async fn commit(&mut self) -> Result<()> {
        self.flush().await?;
        if self.transactional_id.is_some() {
            self.block_on(self.options.delivery_timeout, |native| native.commit_transaction(SLICE)).await?;
        }
        self.is_idle = true;
        Ok(())
    }

    async fn abort(&mut self) {
        self.is_idle = false;
        if self.transactional_id.is_some()
            && let Err(error) = self.block_on(ABORT_TIMEOUT, |native| native.abort_transaction(SLICE)).await
        {
            tracing::debug!(%error, "the transaction is left for the next attempt to end");
        }
    }

    fn is_reusable(&self) -> bool {
        self.is_idle && !self.events().has_lost_a_request.load(Ordering::Relaxed)
    }
}
