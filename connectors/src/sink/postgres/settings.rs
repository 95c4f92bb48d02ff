//! The keys of a PostgreSQL sink.

use tranche_common::Result;
use tranche_common::job::{Field, Mode, Order, Secret, Section, SinkScope};

pub(super) const KEYS: &[&str] = &["type", "url", "table", "key", "add_columns"];

#[derive(Debug, PartialEq, Eq)]
pub(super) struct PostgresSettings {
    pub url: Secret,
    pub table: String,
    /// The columns to upsert on. Empty if rows are only appended.
    pub key: Vec<String>,
    pub add_columns: bool,
}

impl PostgresSettings {
    pub fn parse(section: &Section<'_>, scope: &SinkScope<'_>) -> Result<Self> {
        if matches!(scope.mode, Mode::Update | Mode::Complete) {
            section.require(
                "key",
                "key = [\"COLUMN\"]: this mode replaces rows, so the table needs columns to upsert on",
            )?;
        }
        if scope.order == Order::None {
            let why = "lets the last row of a key win, but order = \"none\" leaves no last row";
            section.refuse(&["key"], why, "set `order` to \"partition\" or \"key\"")?;
        }
        Ok(Self {
            url: Secret::new(section.require("url", "url = \"postgres://USER:${PASSWORD}@HOST/DATABASE\"")?.text()?),
            table: section.require("table", "table = \"NAME\"")?.text()?,
            key: section.optional("key", |key| key.set(Field::text))?.unwrap_or_default(),
            add_columns: section.optional("add_columns", Field::boolean)?.unwrap_or(false),
        })
    }
}
