//! The formats of a source's values and keys. Each has a folder, and a line in the list at the end of this file.

pub(crate) mod avro;
pub(crate) mod bytes;
mod contract;
pub(crate) mod csv;
mod integer;
pub(crate) mod json;
pub(crate) mod keys;
pub(crate) mod protobuf;
pub(crate) mod text;

use std::ops::Range;
use std::sync::Arc;

use tranche_common::job::Encoding;
use tranche_common::{Error, Result};

use self::contract::Format;
use super::column::Column;
use super::fault::DecodeResult;
use super::field_match::FieldMatch;
use super::format_spec::FormatSpec;
use super::part::RawPayload;
use super::payload_format::PayloadFormat;
use super::subjects::{PayloadType, Subjects};

/// The most records that a format is shown at once. Their bytes should stay in the cache while it reads them.
pub(super) const GROUP_RECORDS: usize = 1024;

/// Makes enums over the formats, whose methods are those of [`Format`]. With a trait object in their place, reading a
/// record would be a dynamic call that cannot be inlined.
macro_rules! formats {
    ($($variant:ident($reader:ty),)*) => {
        pub(crate) const FORMATS: &[FormatSpec] = &[$(<$reader>::SPEC),*];

        pub(super) enum ResolvedFormat {
            $($variant(<$reader as Format>::Resolved)),*
        }

        pub(super) enum Reader {
            $($variant(Box<$reader>)),*
        }

        impl ResolvedFormat {
            pub(super) async fn resolve(
                encoding: &Encoding,
                declared: Option<PayloadType>,
                subjects: &mut Subjects<'_>,
            ) -> Result<(FormatSpec, PayloadType, Self)> {
                $(if encoding.format == <$reader>::SPEC.name {
                    let (whole, resolved) = <$reader>::resolve(encoding, declared, subjects).await?;
                    return Ok((<$reader>::SPEC, whole, Self::$variant(resolved)));
                })*
                Err(Error::bug(format!("there is no format {}", encoding.format)))
            }

            pub(super) fn reader(&self, format: &Arc<PayloadFormat>, decoded: &[usize], rows: &mut Column) -> Reader {
                match self {
                    $(Self::$variant(own) => Reader::$variant(<$reader>::new(own, format, decoded, rows).into())),*
                }
            }
        }

        impl Reader {
            pub(super) async fn prepare<'a>(
                &mut self,
                raw: impl Iterator<Item = RawPayload<'a>>,
                subject: &str,
                rows: &Column,
            ) -> Result<()> {
                match self {
                    $(Self::$variant(reader) => reader.prepare(raw, subject, rows).await),*
                }
            }

            #[inline(always)]
            pub(super) fn read(&mut self, raw: RawPayload<'_>, rows: &mut Column) -> DecodeResult {
                match self {
                    $(Self::$variant(reader) => reader.read(raw, rows)),*
                }
            }

            pub(super) fn survey(
                &mut self,
                input: &[u8],
                payloads: impl Iterator<Item = Range<usize>>,
                rows: &Column,
            ) -> bool {
                match self {
                    $(Self::$variant(reader) => reader.survey(input, payloads, rows)),*
                }
            }

            /// # Safety
            /// As for [`Format::read_run`].
            pub(super) unsafe fn read_run(&mut self, input: &[u8], run: Range<usize>, rows: &mut Column) -> usize {
                match self {
                    // SAFETY: the caller keeps the same rule.
                    $(Self::$variant(reader) => unsafe { reader.read_run(input, run, rows) }),*
                }
            }

            pub(super) fn field_match(&mut self, raw: RawPayload<'_>, rows: &Column) -> Option<Arc<FieldMatch>> {
                match self {
                    $(Self::$variant(reader) => reader.field_match(raw, rows)),*
                }
            }

            pub(super) fn field_match_of_file(&self) -> Option<&FieldMatch> {
                match self {
                    $(Self::$variant(reader) => reader.field_match_of_file()),*
                }
            }
        }
    };
}

// In the order in which messages list them. The first is the default.
formats! {
    Text(text::TextReader),
    Bytes(bytes::BytesReader),
    Json(json::JsonRecords),
    Csv(csv::CsvReader),
    Avro(avro::AvroReader),
    Protobuf(protobuf::ProtobufReader),
    Long(integer::IntegerReader<8>),
    Int(integer::IntegerReader<4>),
}
