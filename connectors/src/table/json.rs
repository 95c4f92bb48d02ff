//! A JSON file: an array of objects, or one object after another.

use std::ops::Range;

use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use tranche_common::{Error, Result, warn_once};

use super::batches::{Batches, Loaded};
use super::checks::line_number;
use crate::decode::fault::DecodeFault;
use crate::decode::format::json::{JsonReader, scan};
use crate::infer::Guess;

pub(super) fn load(text: &str, origin: &str, declared: Option<Fields>) -> Result<Loaded> {
    if text.trim().is_empty() {
        return Err(Error::bad_job("the file is empty").remedy("write [] for a table with no rows"));
    }
    let objects = split(text)?;
    let bytes = |object: &Range<usize>| &text.as_bytes()[object.clone()];
    let mut found = Guess::Unknown;
    for object in &objects {
        if let (Err(fault), None) = (found.observe_object(bytes(object)), &declared) {
            return Err(refuse(text, object.start, &fault));
        }
    }
    let mut batches = match declared {
        Some(declared) => Batches::renaming(match_keys(origin, &declared, &found)?, declared),
        None => Batches::new(found.columns().ok_or_else(|| {
            Error::bad_job("it has no fields to take columns from").remedy("give the table a schema")
        })?),
    };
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

/// `declared` under the file's own keys, which may differ in case, as a CSV header may.
fn match_keys(origin: &str, declared: &Fields, found: &Guess) -> Result<Fields> {
    let Guess::Struct(members) = found else { return Ok(declared.clone()) };
    let has = |name: &String| members.iter().any(|(key, _)| key == name);
    let rename = |field: &FieldRef| {
        let mut spare = members.iter().map(|(key, _)| key).filter(|key| declared.find(key).is_none());
        match spare.find(|key| key.to_lowercase() == field.name().to_lowercase()) {
            Some(key) if !has(field.name()) => Field::clone(field).with_name(key).into(),
            _ => field.clone(),
        }
    };
    let read: Fields = declared.iter().map(rename).collect();
    check_keys(origin, "", &DataType::Struct(read.clone()), found).map(|()| read)
}

/// A column that no row has would be all nulls. That is refused where it is plainly a mistake, and is otherwise only
/// worth a warning, since many writers leave nulls out.
fn check_keys(origin: &str, path: &str, declared: &DataType, found: &Guess) -> Result<()> {
    let (fields, members) = match (declared, found) {
        (DataType::List(item), Guess::Array(found)) => return check_keys(origin, path, item.data_type(), found),
        (DataType::Struct(fields), Guess::Struct(members)) => (fields, members),
        _ => return Ok(()),
    };
    let letters = |name: &str| name.to_lowercase().replace(['_', '-', ' '], "");
    let spare: Vec<_> = members.iter().map(|(key, _)| key).filter(|key| fields.find(key).is_none()).collect();
    for field in fields {
        let name = format!("{path}{}", field.name());
        let near_miss = spare.iter().find(|key| letters(key) == letters(field.name()));
        if let Some((_, member)) = members.iter().find(|(key, _)| key == field.name()) {
            if let Some(other) = near_miss {
                warn_once(format!("{origin}: the key {name:?} is read, and the key {other:?} is not"));
            }
            check_keys(origin, &format!("{name}."), field.data_type(), member)?;
        } else if near_miss.is_some() || (path.is_empty() && spare.len() == members.len()) {
            return Err(Error::bad_job(format!(
                "no row has the key {name:?} of the schema; the unused keys are {:.300}",
                format!("{spare:?}")
            ))
            .remedy("make the file's keys and the table's schema agree"));
        } else {
            warn_once(format!("{origin}: no row has the key {name:?}, so that column is all nulls"));
        }
    }
    Ok(())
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

fn refuse(text: &str, at: usize, fault: &DecodeFault) -> Error {
    Error::bad_job(format!("the row at line {}: {fault}", line_number(text, at)))
        .remedy("save the table as a JSON array of objects, or with one object on each line")
}
