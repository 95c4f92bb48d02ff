//! Cuts CSV into fields, for records and for a joined table's file.

use std::ops::Range;

use csv_core::ReadFieldResult;

use crate::decode::column::{Column, Kind};
use crate::decode::fault::{DecodeFault, DecodeResult, utf8};

/// Cuts one row at a time into fields.
pub(crate) struct Splitter {
    reader: csv_core::Reader,
    /// Spaces after a delimiter are not part of the field. RFC 4180 says that they are.
    pub(crate) skips_spaces: bool,
    unquoted: Vec<u8>,
    /// Into `unquoted`. An empty field is `None`, unless it was written as `""`.
    fields: Vec<Option<Range<usize>>>,
}

impl Splitter {
    pub(crate) fn new(delimiter: u8) -> Self {
        let reader = csv_core::ReaderBuilder::new().delimiter(delimiter).build();
        Self { reader, skips_spaces: false, unquoted: vec![0; 256], fields: Vec::new() }
    }

    /// Reads the first row, which must not be a blank line, and gives the input after it.
    pub(crate) fn split<'a>(&mut self, input: &'a str) -> DecodeResult<&'a str> {
        self.reader.reset();
        self.fields.clear();
        let (mut at, mut start, mut end, mut field_at) = (0, 0, 0, 0);
        loop {
            // The reader takes the end of its input for a closing quote. It does not take a line end for one.
            let is_past_end = at == input.len();
            let rest = if is_past_end { b"\n" } else { &input.as_bytes()[at..] };
            let (result, read, written) = self.reader.read_field(rest, &mut self.unquoted[end..]);
            (at, end) = (input.len().min(at + read), end + written);
            match result {
                ReadFieldResult::OutputFull => self.unquoted.resize(2 * end, 0),
                ReadFieldResult::InputEmpty if !is_past_end => {}
                ReadFieldResult::InputEmpty | ReadFieldResult::End => {
                    return Err(DecodeFault::new("a quote is never closed"));
                }
                ReadFieldResult::Field { record_end } => {
                    let is_present = start < end || input.as_bytes()[field_at..at].contains(&b'"');
                    self.fields.push(is_present.then_some(start..end));
                    (start, field_at) = (end, at);
                    if record_end {
                        return Ok(&input[at..]);
                    }
                    if self.skips_spaces {
                        at = input.len() - input[at..].trim_start_matches(' ').len();
                    }
                }
            }
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.fields.len()
    }

    pub(crate) fn field(&self, index: usize) -> Option<&str> {
        // Splitting text at ASCII bytes leaves text, so the check never fails.
        self.fields.get(index)?.clone().and_then(|range| utf8(&self.unquoted[range]).ok())
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = Option<&str>> {
        (0..self.len()).map(|index| self.field(index))
    }

    /// Adds a row in which column `n` has field `places[n]`.
    pub(crate) fn push_row(&self, places: &[usize], rows: &mut Column) -> DecodeResult {
        for (column, &place) in rows.children.iter_mut().zip(places) {
            let pushed = match self.field(place) {
                Some(text) if column.kind == Kind::Text || !text.trim_ascii().is_empty() => column.push_text(text),
                _ => column.push_absent(),
            };
            pushed.map_err(|fault| fault.within(column.name()))?;
        }
        rows.end_struct();
        Ok(())
    }
}

pub(crate) fn skip_blank_lines(text: &str) -> &str {
    text.trim_start_matches(['\u{FEFF}', '\r', '\n'])
}
