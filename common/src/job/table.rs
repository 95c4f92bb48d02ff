//! `[table.NAME]`.

use std::time::Duration;

use super::secret::Secret;
use crate::store::Location;
use crate::text::Encoding;

/// A table to join against.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JoinedTable {
    pub origin: TableOrigin,
    /// SQL columns. Without them, the types are inferred.
    pub schema: Option<String>,
    pub refresh: Option<Duration>,
    pub notation: Notation,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TableOrigin {
    File(Location),
    Postgres { url: Secret, query: String },
}

/// How a file writes its values, as far as the job says. All but `encoding` is for CSV alone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Notation {
    pub encoding: Option<&'static Encoding>,
    /// The texts that stand for a missing value, in any column.
    pub null: Option<Vec<String>>,
    /// `.` or `,`.
    pub decimal: Option<char>,
    /// A `strftime` pattern that holds a year, a month and a day.
    pub date_format: Option<String>,
}

impl Notation {
    /// The keys that are set, each with its value. Checkpoints hold a digest of these, so their form must not change.
    pub fn keys(&self) -> impl Iterator<Item = (&'static str, String)> {
        let keys = [
            ("encoding", self.encoding.map(|encoding| encoding.name().to_owned())),
            ("null", self.null.as_ref().map(|texts| texts.join("\n"))),
            ("decimal", self.decimal.map(String::from)),
            ("date_format", self.date_format.clone()),
        ];
        keys.into_iter().filter_map(|(key, value)| Some((key, value?)))
    }
}
