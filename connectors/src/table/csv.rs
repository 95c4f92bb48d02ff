//! A CSV file with a header line, as spreadsheets save it.

use arrow::datatypes::{Field, Fields};
use tranche_common::{Error, Result};

use super::{Batches, Loaded, line_number, places, require_distinct};
use crate::decode::csv::{Splitter, skip_blank_lines};
use crate::infer::Guess;

const DELIMITERS: [u8; 4] = *b",;\t|";
/// How far down a header is looked for, below a title and notes.
const MAX_TITLE_ROWS: usize = 20;

pub(super) fn load(text: &str, declared: Option<Fields>) -> Result<Loaded> {
    let (mut rows, names) = find_header(text, declared.as_ref())?;
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    require_distinct(&names)?;
    // A file that was typed with a space after each comma shows it in its header.
    let is_spaced = rows.splitter.fields().skip(1).flatten().all(|name| name.starts_with(' '));
    rows.splitter.skips_spaces = is_spaced && names.len() > 1;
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
                let Ok(true) = rows.advance() else { break };
                let names = rows.names();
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
    if !rows.advance()? {
        return Err(Error::bad_job("the file is empty").remedy("give it a header line that names the columns"));
    }
    let names = rows.names();
    Ok((rows, names))
}

fn infer(mut rows: Rows<'_>, names: &[&str]) -> Result<Fields> {
    let mut guesses = vec![Guess::Unknown; names.len()];
    while rows.advance()? {
        rows.require_width(names.len())?;
        for (index, (guess, field)) in guesses.iter_mut().zip(rows.splitter.fields()).enumerate() {
            guess.observe_field(field.unwrap_or_default());
            if names[index].is_empty() && *guess != Guess::Unknown {
                return Err(
                    rows.error(format_args!("column {} has a value, but the header gives it no name", index + 1))
                );
            }
        }
    }
    let named = names.iter().zip(guesses).filter(|(name, _)| !name.is_empty());
    Ok(named.map(|(name, guess)| Field::new(*name, guess.data_type(), true)).collect())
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

    fn names(&self) -> Vec<String> {
        self.splitter.fields().map(|name| name.unwrap_or_default().trim().to_owned()).collect()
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
