//! CSV (RFC 4180): one row a record, with its fields in the order of the schema's columns.

mod splitter;

use std::sync::Arc;

use arrow::datatypes::Fields;
use tranche_common::job::{Encoding, Field};
use tranche_common::{Error, Result};

pub(crate) use self::splitter::{Splitter, skip_blank_lines};
use super::contract::Format;
use super::keys;
use crate::decode::column::Column;
use crate::decode::fault::{DecodeFault, DecodeResult, utf8};
use crate::decode::format_spec::{FormatSpec, OwnKey};
use crate::decode::part::RawPayload;
use crate::decode::payload_format::PayloadFormat;
use crate::decode::subjects::{PayloadType, Subjects};

const DELIMITER: OwnKey = OwnKey { name: "delimiter", only_for: "CSV", read: read_delimiter };

pub(in crate::decode) struct CsvReader {
    splitter: Splitter,
    delimiter: char,
    /// Every column, whether or not it is decoded.
    fields: Fields,
    decoded: Vec<usize>,
}

impl Format for CsvReader {
    const SPEC: FormatSpec = FormatSpec {
        own_keys: &[DELIMITER],
        ..FormatSpec::new("csv", |section, _| keys::require_columns(section, false))
    };

    /// The delimiter.
    type Resolved = u8;

    async fn resolve(
        encoding: &Encoding,
        declared: Option<PayloadType>,
        _: &mut Subjects<'_>,
    ) -> Result<(PayloadType, u8)> {
        let declared =
            declared.ok_or_else(|| Error::bad_job("CSV needs a schema").remedy("list the columns in schema"))?;
        Ok((declared, encoding.options.get(DELIMITER.name).and_then(|text| text.bytes().next()).unwrap_or(b',')))
    }

    fn new(&delimiter: &u8, format: &Arc<PayloadFormat>, decoded: &[usize], _: &mut Column) -> Self {
        let splitter = Splitter::new(delimiter);
        Self { splitter, delimiter: delimiter.into(), fields: format.fields.clone(), decoded: decoded.to_vec() }
    }

    #[inline(always)]
    fn read(&mut self, raw: RawPayload<'_>, rows: &mut Column) -> DecodeResult {
        self.read_row(raw.bytes, rows)
    }
}

impl CsvReader {
    fn read_row(&mut self, record: &[u8], rows: &mut Column) -> DecodeResult {
        let line = skip_blank_lines(utf8(record)?);
        if line.is_empty() {
            return Err(DecodeFault::new("the record is empty, which is not a row of CSV"));
        }
        if !skip_blank_lines(self.splitter.split(line)?).is_empty() {
            return Err(DecodeFault::new("the record holds more than one row of CSV"));
        }
        let (found, wanted) = (self.splitter.len(), self.fields.len());
        if found != wanted {
            let fault =
                DecodeFault::new(format_args!("the row has {found} fields, but the schema has {wanted} columns"));
            let fits = |other: &char| *other != self.delimiter && line.split(*other).count() == wanted;
            return Err(match [',', ';', '\t', '|'].into_iter().find(fits) {
                Some(other) => fault.hint(format_args!("it may need delimiter = \"{}\"", other.escape_debug())),
                None if found > wanted && line.trim_end().ends_with(self.delimiter) => {
                    fault.hint("it ends with a delimiter")
                }
                None => fault,
            });
        }
        let mut pairs = self.splitter.fields().zip(&self.fields);
        if wanted > 1
            && pairs.all(|(text, field)| text.is_some_and(|text| text.trim().eq_ignore_ascii_case(field.name())))
        {
            return Err(DecodeFault::new("the record is a header line, which holds the columns' names and no values"));
        }
        self.splitter.push_row(&self.decoded, rows)
    }
}

fn read_delimiter(field: &Field<'_>) -> Result<String> {
    let text = field.scalar()?;
    match text.as_bytes() {
        &[byte] if !matches!(byte, b'"' | b'\r' | b'\n') => Ok(text),
        _ => Err(field
            .error("must be one ASCII character, and no quote or line end")
            .remedy(r#"write it like ";" or "\t""#)),
    }
}
