//! JSON in Kafka records, with a registry's framing or Kafka Connect's wrapper around it.

use std::sync::Arc;

use tranche_common::Result;

use super::connect::{Scales, Wrapper};
use super::{JsonReader, scan};
use crate::decode::column::{Column, Kind};
use crate::decode::fault::Attempt;
use crate::decode::format::PayloadFormat;
use crate::decode::json_schema;
use crate::decode::part::{Part, Sent};
use crate::decode::survey::Survey;
use crate::decode::writers::Writers;

pub(in crate::decode) struct JsonRecords {
    reader: JsonReader,
    /// JSON needs its writer's schema only for the scales of decimals, if it has any.
    writers: Option<Writers<Option<Arc<Scales>>>>,
    /// Only if the columns reach into `payload`.
    wrapper: Option<Wrapper>,
    /// The job's own, for a decimal whose record states none.
    stated: Scales,
    /// The writer's scales that the columns have.
    applied: Option<Arc<Scales>>,
}

impl JsonRecords {
    pub(in crate::decode) fn new(format: &PayloadFormat, rows: &mut Column) -> Self {
        set_scales(rows, None, &format.base64_scales);
        let has_payload = rows.children.iter().any(|column| column.name() == "payload" && column.kind != Kind::Text);
        Self {
            reader: JsonReader { takes_arrays: format.part == Part::Value, ..JsonReader::new(rows) },
            writers: format.writers.clone().map(Writers::new),
            wrapper: has_payload.then(Wrapper::default),
            stated: format.base64_scales.clone(),
            applied: None,
        }
    }

    pub(in crate::decode) async fn prepare<'a>(
        &mut self,
        sent: impl Iterator<Item = Sent<'a>>,
        subject: &str,
    ) -> Result<()> {
        let Some(writers) = &mut self.writers else { return Ok(()) };
        let ids = writers.unknown_ids(sent.filter_map(Sent::id));
        let scales =
            |writer: &_| Ok(Some(json_schema::scales(writer)).filter(|scales| !scales.is_empty()).map(Arc::new));
        writers.learn(ids, subject, scales).await
    }

    #[inline]
    pub(in crate::decode) fn read(&mut self, sent: Sent<'_>, rows: &mut Column) -> Attempt {
        if self.writers.is_some() || self.wrapper.is_some() {
            self.follow_writer(sent, rows)?;
        }
        self.reader.read(body(sent), rows)
    }

    /// Gives the columns the scales that this record's schema states.
    fn follow_writer(&mut self, sent: Sent<'_>, rows: &mut Column) -> Attempt {
        let registered = match (sent.id(), &mut self.writers) {
            (Some(id), Some(writers)) => writers.plan(id)?.as_ref(),
            _ => None,
        };
        let scales = registered.or_else(|| self.wrapper.as_mut()?.scales(body(sent)));
        if scales.map(Arc::as_ptr) != self.applied.as_ref().map(Arc::as_ptr) {
            set_scales(rows, scales.map(Arc::as_ref), &self.stated);
            self.applied = scales.cloned();
        }
        Ok(())
    }

    /// `None` if the record is not JSON.
    pub(in crate::decode) fn survey(sent: Sent<'_>, rows: &Column) -> Option<Survey> {
        let (input, mut survey) = (body(sent), Survey::default());
        let at = super::start(input);
        // Of an array, the first event speaks for all.
        let at = if scan::peek(input, at) == b'[' { scan::blanks(input, at + 1) } else { at };
        survey_value(input, at, rows, &mut survey).ok().map(|_| survey)
    }
}

/// No JSON text starts with a zero byte, so a frame is recognised with or without a registry.
#[inline(always)]
fn body(sent: Sent<'_>) -> &[u8] {
    sent.frame().map_or(sent.bytes, |(_, body)| body)
}

fn set_scales(rows: &mut Column, written: Option<&Scales>, stated: &Scales) {
    rows.each_leaf(&mut |column| {
        let scale = written.and_then(|written| written.get(&column.path)).or(stated.get(&column.path));
        column.base64_scale = scale.copied().filter(|_| column.is_number());
    });
}

fn survey_value(input: &[u8], at: usize, column: &Column, survey: &mut Survey) -> Attempt<usize> {
    let mut scratch = Vec::new();
    match (scan::peek(input, at), column.kind) {
        (b'{', Kind::Struct) => scan::members(input, at, |name, value| {
            let name = name.text(input, &mut scratch).unwrap_or_default();
            let Some(member) = column.children.iter().find(|member| member.name() == name) else {
                survey.pass_over(column, name);
                return scan::skip(input, value, 0);
            };
            survey.fill(member);
            survey_value(input, value, member, survey)
        }),
        (b'{', Kind::Map) => {
            scan::members(input, at, |_, value| survey_value(input, value, &column.children[1], survey))
        }
        (b'[', Kind::List) => scan::items(input, at, |item| survey_value(input, item, &column.children[0], survey)),
        _ => scan::skip(input, at, 0),
    }
}
