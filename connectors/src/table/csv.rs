//! A CSV file with a header line, as spreadsheets save it.

use arrow::datatypes::{Field, Fields};
use tranche_common::{Error, Result};

use super::tally::Tally;
use super::{Batches, Loaded, line_number, places, require_distinct};
use crate::decode::csv::{Splitter, skip_blank_lines};
use crate::decode::fault::excerpt;
use crate::infer::Guess;

const DELIMITERS: [u8; 4] = *b",;\t|";
/// How far down a header is looked for, below a title and notes.
const MAX_TITLE_ROWS: usize = 20;

pub(super) fn load(text: &str, declared: Option<Fields>) -> Result<Loaded> {
    let (mut rows, names) = find_header(text, declared.as_ref())?;
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    require_distinct(&names)?;
    let fields = match declared {
        Some(declared) => declared,
        None => infer(rows.restart(), &names)?,
    };
    let places = places(&fields, &names)?;
    let mut batches = Batches::new(fields);
    while rows.advance()? {
        rows.require_width(names.len())?;
        rows.splitter.push_row(&places, &mut batches.rows).map_err(|fault| {
            rows.error(fault).remedy("correct the value, or give the column another type in the table's schema")
        })?;
        batches.row_added()?;
    }
    batches.finish()
}

/// With a schema, the header is the first row that names its columns. Without one, it is the first row.
fn find_header<'a>(text: &'a str, declared: Option<&Fields>) -> Result<(Rows<'a>, Vec<String>)> {
    let (start, delimiters) = match text.as_bytes() {
        // Excel's way to name the delimiter.
        [b's', b'e', b'p', b'=', delimiter @ ..0x80, b'\n', ..] => (6, vec![*delimiter]),
        _ => (0, DELIMITERS.to_vec()),
    };
    if let Some(declared) = declared {
        for &delimiter in &delimiters {
            let mut rows = Rows::new(text, start, delimiter);
            for _ in 0..MAX_TITLE_ROWS {
                let Ok(Some(names)) = rows.header() else { break };
                if places(declared, &Vec::from_iter(names.iter().map(String::as_str))).is_ok() {
                    return Ok((rows, names));
                }
            }
        }
    }
    // The delimiter is the one that splits the first rows evenly, and then the one that gives the most columns.
    let score = |delimiter: &&u8| {
        let mut rows = Rows::new(text, start, **delimiter);
        let widths = std::iter::from_fn(|| rows.advance().ok()?.then(|| rows.splitter.len()));
        let widths: Vec<_> = widths.take(MAX_TITLE_ROWS).collect();
        let first = widths.first().copied().unwrap_or(0);
        (
            first > 1 && widths.iter().all(|&width| width == first),
            first,
            widths.iter().filter(|&&width| width > 1).count() * 2 > widths.len(),
        )
    };
    let mut rows = Rows::new(text, start, delimiters.iter().rev().max_by_key(score).copied().unwrap_or(b','));
    let empty = || Error::bad_job("the file is empty").remedy("give it a header line that names the columns");
    let names = rows.header()?.ok_or_else(empty)?;
    Ok((rows, names))
}

fn infer(mut rows: Rows<'_>, names: &[&str]) -> Result<Fields> {
    let mut tallies = vec![Tally::new(); names.len()];
    while rows.advance()? {
        rows.require_width(names.len())?;
        for (index, (tally, field)) in tallies.iter_mut().zip(rows.splitter.fields()).enumerate() {
            tally.observe(field.unwrap_or_default(), rows.current);
            if names[index].is_empty() && tally.guess != Guess::Unknown {
                return Err(
                    rows.error(format_args!("column {} has a value, but the header gives it no name", index + 1))
                );
            }
        }
    }
    let field = |(name, tally): (&&str, Tally)| match tally.obstacle() {
        None => Ok(Field::new(*name, tally.guess.data_type(), true)),
        Some((at, value)) => Err(Error::bad_job(format!(
            "line {}: column {name:?} seems to hold numbers or dates, but {} cannot be read as one",
            line_number(rows.text, *at),
            excerpt(value.as_bytes())
        ))
        .remedy(
            "write numbers like -1234.5 and dates like 2024-03-01, leave a missing value empty, and delete any row of \
             units or totals; or list the table's columns in its schema, with this one as TEXT",
        )),
    };
    names.iter().zip(tallies).filter(|(name, _)| !name.is_empty()).map(field).collect()
}

struct Rows<'a> {
    text: &'a str,
    delimiter: u8,
    splitter: Splitter,
    /// Where the row in `splitter` starts, and where the next one does.
    current: usize,
    next: usize,
}

impl<'a> Rows<'a> {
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
