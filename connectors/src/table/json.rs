//! A JSON file: an array of objects, or one object after another.

use std::ops::Range;

use arrow::datatypes::Fields;
use tranche_common::{Error, Result};

use super::{Batches, Loaded, line_number};
use crate::decode::fault::Fault;
use crate::decode::json::{JsonReader, scan};
use crate::infer::Guess;

pub(super) fn load(text: &str, declared: Option<Fields>) -> Result<Loaded> {
    let objects = split(text)?;
    let bytes = |object: &Range<usize>| &text.as_bytes()[object.clone()];
    let fields = match declared {
        Some(declared) => declared,
        None => {
            let mut rows = Guess::Unknown;
            for object in &objects {
                rows.observe_object(bytes(object)).map_err(|fault| refuse(text, object.start, &fault))?;
            }
            let no_columns =
                || Error::bad_job("it has no fields to take columns from").remedy("give the table a schema");
            rows.columns().ok_or_else(no_columns)?
        }
    };
    let mut batches = Batches::new(fields);
    let mut reader = JsonReader::new(&batches.rows);
    for object in &objects {
        reader.read(bytes(object), &mut batches.rows).map_err(|fault| {
            refuse(text, object.start, &fault)
                .remedy("correct the row, or give the column another type in the table's schema")
        })?;
        batches.row_added()?;
    }
    batches.finish()
}

fn split(text: &str) -> Result<Vec<Range<usize>>> {
    let input = text.as_bytes();
    let (mut objects, mut at, mut last_start) = (Vec::new(), scan::blanks(input, 0), 0);
    while at < input.len() {
        let mut row = |start: usize| {
            last_start = start;
            scan::skip(input, start, 0).inspect(|&end| objects.push(start..end))
        };
        let end = if input[at] == b'[' { scan::items(input, at, row) } else { row(at) };
        at = scan::blanks(input, end.map_err(|fault| refuse(text, last_start, &fault))?);
    }
    Ok(objects)
}

fn refuse(text: &str, at: usize, fault: &Fault) -> Error {
    Error::bad_job(format!("the row at line {}: {fault}", line_number(text, at)))
        .remedy("save the table as a JSON array of objects, or with one object on each line")
}
