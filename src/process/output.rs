//! Results, which go to standard output.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use arrow::array::RecordBatch;
use arrow::util::display::FormatOptions;
use arrow::util::pretty::pretty_format_batches_with_options;
use tranche_common::{Error, Result};

/// Prints a line. A reader that has gone, as `head` does, is no error.
pub fn print(text: impl Display) -> Result<()> {
    match writeln!(std::io::stdout().lock(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::fatal(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(serde_json::to_string(value).map_err(Error::bug)?)
}

/// Columns aligned on the left, two spaces apart.
pub fn table<const COLUMNS: usize>(
    heads: [&str; COLUMNS],
    rows: impl IntoIterator<Item = [String; COLUMNS]>,
) -> String {
    let rows = rows.into_iter().map(|row| row.map(|cell| printable(&cell)));
    let lines: Vec<[String; COLUMNS]> = std::iter::once(heads.map(str::to_owned)).chain(rows).collect();
    let widths: [usize; COLUMNS] =
        std::array::from_fn(|column| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0));
    let aligned = lines.iter().map(|line| {
        let cells: Vec<String> = line.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned()
    });
    aligned.collect::<Vec<_>>().join("\n")
}

/// Rows of a query, in a grid.
pub fn print_rows(rows: &[RecordBatch]) -> Result<()> {
    let table = pretty_format_batches_with_options(rows, &FormatOptions::new().with_null("NULL"));
    print(printable_lines(&table.map_err(Error::bug)?.to_string()))
}

/// Text from records or peers, with the characters that would steer a terminal escaped.
pub fn printable(text: &str) -> String {
    let escaped = |letter: char| if letter.is_control() { letter.escape_default().to_string() } else { letter.into() };
    text.chars().map(escaped).collect()
}

/// Like [`printable`], but line ends and tabs stay, so that a table or an excerpt keeps its shape.
pub fn printable_lines(text: &str) -> String {
    let line = |line: &str| line.split('\t').map(printable).collect::<Vec<_>>().join("\t");
    text.lines().map(line).collect::<Vec<_>>().join("\n")
}
