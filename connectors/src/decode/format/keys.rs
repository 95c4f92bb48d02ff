//! The job file's keys that say how a record's value or key is encoded.

use std::collections::BTreeMap;

use tranche_common::Result;
use tranche_common::job::{Encoding, EncodingScope, Field, Section};

use crate::decode::format_spec::{FormatSpec, OwnKey};

pub(crate) fn all(formats: &[FormatSpec]) -> Vec<&'static str> {
    ["format", "schema", "schema_file"].into_iter().chain(own_keys(formats).map(|key| key.name)).collect()
}

/// In the order in which messages list them.
fn own_keys(formats: &[FormatSpec]) -> impl Iterator<Item = &'static OwnKey> {
    formats.iter().rev().flat_map(|format| format.own_keys)
}

/// The first of `formats` is the default.
pub(crate) fn parse(formats: &[FormatSpec], section: &Section<'_>, scope: EncodingScope) -> Result<Encoding> {
    let allowed = formats.iter().filter(|format| scope.is_key || !format.is_only_for_keys);
    let format = section.choice("format", &Vec::from_iter(allowed.map(|format| (format.name, format))))?;
    let schema = section.optional("schema", Field::text)?;
    let schema_file = section.optional("schema_file", |file| file.local_path(&file.text()?))?;
    let mut options = BTreeMap::new();
    for key in own_keys(formats) {
        options.extend(section.optional(key.name, key.read)?.map(|value| (key.name, value)));
    }
    for other in formats.iter().filter(|other| other.name != format.name) {
        let remedy = format!("remove it, or set format = \"{}\"", other.name);
        for key in other.own_keys {
            section.refuse(&[key.name], &format!("is only for {}", key.only_for), &remedy)?;
        }
    }
    (format.check_schema_keys)(section, scope)?;
    Ok(Encoding { format: format.name, schema, schema_file, options })
}

/// Refuses a schema for a format whose payload is the one column `value`.
pub(super) fn refuse_schema(section: &Section<'_>, _scope: EncodingScope) -> Result<()> {
    section.refuse(
        &["schema", "schema_file"],
        "has no effect: text and bytes have one column, `value`",
        "set `format` to \"json\", \"csv\", \"avro\" or \"protobuf\"",
    )
}

/// Requires `schema` to list the columns of a format that has no schema files, unless a registry can.
pub(super) fn require_columns(section: &Section<'_>, registry_has_them: bool) -> Result<()> {
    section.refuse(&["schema_file"], "is only for Avro and Protobuf", "list the columns in `schema`")?;
    if !registry_has_them {
        section.require("schema", "the columns, like schema = \"id BIGINT, name TEXT\"")?;
    }
    Ok(())
}

/// Requires a schema file or a registry for a format whose records cannot be read without their writer's schema.
pub(super) fn require_file_or_registry(section: &Section<'_>, scope: EncodingScope) -> Result<()> {
    if !scope.has_registry {
        section.require("schema_file", "schema_file = \"PATH\", or a [registry] section")?;
    }
    Ok(())
}
