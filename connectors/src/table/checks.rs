//! What the readers of all kinds of table check, and how they point at a mistake.

use arrow::datatypes::{Field, Fields};
use tranche_common::{Error, Result, warn_once};

use crate::schema::type_to_sql;

/// A DECIMAL rounds, as it does in a source. But its scale may have been pinned from an earlier version of the table.
pub(super) fn warn_of_rounding(origin: &str, field: &Field) {
    warn_once(format!(
        "{origin}: column {:?} is read as {}, which rounds some of its values; give it more digits in the table's schema",
        field.name(),
        type_to_sql(field.data_type())
    ));
}

/// The place in `names` of each field: the same name, or failing that the same but for case.
pub(super) fn places(fields: &Fields, names: &[&str]) -> Result<Vec<usize>> {
    let place = |name: &String| {
        let exact = names.iter().position(|other| other == name);
        exact.or_else(|| names.iter().position(|other| other.to_lowercase() == name.to_lowercase())).ok_or_else(|| {
            Error::bad_job(format!("it has no column {name:?}, only {:.300}", format!("{names:?}")))
                .remedy("make the table's columns and its schema agree")
        })
    };
    fields.iter().map(|field| place(field.name())).collect()
}

pub(super) fn require_distinct(names: &[&str]) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    match names.iter().find(|name| !name.is_empty() && !seen.insert(**name)) {
        Some(name) => Err(Error::bad_job(format!("it has two columns named {name:?}")).remedy("rename one of them")),
        None => Ok(()),
    }
}

/// The line of the byte at `at`, counting from 1.
pub(super) fn line_number(text: &str, at: usize) -> usize {
    1 + memchr::memchr_iter(b'\n', &text.as_bytes()[..at]).count()
}
