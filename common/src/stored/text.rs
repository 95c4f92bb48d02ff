//! Spells the long lists of a journal entry, positions and tasks, as their stored forms would be spelled, in a fraction
//! of the time. It copies nothing into those forms, and escapes a topic's names once and not for each partition.

use serde::Serialize;
use serde_json::value::RawValue;

use crate::{Partition, TopicId};

/// About what a position or a task takes.
const BYTES_OF_A_PARTITION: usize = 200;

pub struct JsonText<'a> {
    bytes: Vec<u8>,
    topic: Option<SpelledTopic<'a>>,
}

/// What the objects of one topic's partitions begin with: the bytes before the index, and those after it.
struct SpelledTopic<'a> {
    of: (&'a str, &'a str, Option<TopicId>),
    before: Vec<u8>,
    after: Vec<u8>,
}

impl<'a> JsonText<'a> {
    pub fn for_partitions(count: usize) -> Self {
        Self { bytes: Vec::with_capacity(count * BYTES_OF_A_PARTITION), topic: None }
    }

    #[inline]
    pub fn push(&mut self, json: &'static str) {
        self.bytes.extend_from_slice(json.as_bytes());
    }

    #[inline]
    pub fn value(&mut self, prefix: &'static str, value: &impl Serialize) {
        self.push(prefix);
        serde_json::to_writer(&mut self.bytes, value).expect("stored forms have only string keys");
    }

    /// Writes nothing for `None`.
    #[inline]
    pub fn optional(&mut self, prefix: &'static str, value: Option<impl Serialize>) {
        value.iter().for_each(|value| self.value(prefix, value));
    }

    pub fn list<T>(&mut self, items: &'a [T], mut write: impl FnMut(&mut Self, &'a T)) {
        self.push("[");
        for (place, item) in items.iter().enumerate() {
            if place > 0 {
                self.push(",");
            }
            write(self, item);
        }
        self.push("]");
    }

    /// Opens an object, and writes its `partition` and any `topic_id`.
    pub fn open_partition(&mut self, partition: &'a Partition, topic_id: Option<TopicId>) {
        let of = (&*partition.source, &*partition.topic, topic_id);
        self.topic.take_if(|topic| topic.of != of);
        let topic = self.topic.get_or_insert_with(|| {
            let (mut before, mut after) = (Self::for_partitions(1), Self::for_partitions(1));
            before.value(r#"{"partition":{"source":"#, &of.0);
            before.value(r#","topic":"#, &of.1);
            before.push(r#","index":"#);
            after.push("}");
            after.optional(r#","topic_id":"#, topic_id);
            SpelledTopic { of, before: before.bytes, after: after.bytes }
        });
        self.bytes.extend_from_slice(&topic.before);
        serde_json::to_writer(&mut self.bytes, &partition.index).expect("a number can be written");
        self.bytes.extend_from_slice(&topic.after);
    }

    /// # Safety
    ///
    /// What was written must be one JSON value. Debug builds check that.
    pub unsafe fn finish(self) -> Box<RawValue> {
        let text = String::from_utf8(self.bytes).expect("only text was written");
        // SAFETY: the caller's promise.
        unsafe { RawValue::from_string_unchecked(text) }
    }
}
