//! Records on their way to a producer: spans into one reused buffer, with no allocation per record.

use std::ops::Range;
use std::sync::Arc;

use super::topics::OutputTopic;
use crate::batch::HEADER_BYTES;
use crate::varint::{self, VarintReader};

/// The most that a record's length, attributes, two deltas and two lengths can take.
const MAX_RECORD_OVERHEAD: usize = 5 + 1 + 10 + 5 + 5 + 5;

#[derive(Debug, Default)]
pub struct Records {
    /// What the records' spans point into.
    pub data: Vec<u8>,
    pub topics: Vec<Arc<OutputTopic>>,
    pub records: Vec<Record>,
}

#[derive(Clone, Debug, Default)]
pub struct Record {
    /// A place in [`Records::topics`].
    pub topic: usize,
    pub partition: i32,
    pub timestamp_ms: i64,
    pub key: Option<Range<usize>>,
    pub value: Option<Range<usize>>,
    /// From [`Records::push_headers`], or empty for none.
    pub headers: Range<usize>,
}

impl Record {
    /// An upper bound on the uncompressed size of a batch that holds only this record.
    pub fn size_alone(&self) -> usize {
        HEADER_BYTES + self.size()
    }

    pub(super) fn size(&self) -> usize {
        let length = |span: &Option<Range<usize>>| span.as_ref().map_or(0, Range::len);
        MAX_RECORD_OVERHEAD + length(&self.key) + length(&self.value) + self.headers.len().max(1)
    }
}

impl Records {
    pub fn clear(&mut self) {
        self.data.clear();
        self.topics.clear();
        self.records.clear();
    }

    pub fn push_bytes(&mut self, bytes: &[u8]) -> Range<usize> {
        let start = self.data.len();
        self.data.extend_from_slice(bytes);
        start..self.data.len()
    }

    /// Stores headers as Kafka encodes them, count first.
    pub fn push_headers<'a>(
        &mut self,
        headers: impl ExactSizeIterator<Item = (&'a str, Option<&'a [u8]>)>,
    ) -> Range<usize> {
        let start = self.data.len();
        varint::put(&mut self.data, headers.len() as i64);
        for (name, value) in headers {
            varint::put_nullable_bytes(&mut self.data, Some(name.as_bytes()));
            varint::put_nullable_bytes(&mut self.data, value);
        }
        start..self.data.len()
    }

    pub fn bytes(&self, span: &Option<Range<usize>>) -> Option<&[u8]> {
        span.clone().map(|span| &self.data[span])
    }

    pub(super) fn headers(&self, record: &Record) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let mut input = VarintReader::new(&self.data[record.headers.clone()]);
        (0..input.length().unwrap_or(0)).map_while(move |_| Some((input.nullable_bytes()??, input.nullable_bytes()?)))
    }
}

pub(super) fn varint_size(value: i64) -> usize {
    let zigzag = ((value << 1) ^ (value >> 63)).cast_unsigned();
    (zigzag | 1).ilog2() as usize / 7 + 1
}

pub(super) fn field_size(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| varint_size(bytes.len() as i64) + bytes.len())
}
