//! Writing a test's input.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext, PurgeConfig};

use super::Kafka;
use crate::PATIENCE;

/// A record with all its parts. The default has none, and goes where the partitioner puts it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Record<'a> {
    pub partition: Option<i32>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// Milliseconds since 1970.
    pub timestamp: Option<i64>,
    pub headers: &'a [(&'a str, Option<&'a [u8]>)],
}

#[derive(Default)]
struct FirstFailure(Mutex<Option<String>>);

impl ClientContext for FirstFailure {}

impl ProducerContext for FirstFailure {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.0.lock().unwrap().get_or_insert_with(|| error.to_string());
        }
    }
}

/// An idempotent librdkafka producer that panics if a record is not delivered.
pub struct Producer(BaseProducer<FirstFailure>);

impl Kafka {
    /// With a `transactional.id` among the overrides, the producer is ready for [`Producer::begin`].
    pub fn producer(&self, overrides: &[(&str, &str)]) -> Producer {
        let defaults = [("enable.idempotence", "true"), ("queue.buffering.max.messages", "0")];
        let config = self.client_config(&[&defaults, overrides].concat());
        let producer: BaseProducer<_> = config.create_with_context(FirstFailure::default()).unwrap();
        if config.get("transactional.id").is_some() {
            producer.init_transactions(PATIENCE).unwrap();
        }
        Producer(producer)
    }

    /// Writes value N to partition N modulo the topic's count, and returns once all are stored.
    pub fn send<V: AsRef<[u8]>>(&self, topic: &str, values: impl IntoIterator<Item = V>) {
        let (producer, partitions) = (self.quick_producer(), self.partition_count(topic));
        for (partition, value) in (0..partitions).cycle().zip(values) {
            producer
                .queue(topic, Record { partition: Some(partition), value: Some(value.as_ref()), ..Record::default() });
        }
        producer.flush();
    }

    /// Writes to one partition, and returns once all are stored.
    pub fn send_to<V: AsRef<[u8]>>(&self, topic: &str, partition: i32, values: impl IntoIterator<Item = V>) {
        self.quick_producer().send(topic, partition, values);
    }

    /// An idempotent producer takes half a second to get its id. One request at a time keeps order without it.
    fn quick_producer(&self) -> Producer {
        self.producer(&[("enable.idempotence", "false"), ("max.in.flight", "1")])
    }
}

impl Producer {
    /// Writes to one partition, and returns once all are stored.
    pub fn send<V: AsRef<[u8]>>(&self, topic: &str, partition: i32, values: impl IntoIterator<Item = V>) {
        for value in values {
            self.queue(topic, Record { partition: Some(partition), value: Some(value.as_ref()), ..Record::default() });
        }
        self.flush();
    }

    /// With a long `linger.ms`, all that is queued for a partition before a flush makes one record batch.
    pub fn queue(&self, topic: &str, record: Record<'_>) {
        let mut native = BaseRecord::<[u8], [u8]>::to(topic);
        (native.partition, native.timestamp) = (record.partition, record.timestamp);
        (native.key, native.payload) = (record.key, record.value);
        if !record.headers.is_empty() {
            let add = |headers: OwnedHeaders, &(key, value)| headers.insert(Header::<&[u8]> { key, value });
            native.headers = Some(record.headers.iter().fold(OwnedHeaders::new(), add));
        }
        self.0.send(native).unwrap_or_else(|(error, _)| panic!("cannot queue a record for {topic}: {error}"));
    }

    pub fn flush(&self) {
        let deadline = Instant::now() + PATIENCE;
        while self.0.in_flight_count() > 0 {
            assert!(Instant::now() < deadline, "waited {PATIENCE:?} for Kafka to take the records");
            // The safe `flush` neither cuts `linger.ms` short nor returns in under 100 ms.
            // SAFETY: the pointer is that of a live producer, which may be flushed from any thread.
            unsafe { rdkafka::bindings::rd_kafka_flush(self.0.client().native_ptr(), 5) };
            self.0.poll(Duration::from_millis(2));
        }
        assert_eq!(*self.0.context().0.lock().unwrap(), None, "a record was not delivered");
    }

    pub fn begin(&self) {
        self.0.begin_transaction().unwrap();
    }

    /// Readers see the transaction a moment after this returns: see [`Kafka::wait_for_transactions`].
    pub fn commit(&self) {
        self.flush();
        self.0.commit_transaction(PATIENCE).unwrap();
    }

    /// The queued records reach the log first, so that readers have something to skip.
    pub fn abort(&self) {
        self.flush();
        self.0.abort_transaction(PATIENCE).unwrap();
    }

    /// Runs a transaction that names a partition and is aborted before any record is sent, which takes a long
    /// `linger.ms`. It leaves a marker there, unless the broker was too slow to hear of the partition.
    pub fn abort_unsent(self, topic: &str, partition: i32) {
        self.begin();
        self.queue(topic, Record { partition: Some(partition), ..Record::default() });
        self.0.poll(Duration::from_millis(300));
        self.0.purge(PurgeConfig::default().queue());
        while self.0.in_flight_count() > 0 {
            self.0.poll(Duration::from_millis(2));
        }
        self.0.context().0.lock().unwrap().take();
        self.abort();
    }
}
