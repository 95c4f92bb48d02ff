//! A librdkafka consumer's queue, through its C interface: the safe one hides which topic reached its end and at what
//! offset, and without those a range that ends in a gap could never be finished.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{self, NonNull};
use std::time::Duration;

use rdkafka::bindings as c;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{IsError, RDKafkaErrorCode};
use tranche_common::Offset;

use crate::metadata::present;
use crate::native::ErrorContext;
use crate::{Chunk, TopicPartition};

pub(super) struct EventQueue<'a> {
    queue: NonNull<c::rd_kafka_queue_t>,
    _consumer: &'a BaseConsumer<ErrorContext>,
}

pub(super) enum Event<'a> {
    Message(Message<'a>),
    /// An error, or the end of a partition.
    Report {
        code: RDKafkaErrorCode,
        reason: String,
        place: Option<(TopicPartition, Offset)>,
    },
    Other,
}

pub(super) struct Message<'a> {
    /// Points into `_event`.
    message: &'a c::rd_kafka_message_t,
    _event: OwnedEvent,
}

struct OwnedEvent(NonNull<c::rd_kafka_event_t>);

impl<'a> EventQueue<'a> {
    /// Gives `None` for a consumer without a `group.id`.
    pub fn of(consumer: &'a BaseConsumer<ErrorContext>) -> Option<Self> {
        // SAFETY: the client is alive for `'a`, and the handle is ours to destroy.
        let queue = unsafe { c::rd_kafka_queue_get_consumer(consumer.client().native_ptr()) };
        Some(Self { queue: NonNull::new(queue)?, _consumer: consumer })
    }

    pub fn poll(&self, wait: Duration) -> Option<Event<'a>> {
        // SAFETY: the queue is alive, and the event that it gives is ours to destroy.
        let event =
            OwnedEvent(NonNull::new(unsafe { c::rd_kafka_queue_poll(self.queue.as_ptr(), wait.as_millis() as i32) })?);
        let raw = event.0.as_ptr();
        // SAFETY: each accessor is used on the type of event that it is for. What they point to lives as long as the
        // event, except the topic and partition, which are a copy that is destroyed here.
        unsafe {
            Some(match c::rd_kafka_event_type(raw) {
                c::RD_KAFKA_EVENT_FETCH => match c::rd_kafka_event_message_next(raw).as_ref() {
                    Some(message) if !message.err.is_error() => Event::Message(Message { message, _event: event }),
                    Some(message) => Event::Report { code: message.err.into(), reason: String::new(), place: None },
                    None => Event::Other,
                },
                c::RD_KAFKA_EVENT_ERROR => {
                    let place = NonNull::new(c::rd_kafka_event_topic_partition(raw)).map(|copy| {
                        let found = copy.as_ref();
                        let place = (TopicPartition::new(text(found.topic), found.partition), Offset(found.offset));
                        c::rd_kafka_topic_partition_destroy(copy.as_ptr());
                        place
                    });
                    let (code, reason) =
                        (c::rd_kafka_event_error(raw).into(), text(c::rd_kafka_event_error_string(raw)));
                    Event::Report { code, reason, place }
                }
                _ => Event::Other,
            })
        }
    }
}

impl Message<'_> {
    pub fn topic(&self) -> &[u8] {
        // SAFETY: a fetched message holds its topic, whose name ends in NUL.
        unsafe { CStr::from_ptr(c::rd_kafka_topic_name(self.message.rkt)).to_bytes() }
    }

    pub fn partition(&self) -> i32 {
        self.message.partition
    }

    pub fn offset(&self) -> Offset {
        Offset(self.message.offset)
    }

    pub fn leader_epoch(&self) -> Option<i32> {
        // SAFETY: the message is alive.
        present(unsafe { c::rd_kafka_message_leader_epoch(self.message) })
    }

    pub fn copy_to(&self, chunk: &mut Chunk) {
        let message = self.message;
        let mut kind = c::rd_kafka_timestamp_type_t::RD_KAFKA_TIMESTAMP_NOT_AVAILABLE;
        let mut list = ptr::null_mut();
        // SAFETY: the message is alive, and owns its key, value and headers, whose sizes it states. The index of a
        // header is below their count, so the call sets all three outputs.
        let record = unsafe {
            let timestamp = c::rd_kafka_message_timestamp(message, &mut kind);
            let has_headers = !c::rd_kafka_message_headers(message, &mut list).is_error();
            let headers = (0..if has_headers { c::rd_kafka_header_cnt(list) } else { 0 }).map(|index| {
                let (mut key, mut value, mut size) = (ptr::null(), ptr::null(), 0);
                c::rd_kafka_header_get_all(list, index, &mut key, &mut value, &mut size);
                (CStr::from_ptr(key).to_bytes(), bytes(value, size))
            });
            chunk.push(
                self.offset(),
                timestamp,
                bytes(message.key, message.key_len),
                bytes(message.payload, message.len),
                headers,
            )
        };
        record.is_log_append_time = kind == c::rd_kafka_timestamp_type_t::RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME;
    }
}

/// # Safety
/// `start` is null, or points to `size` bytes that live for `'a`.
unsafe fn bytes<'a>(start: *const c_void, size: usize) -> Option<&'a [u8]> {
    // SAFETY: the caller's promise.
    (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), size) })
}

/// # Safety
/// `start` points to a string that ends in NUL.
unsafe fn text(start: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(start) }.to_string_lossy().into_owned()
}

impl Drop for EventQueue<'_> {
    fn drop(&mut self) {
        // SAFETY: this is the only owner of the handle.
        unsafe { c::rd_kafka_queue_destroy(self.queue.as_ptr()) }
    }
}

impl Drop for OwnedEvent {
    fn drop(&mut self) {
        // SAFETY: this is the only owner of the event.
        unsafe { c::rd_kafka_event_destroy(self.0.as_ptr()) }
    }
}
