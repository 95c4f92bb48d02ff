//! The way back from a row to its Kafka record.

use bytes::{Buf, BufMut};
use tranche_common::job::Source;
use tranche_common::{Offset, Partition, Task};
use tranche_kafka::{Chunk, Record, Span};
use tranche_query::Records;

/// A chunk whose rows are on their way through the query.
pub struct SourceChunk<'a> {
    pub source: &'a Source,
    pub task: &'a Task,
    pub chunk: &'a Chunk,
    /// For each decoded row, the index of its record in the chunk.
    pub records: &'a [u32],
}

impl SourceChunk<'_> {
    fn record(&self, row: u32) -> &Record {
        &self.chunk.records[self.records[row as usize] as usize]
    }
}

impl Records for SourceChunk<'_> {
    fn key(&self, row: u32) -> Option<&[u8]> {
        self.chunk.bytes(self.record(row).key)
    }

    /// The whole record, because a later stage on another executor may find the row late. See [`unpack`].
    fn origin(&self, row: u32) -> Vec<u8> {
        let (record, Partition { source, topic, index }) = (self.record(row), &self.task.partition);
        let mut packed = Vec::new();
        packed.put_i32(*index);
        packed.put_i64(record.offset.0);
        packed.put_i64(record.timestamp_ms);
        packed.put_u8(record.is_log_append_time.into());
        let names = [source, topic].map(|name| Some(name.as_bytes()));
        for field in
            names.into_iter().chain([record.key, record.value, record.headers].map(|span| self.chunk.bytes(span)))
        {
            packed.put_i32(field.map_or(-1, |bytes| bytes.len() as i32));
            packed.put_slice(field.unwrap_or_default());
        }
        packed
    }

    fn shared(&self) -> Option<&[u32]> {
        self.records.windows(2).any(|pair| pair[0] == pair[1]).then_some(self.records)
    }
}

/// A chunk of the one record that [`Records::origin`] packed.
pub fn unpack(packed: Vec<u8>) -> Option<(Partition, Chunk)> {
    let mut rest = packed.as_slice();
    let (index, offset) = (rest.try_get_i32().ok()?, Offset(rest.try_get_i64().ok()?));
    let (timestamp_ms, is_log_append_time) = (rest.try_get_i64().ok()?, rest.try_get_u8().ok()? != 0);
    let mut span = || {
        let length = rest.try_get_i32().ok()?;
        let start = (packed.len() - rest.len()) as u32;
        rest = rest.get(length.max(0) as usize..)?;
        Some(Span { start, length })
    };
    let name = |span: Span| str::from_utf8(&packed[span.range()?]).ok().map(Into::into);
    let partition = Partition { source: name(span()?)?, topic: name(span()?)?, index };
    let record = Record { offset, timestamp_ms, is_log_append_time, key: span()?, value: span()?, headers: span()? };
    Some((partition, Chunk { data: packed, records: vec![record], ..Chunk::default() }))
}
