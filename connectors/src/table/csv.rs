//! A CSV file with a header line, as spreadsheets save it.

use arrow::datatypes::{Field, Fields};
use tranche_common::job::Notation;
use tranche_common::{Error, Result};

use super::batches::{Batches, Loaded};
use super::checks::{line_number, places, require_distinct};
use super::notation::Translator;
use super::points::{Points, is_doubtful};
use super::tally::{Tally, key_for};
use crate::decode::column::{Column, Kind};
use crate::decode::fault::DecodeResult;
use crate::decode::format::csv::{Splitter, skip_blank_lines};
use crate::decode::time;
use crate::excerpt::excerpt;

const DELIMITERS: [u8; 4] = *b",;\t|";
/// How far down a header is looked for, below a title and notes.
const MAX_TITLE_ROWS: usize = 20;
/// The name of a first column that has none. pandas and R write their index so.
const INDEX: &str = "column1";

pub(super) fn load(text: &str, declared: Option<Fields>, notation: &Notation) -> Result<Loaded> {
    let translator = Translator::new(notation)?;
    let (mut rows, header) = find_header(text, declared.as_ref())?;
    let names = column_names(&header);
    require_distinct(&names)?;
    let fields = match declared {
        Some(declared) => declared,
        None => infer(rows.restart(), &header, &translator)?,
    };
    let places = places(&fields, &names)?;
    let mut points = Points::new(rows.delimiter, fields.len());
    let mut batches = Batches::new(fields.clone());
    while rows.advance()? {
        rows.require_width(names.len())?;
        for (index, (column, &place)) in batches.rows.children.iter_mut().zip(&places).enumerate() {
            let field =
                rows.splitter.field(place).filter(|field| !translator.is_null(field, column.kind == Kind::Text));
            push(column, field, &translator)
                .map_err(|fault| advise(rows.error(fault.within(column.name())), column, field, &translator))?;
            if let Some(field) = field.filter(|_| is_number(column) && translator.decimal.is_none()) {
                points.observe(index, field, rows.current);
            }
        }
        batches.rows.end_struct();
        batches.row_added()?;
    }
    if let Some((index, at, value)) = points.doubt() {
        let (line, name) = (line_number(text, at), fields[index].name());
        let cause =
            format!("line {line}: column {name:?} holds {value}, whose point may start a fraction or part thousands");
        return Err(name_key(Error::bad_job(cause), value, false));
    }
    batches.finish()
}

fn push(column: &mut Column, field: Option<&str>, translator: &Translator<'_>) -> DecodeResult {
    let Some(field) = field else { return column.push_absent() };
    let translated = if is_number(column) && translator.decimal.is_some() {
        Some(translator.number(field).ok_or_else(|| column.mismatch(excerpt(field.as_bytes())))?)
    } else if is_date(column) && translator.has_date_format() {
        // Only ISO text may miss the pattern. Digits would pass for a count since 1970.
        let iso = || time::parse_timestamp(field.trim_ascii().as_bytes()).map(|_| field.to_owned());
        Some(translator.date(field).or_else(iso).ok_or_else(|| column.mismatch(excerpt(field.as_bytes())))?)
    } else if column.kind == Kind::Timestamp && is_serial_day(field) {
        return Err(column.mismatch(excerpt(field.as_bytes())));
    } else {
        None
    };
    column.push_text(translated.as_deref().unwrap_or(field))
}

/// A spreadsheet's count of days, such as 45352.5. As milliseconds it would be in the first minutes of 1970.
fn is_serial_day(field: &str) -> bool {
    field.trim_ascii().parse::<f64>().is_ok_and(|days| (10_000.0..100_000.0).contains(&days))
}

fn is_number(column: &Column) -> bool {
    matches!(column.kind, Kind::Integer | Kind::Float32 | Kind::Float64 | Kind::Decimal { .. })
}

fn is_date(column: &Column) -> bool {
    matches!(column.kind, Kind::Date | Kind::Timestamp)
}

/// Gives the remedy for a field that does not fit its column.
fn advise(error: Error, column: &Column, field: Option<&str>, translator: &Translator<'_>) -> Error {
    let is_clear = |value: &str| translator.decimal.is_none() && value.parse::<f64>().is_ok() && !is_doubtful(value);
    match field.map(str::trim) {
        Some(value) if is_date(column) || (is_number(column) && !is_clear(value)) => {
            name_key(error, value, is_date(column))
        }
        _ => error.remedy("correct the value, or give the column another type in the table's schema"),
    }
}

/// Adds the key that would let `value` be read.
fn name_key(error: Error, value: &str, is_date_column: bool) -> Error {
    let (key, how) = key_for(value, is_date_column);
    Error::bad_job(format!("{}; see the table's `{key}`", error.message))
        .remedy(format!("{how}; or correct the value, or list the columns in `schema` with this one as TEXT"))
}

fn column_names(header: &[String]) -> Vec<&str> {
    let mut names: Vec<&str> = header.iter().map(String::as_str).collect();
    if names[0].is_empty() && !names.contains(&INDEX) {
        names[0] = INDEX;
    }
    names
}

/// With a schema, the header is the first row that names its columns. Without one, it is the first row.
fn find_header<'a>(text: &'a str, declared: Option<&Fields>) -> Result<(CsvRows<'a>, Vec<String>)> {
    let (start, delimiters) = match text.as_bytes() {
        // Excel's way to name the delimiter.
        [b's', b'e', b'p', b'=', delimiter @ ..0x80, b'\n', ..] => (6, vec![*delimiter]),
        _ => (0, DELIMITERS.to_vec()),
    };
    if let Some(declared) = declared {
        for &delimiter in &delimiters {
            let mut rows = CsvRows::new(text, start, delimiter);
            for _ in 0..MAX_TITLE_ROWS {
                let Ok(Some(names)) = rows.header() else { break };
                if places(declared, &column_names(&names)).is_ok() {
                    return Ok((rows, names));
                }
            }
        }
    }
    // The delimiter is the one that splits the first rows evenly, and then the one that gives the most columns.
    let score = |delimiter: &&u8| {
        let mut rows = CsvRows::new(text, start, **delimiter);
        let widths = std::iter::from_fn(|| rows.advance().ok()?.then(|| rows.splitter.len()));
        let widths: Vec<_> = widths.take(MAX_TITLE_ROWS).collect();
        let first = widths.first().copied().unwrap_or(0);
        (
            first > 1 && widths.iter().all(|&width| width == first),
            first,
            widths.iter().filter(|&&width| width > 1).count() * 2 > widths.len(),
        )
    };
    let mut rows = CsvRows::new(text, start, delimiters.iter().rev().max_by_key(score).copied().unwrap_or(b','));
    let empty = || Error::bad_job("the file is empty").remedy("give it a header line that names the columns");
    let names = rows.header()?.ok_or_else(empty)?;
    Ok((rows, names))
}

fn infer(mut rows: CsvRows<'_>, header: &[String], translator: &Translator<'_>) -> Result<Fields> {
    let names = column_names(header);
    let mut tallies = vec![Tally::new(); names.len()];
    while rows.advance()? {
        rows.require_width(names.len())?;
        for (index, (tally, field)) in tallies.iter_mut().zip(rows.splitter.fields()).enumerate() {
            tally.observe(field.unwrap_or_default(), rows.current, translator);
            if names[index].is_empty() && !tally.is_empty() {
                return Err(
                    rows.error(format_args!("column {} has a value, but the header gives it no name", index + 1))
                );
            }
        }
    }
    let field = |(index, tally): (usize, &Tally)| {
        let name = names[index];
        let Some((at, value)) = tally.obstacle() else { return Ok(Field::new(name, tally.data_type(), true)) };
        let cause = format!(
            "line {}: column {name:?} seems to hold numbers or dates, but {} cannot be read as one",
            line_number(rows.text, *at),
            excerpt(value.as_bytes())
        );
        Err(name_key(Error::bad_job(cause), value, false))
    };
    tallies
        .iter()
        .enumerate()
        .filter(|(index, tally)| !(header[*index].is_empty() && tally.is_empty()))
        .map(field)
        .collect()
}

struct CsvRows<'a> {
    text: &'a str,
    delimiter: u8,
    splitter: Splitter,
    /// Where the row in `splitter` starts, and where the next one does.
    current: usize,
    next: usize,
}

impl<'a> CsvRows<'a> {
    fn new(text: &'a str, start: usize, delimiter: u8) -> Self {
        Self { text, delimiter, splitter: Splitter::new(delimiter), current: start, next: start }
    }

    fn restart(&self) -> Self {
        let mut rows = Self::new(self.text, self.next, self.delimiter);
        rows.splitter.skips_spaces = self.splitter.skips_spaces;
        rows
    }

    /// Moves to the next row that has a value.
    fn advance(&mut self) -> Result<bool> {
        loop {
            let rest = skip_blank_lines(&self.text[self.next..]);
            if rest.is_empty() {
                return Ok(false);
            }
            self.current = self.text.len() - rest.len();
            let after = self.splitter.split(rest).map_err(|fault| self.error(fault).remedy("close the quote"))?;
            self.next = self.text.len() - after.len();
            if self.splitter.fields().flatten().any(|field| !field.trim().is_empty()) {
                return Ok(true);
            }
        }
    }

    /// Reads the next row as a header. A file that was typed with a space after each delimiter shows it there.
    fn header(&mut self) -> Result<Option<Vec<String>>> {
        self.splitter.skips_spaces = false;
        if !self.advance()? {
            return Ok(None);
        }
        if self.splitter.field(1).is_some_and(|name| name.starts_with(' ')) {
            (self.splitter.skips_spaces, self.next) = (true, self.current);
            self.advance()?;
        }
        Ok(Some(self.splitter.fields().map(|name| name.unwrap_or_default().trim().to_owned()).collect()))
    }

    /// Empty fields past the header's last do no harm.
    fn require_width(&self, width: usize) -> Result<()> {
        let found = self.splitter.len();
        if found >= width
            && self.splitter.fields().skip(width).all(|field| field.is_none_or(|field| field.trim().is_empty()))
        {
            return Ok(());
        }
        Err(self.error(format_args!("it has {found} fields, but the header has {width}")))
    }

    fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::bad_job(format!("line {}: {cause}", line_number(self.text, self.current))).remedy(
            "start the file with a header that names every column, with no title above or note below, and quote any \
             value that holds the delimiter",
        )
    }
}
