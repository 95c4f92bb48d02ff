//! A record's key or value as it was sent, and the schema that it names.

use tranche_kafka::{Chunk, Record};

use super::fault::{DecodeFault, DecodeResult};
use crate::excerpt::excerpt;
use crate::registry::{SchemaId, unframe};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Part {
    Key,
    Value,
}

/// A key or value that is not null.
#[derive(Clone, Copy)]
pub(super) struct RawPayload<'a> {
    pub(super) bytes: &'a [u8],
    /// The header that holds a schema's id. It stays unparsed, since copying an unaligned id stalls on every record.
    pub(super) id_header: Option<&'a [u8]>,
}

impl Part {
    pub(super) fn name(self) -> &'static str {
        if self == Self::Key { "key" } else { "value" }
    }

    /// What messages put before the paths of this part's columns.
    pub(super) fn prefix(self) -> &'static str {
        if self == Self::Key { "_key." } else { "" }
    }

    pub(super) fn subject(self, topic: &str) -> String {
        format!("{topic}-{}", self.name())
    }

    #[inline(always)]
    pub(super) fn bytes<'a>(self, chunk: &'a Chunk, record: &Record) -> Option<&'a [u8]> {
        chunk.bytes(if self == Self::Key { record.key } else { record.value })
    }

    fn id_header(self) -> &'static str {
        if self == Self::Key { "__key_schema_id" } else { "__value_schema_id" }
    }

    /// One search of the chunk's bytes spares most topics the reading of each record's headers.
    pub(super) fn may_have_id_headers(self, chunk: &Chunk) -> bool {
        chunk.records.iter().any(|record| record.headers.length > 1)
            && memchr::memmem::find(&chunk.data, self.id_header().as_bytes()).is_some()
    }

    /// Where Confluent's serializers put the id if they are told to leave the bytes unframed.
    #[inline(never)]
    pub(super) fn id_in_header<'a>(self, chunk: &'a Chunk, record: &Record) -> DecodeResult<Option<&'a [u8]>> {
        let name = self.id_header();
        let Some((_, Some(value))) = chunk.headers(record).filter(|(key, _)| *key == name.as_bytes()).last() else {
            return Ok(None);
        };
        let refuse =
            || DecodeFault::new(format_args!("its header {name} holds {}, which is no schema's id", excerpt(value)));
        SchemaId::in_header(value).map(|_| Some(value)).ok_or_else(refuse)
    }
}

impl<'a> RawPayload<'a> {
    /// The id that the bytes start with, and what follows it.
    #[inline(always)]
    pub(super) fn frame(self) -> Option<(SchemaId, &'a [u8])> {
        unframe(self.bytes).map(|(id, rest)| (SchemaId::Number(id), rest))
    }

    /// The id in the record's headers, and what follows it there.
    #[inline(always)]
    pub(super) fn header(self) -> Option<(SchemaId, &'a [u8])> {
        SchemaId::in_header(self.id_header?)
    }

    /// JSON and Protobuf never start with a zero byte, so in those formats a zero byte is certain to begin a frame.
    #[inline(always)]
    pub(super) fn id(self) -> Option<SchemaId> {
        self.frame().or_else(|| self.header()).map(|(id, _)| id)
    }
}
