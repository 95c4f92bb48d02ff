//! What a broker's refusal of a write means for a lane.

use std::fmt::Display;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use tranche_common::{Error, ErrorKind};

use crate::wire::broker_error;

/// An `Outage` is worth sending again.
pub(super) fn produce_error(code: i16, subject: impl Display) -> Error {
    use ResponseError::*;
    let error = ResponseError::try_from_code(code).unwrap_or(Unknown(code));
    let message = format!("{subject}: the broker answered {error}");
    match error {
        ProducerFenced | InvalidProducerEpoch | InvalidProducerIdMapping => {
            Error::fenced(format!("{subject}: a newer attempt has taken the transactional id ({error})"))
        }
        ConcurrentTransactions | OperationNotAttempted => Error::outage(message),
        InvalidTransactionTimeout => Error::bad_job(message)
            .remedy("set transaction.timeout.ms in [sink.kafka] to at most the brokers' transaction.max.timeout.ms"),
        MessageTooLarge | RecordListTooLarge => Error::fatal(message)
            .remedy("raise the topic's max.message.bytes, or set message.max.bytes in [sink.kafka] to its value"),
        InvalidRecord | InvalidTimestamp => Error::fatal(message).remedy(
            "a compacted topic needs a key, and timestamps must be within the topic's bounds; \
             with DescribeConfigs on the topic, such rows are found before they are sent",
        ),
        UnsupportedCompressionType => Error::fatal(message).remedy("set another compression.type in [sink.kafka]"),
        _ => broker_error(code, subject),
    }
}

/// A coordinator ends a transaction that runs out of time as it does one that was taken over: by raising the epoch.
/// Only the clock tells them apart, and a batch that is too slow must not be retried for ever as if it were fenced.
pub(super) fn explain_transaction_timeout(error: Error, began: Instant, timeout: Duration) -> Error {
    let took = began.elapsed();
    if took < timeout || !matches!(error.kind, ErrorKind::Fenced | ErrorKind::Retry) {
        return error;
    }
    let message = format!(
        "the lane's Kafka transaction was open for {} ms, which is past transaction.timeout.ms of {}, \
         so the broker aborted it (a quota on the client may be the cause)",
        took.as_millis(),
        timeout.as_millis()
    );
    Error::new(ErrorKind::TooSlow, message).remedy("raise transaction.timeout.ms in [sink.kafka]")
}
