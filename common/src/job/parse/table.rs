//! `[table.NAME]`.

use std::collections::BTreeMap;
use std::fmt::Write;

use chrono::{DateTime, NaiveDate};

use super::keys;
use crate::Result;
use crate::job::reader::{Field, Section};
use crate::job::secret::Secret;
use crate::job::source::Source;
use crate::job::table::{JoinedTable, Notation, TableOrigin};
use crate::text::Encoding;

pub(super) fn tables(field: &Field<'_>, sources: &BTreeMap<String, Source>) -> Result<BTreeMap<String, JoinedTable>> {
    let named = |field: Field<'_>| {
        if sources.contains_key(field.key) {
            return Err(field
                .key_error(format!("`{}` names both a source and a table", field.key))
                .remedy("rename one"));
        }
        Ok((field.key.to_owned(), table(&field.section()?.allow(keys::TABLE)?)?))
    };
    field.section()?.fields().map(named).collect()
}

fn table(section: &Section<'_>) -> Result<JoinedTable> {
    let origin = match (section.get("path"), section.get("url"), section.get("query")) {
        (Some(path), None, None) => TableOrigin::File(path.location()?),
        (None, Some(url), Some(query)) => {
            section.refuse(&["encoding", "null", "decimal", "date_format"], "is only for a CSV file", "remove it")?;
            TableOrigin::Postgres { url: Secret::new(url.text()?), query: query.text()? }
        }
        _ => {
            return Err(section
                .error("a table needs either `path`, or `url` and `query`")
                .remedy("write one of those, like path = \"shops.csv\""));
        }
    };
    Ok(JoinedTable {
        origin,
        schema: section.optional("schema", Field::text)?,
        refresh: section.optional("refresh", Field::positive_duration)?,
        notation: Notation {
            encoding: section.optional("encoding", encoding)?,
            null: section.optional("null", |texts| texts.list(Field::scalar))?,
            decimal: section.optional("decimal", decimal)?,
            date_format: section.optional("date_format", date_format)?,
        },
    })
}

fn encoding(field: &Field<'_>) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(field.text()?.as_bytes()).ok_or_else(|| {
        field
            .error("is not an encoding that Tranche knows")
            .remedy("use a label of the WHATWG Encoding Standard, like \"windows-1252\", \"latin2\" or \"shift_jis\"")
    })
}

fn decimal(field: &Field<'_>) -> Result<char> {
    match field.text()?.as_str() {
        "." => Ok('.'),
        "," => Ok(','),
        _ => Err(field.error("must be \".\" or \",\"").remedy("give the mark that stands before a number's fraction")),
    }
}

/// A pattern is sound if a date that is written with it reads back the same.
fn date_format(field: &Field<'_>) -> Result<String> {
    let (pattern, sample, mut written) = (field.text()?, DateTime::from_timestamp_nanos(1 << 60), String::new());
    if write!(written, "{}", sample.format(&pattern)).is_ok()
        && NaiveDate::parse_from_str(&written, &pattern) == Ok(sample.date_naive())
    {
        return Ok(pattern);
    }
    Err(field
        .error("must be a strftime pattern with a year, a month and a day")
        .remedy("write it like \"%d/%m/%Y\", \"%m/%d/%y %I:%M %p\" or \"%d %b %Y\""))
}
