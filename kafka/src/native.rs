//! What every librdkafka client needs: its configuration, its errors in our terms, and a safe way to be dropped.

use std::ops::Deref;

use parking_lot::Mutex;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext};
use tranche_common::job::KafkaSettings;
use tranche_common::{Error, Result};

use crate::properties::number;
use crate::wire::{OWN_PROPERTIES, broker_error};

/// The user's properties over `defaults`. Set what the user may not change afterwards.
pub(crate) fn client_config(settings: &KafkaSettings, defaults: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    let ours = [
        ("client.id", "tranche"),
        ("allow.auto.create.topics", "false"),
        ("socket.keepalive.enable", "true"),
        ("reconnect.backoff.max.ms", "1000"),
        ("enable.metrics.push", "false"),
    ];
    let theirs = settings.0.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let theirs = theirs.filter(|(name, _)| !OWN_PROPERTIES.contains(name));
    for (name, value) in ours.into_iter().chain(defaults.iter().copied()).chain(theirs) {
        config.set(name, value);
    }
    config
}

/// The settings of a consumer that is told its offsets: it never commits by itself, and never jumps over missing
/// records.
pub(crate) fn consumer_config(settings: &KafkaSettings) -> ClientConfig {
    let defaults = [
        ("check.crcs", "true"),
        ("fetch.wait.max.ms", "10"),
        ("fetch.error.backoff.ms", "50"),
        ("fetch.queue.backoff.ms", "2"),
        ("queued.max.messages.kbytes", "8192"),
        ("queued.min.messages", "32768"),
    ];
    let mut config = client_config(settings, &defaults);
    // librdkafka wants these two in order, although only a producer heeds the second.
    let fetch_bytes = number(settings, &["fetch.max.bytes"]).unwrap_or(4 << 20).max(1000);
    config.set("fetch.max.bytes", fetch_bytes.to_string()).set("message.max.bytes", "1000");
    config.set("auto.offset.reset", "error").set("enable.partition.eof", "true");
    config.set("enable.auto.commit", "false").set("enable.auto.offset.store", "false");
    config
}

/// Makes a client. rdkafka's own error would show the value of a property that it refuses.
pub(crate) fn create<C: ClientContext, T: FromClientConfigAndContext<C>>(
    config: &ClientConfig,
    context: C,
) -> Result<T> {
    config.create_with_context(context).map_err(|error| match error {
        KafkaError::ClientCreation(why) => Error::bad_job(format!("librdkafka refuses the Kafka settings: {why}"))
            .remedy("correct [kafka]; Kerberos needs a build with `--features kerberos`, and OIDC `--features oidc`"),
        KafkaError::ClientConfig(_, _, name, _) => {
            Error::bad_job(format!("librdkafka refuses the Kafka property {name}")).remedy("correct it in [kafka]")
        }
        _ => Error::bad_job("a Kafka property holds a NUL character").remedy("correct it in [kafka]"),
    })
}

/// Keeps the last error that librdkafka reported, because the call that then fails says only that it timed out.
#[derive(Default)]
pub(crate) struct ErrorContext {
    last: Mutex<Option<Error>>,
}

impl ErrorContext {
    pub fn record(&self, code: RDKafkaErrorCode, reason: &str) {
        tracing::debug!(?code, reason, "librdkafka reports an error");
        if matches!(code, RDKafkaErrorCode::AllBrokersDown | RDKafkaErrorCode::PartitionEOF) {
            return;
        }
        let mut last = self.last.lock();
        if is_refused_handshake(code, reason) {
            *last = Some(Error::fatal(reason).remedy("check the sasl.* and ssl.* properties in [kafka]"));
        } else if last.as_ref().is_none_or(|earlier| earlier.kind.is_transient()) {
            *last = Some(Error::outage(reason));
        }
    }

    pub fn take(&self) -> Option<Error> {
        self.last.lock().take()
    }

    /// The last error, if waiting will not mend it.
    pub fn take_fatal(&self) -> Option<Error> {
        self.last.lock().take_if(|error| !error.kind.is_transient())
    }
}

/// librdkafka reports a connection that breaks during a handshake under the same codes as a refusal, so only the text
/// tells the two apart.
fn is_refused_handshake(code: RDKafkaErrorCode, reason: &str) -> bool {
    match code {
        RDKafkaErrorCode::Authentication => !reason.contains("Local: ") && !reason.contains("Disconnected"),
        RDKafkaErrorCode::SSL => reason.contains("certificate"),
        _ => false,
    }
}

impl ClientContext for ErrorContext {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(target: "librdkafka", facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.record(error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail), reason);
    }
}

impl ConsumerContext for ErrorContext {}

/// One of librdkafka's codes, about `subject`. librdkafka's own are below -1, and the rest are the brokers'.
pub(crate) fn native_error(code: RDKafkaErrorCode, subject: impl std::fmt::Display) -> Error {
    match i16::try_from(code as i32) {
        Ok(number @ -1..) => broker_error(number, subject),
        _ => Error::outage(format!("{subject}: {code}")),
    }
}

/// Drops its client on a thread of its own, because dropping can block for as long as a broker is away.
pub(crate) struct DropInBackground<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> DropInBackground<T> {
    pub fn new(client: T) -> Self {
        Self(Some(client))
    }
}

impl<T: Send + 'static> Deref for DropInBackground<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("the client is only taken when dropped")
    }
}

impl<T: Send + 'static> Drop for DropInBackground<T> {
    fn drop(&mut self) {
        let client = self.0.take();
        // If no thread can be made, the closure and its client are dropped here after all.
        let _ = std::thread::Builder::new().name("kafka-close".into()).spawn(move || drop(client));
    }
}
