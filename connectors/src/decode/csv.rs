//! CSV (RFC 4180): one row a record, with its fields in the order of the schema's columns.

use std::ops::Range;

use arrow::datatypes::Fields;
use csv_core::ReadFieldResult;

use super::column::{Column, Kind};
use super::fault::{Attempt, Fault, utf8};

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
    pub(crate) fn split<'a>(&mut self, input: &'a str) -> Attempt<&'a str> {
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
                    return Err(Fault::new("a quote is never closed"));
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
    pub(crate) fn push_row(&self, places: &[usize], rows: &mut Column) -> Attempt {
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

pub(super) struct CsvReader {
    splitter: Splitter,
    delimiter: char,
    /// Every column, whether or not it is decoded.
    fields: Fields,
    decoded: Vec<usize>,
}

impl CsvReader {
    pub(super) fn new(delimiter: u8, fields: &Fields, decoded: &[usize]) -> Self {
        let splitter = Splitter::new(delimiter);
        Self { splitter, delimiter: delimiter.into(), fields: fields.clone(), decoded: decoded.to_vec() }
    }

    pub(super) fn read(&mut self, record: &[u8], rows: &mut Column) -> Attempt {
        let line = skip_blank_lines(utf8(record)?);
        if line.is_empty() {
            return Err(Fault::new("the record is empty, which is not a row of CSV"));
        }
        if !skip_blank_lines(self.splitter.split(line)?).is_empty() {
            return Err(Fault::new("the record holds more than one row of CSV"));
        }
        let (found, wanted) = (self.splitter.len(), self.fields.len());
        if found != wanted {
            let fault = Fault::new(format_args!("the row has {found} fields, but the schema has {wanted} columns"));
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
            return Err(Fault::new("the record is a header line, which holds the columns' names and no values"));
        }
        self.splitter.push_row(&self.decoded, rows)
    }
}
