//! JSON in Kafka records, with a registry's framing or Kafka Connect's wrapper around it.

use std::ops::Range;
use std::sync::Arc;

use tranche_common::Result;
use tranche_common::job::Encoding;

use super::connect::{Notation, Unwrapper, Wrapper};
use super::layout::Layouts;
use super::reader::JsonReader;
use super::{scan, schema};
use crate::decode::column::{Column, Kind};
use crate::decode::fault::{DecodeFault, DecodeResult};
use crate::decode::field_match::FieldMatch;
use crate::decode::format::contract::Format;
use crate::decode::format::keys;
use crate::decode::format_spec::FormatSpec;
use crate::decode::part::{Part, RawPayload};
use crate::decode::payload_format::PayloadFormat;
use crate::decode::subjects::{PayloadType, Subjects};
use crate::decode::writer_schemas::WriterSchemas;

pub(crate) const NAME: &str = "json";
const SCHEMA_TYPE: &str = "JSON";

pub(in crate::decode) struct JsonRecords {
    reader: JsonReader,
    layouts: Layouts,
    /// JSON needs its writer's schema only for the scales of decimals, if it has any.
    writers: Option<WriterSchemas<Option<Arc<Notation>>>>,
    /// Only if the columns reach into `payload`.
    wrapper: Option<Wrapper>,
    /// Only if the columns are those inside a `payload`.
    unwrapper: Option<Unwrapper>,
    /// It has the job's own scales and units, for a column whose record states none.
    format: Arc<PayloadFormat>,
    /// The writer's notation that the columns have.
    applied: Option<Arc<Notation>>,
}

impl Format for JsonRecords {
    const SPEC: FormatSpec = FormatSpec {
        schema_type: Some(SCHEMA_TYPE),
        has_base64_decimals: true,
        ..FormatSpec::new(NAME, |section, scope| keys::require_columns(section, scope.has_registry))
    };

    type Resolved = ();

    async fn resolve(
        _: &Encoding,
        declared: Option<PayloadType>,
        subjects: &mut Subjects<'_>,
    ) -> Result<(PayloadType, ())> {
        if let Some(declared) = declared {
            return Ok((declared, ()));
        }
        let (found, rules) = subjects.require(SCHEMA_TYPE).await?;
        Ok((subjects.derive(Some(rules), |rules| schema::columns(&found, rules))?, ()))
    }

    fn new(_: &(), format: &Arc<PayloadFormat>, _: &[usize], rows: &mut Column) -> Self {
        set_notation(rows, None, format).expect("a job's own settings fit its columns");
        let has_payload = rows.children.iter().any(|column| column.name() == "payload" && column.kind != Kind::Text);
        Self {
            reader: JsonReader::new(rows).taking_arrays(format.part == Part::Value),
            layouts: Layouts::new(rows),
            writers: format.writers.clone().map(WriterSchemas::new),
            wrapper: has_payload.then(Wrapper::default),
            unwrapper: (format.is_from_connect && !has_payload).then(Unwrapper::default),
            format: format.clone(),
            applied: None,
        }
    }

    async fn prepare<'a>(
        &mut self,
        raw: impl Iterator<Item = RawPayload<'a>>,
        subject: &str,
        _: &Column,
    ) -> Result<()> {
        let Some(writers) = &mut self.writers else { return Ok(()) };
        let ids = writers.unknown_ids(raw.filter_map(RawPayload::id));
        let scales = |writer: &_| {
            Ok(Some(schema::scales(writer)).filter(|scales| !scales.is_empty()).map(Notation::of_scales).map(Arc::new))
        };
        writers.learn(ids, subject, scales).await
    }

    #[inline]
    fn read(&mut self, raw: RawPayload<'_>, rows: &mut Column) -> DecodeResult {
        let input = if self.has_notation() { self.follow_writer(raw, rows)? } else { body(raw) };
        self.reader.read(input, rows)
    }

    fn survey(&mut self, input: &[u8], payloads: impl Iterator<Item = Range<usize>>, rows: &Column) -> bool {
        let unframed = |payload: Range<usize>| {
            let raw = RawPayload { bytes: &input[payload.clone()], id_header: None };
            payload.end - body(raw).len()..payload.end
        };
        !self.has_notation() && self.layouts.survey(input, payloads.map(unframed), rows)
    }

    unsafe fn read_run(&mut self, input: &[u8], run: Range<usize>, rows: &mut Column) -> usize {
        // SAFETY: the caller keeps the same rule.
        unsafe { self.layouts.read(input, run, &mut self.reader, rows) }
    }

    /// `None` if the record is not JSON.
    fn field_match(&mut self, raw: RawPayload<'_>, rows: &Column) -> Option<Arc<FieldMatch>> {
        let input = self.unwrapper.as_mut().map_or(body(raw), |unwrapper| unwrapper.open(body(raw)).0);
        let mut field_match = FieldMatch::default();
        let at = scan::start(input);
        // Of an array, the first event speaks for all.
        let at = if scan::peek(input, at) == b'[' { scan::blanks(input, at + 1) } else { at };
        match_value(input, at, rows, &mut field_match).ok().map(|_| Arc::new(field_match))
    }
}

impl JsonRecords {
    /// Whether a record may change how its numbers are read.
    #[inline]
    fn has_notation(&self) -> bool {
        self.writers.is_some() || self.wrapper.is_some() || self.unwrapper.is_some()
    }

    /// Gives the columns the notation that this record's schema states. Gives the text that has their values.
    fn follow_writer<'a>(&mut self, raw: RawPayload<'a>, rows: &mut Column) -> DecodeResult<&'a [u8]> {
        let registered = match (raw.id(), &mut self.writers) {
            (Some(id), Some(writers)) => writers.plan(id)?.as_ref(),
            _ => None,
        };
        let (input, beside) = match &mut self.unwrapper {
            Some(unwrapper) => unwrapper.open(body(raw)),
            None => (body(raw), self.wrapper.as_mut().and_then(|wrapper| wrapper.notation(body(raw)))),
        };
        let notation = registered.or(beside);
        if notation.map(Arc::as_ptr) != self.applied.as_ref().map(Arc::as_ptr) {
            set_notation(rows, notation.map(Arc::as_ref), &self.format)?;
            self.applied = notation.cloned();
        }
        Ok(input)
    }
}

/// No JSON text starts with a zero byte, so a frame is recognised with or without a registry.
#[inline(always)]
fn body(raw: RawPayload<'_>) -> &[u8] {
    raw.frame().map_or(raw.bytes, |(_, body)| body)
}

/// After a fault the columns are as they were.
fn set_notation(rows: &mut Column, written: Option<&Notation>, format: &PayloadFormat) -> DecodeResult {
    let mut misread = None;
    rows.each_leaf(&mut |column| {
        if column.kind == Kind::Timestamp && written.is_some_and(|written| written.dates.contains(&column.path)) {
            misread = Some(
                DecodeFault::new("the record's schema says that it is a date; declare it as DATE").within(&column.path),
            );
        }
    });
    misread.map_or(Ok(()), Err)?;
    rows.each_leaf(&mut |column| {
        let scale =
            written.and_then(|written| written.scales.get(&column.path)).or(format.base64_scales.get(&column.path));
        column.base64_scale = scale.copied().filter(|_| column.is_number());
        if format.is_from_connect && column.is_time() {
            let stated = written.and_then(|written| written.units.get(&column.path));
            column.set_stated_unit(*stated.or(format.column_units.get(&column.path)).unwrap_or(&format.epoch_unit));
        }
    });
    Ok(())
}

fn match_value(input: &[u8], at: usize, column: &Column, field_match: &mut FieldMatch) -> DecodeResult<usize> {
    let mut scratch = Vec::new();
    match (scan::peek(input, at), column.kind) {
        (b'{', Kind::Struct) => scan::members(input, at, |name, value| {
            let name = name.text(input, &mut scratch).unwrap_or_default();
            let Some(member) = column.children.iter().find(|member| member.name() == name) else {
                field_match.pass_over(column, name);
                return scan::skip(input, value, 0);
            };
            field_match.fill(member);
            match_value(input, value, member, field_match)
        }),
        (b'{', Kind::Map) => {
            scan::members(input, at, |_, value| match_value(input, value, &column.children[1], field_match))
        }
        (b'[', Kind::List) => scan::items(input, at, |item| match_value(input, item, &column.children[0], field_match)),
        _ => scan::skip(input, at, 0),
    }
}
