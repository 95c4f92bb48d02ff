//! The columns of a source's keys or values, and the settings that every reader of them shares.

use std::collections::BTreeMap;

use arrow::datatypes::{DataType, Field, Fields};
use tranche_common::job::{Encoding, Envelope, EpochUnit};

use super::format_spec::FormatSpec;
use super::part::Part;
use super::subjects::{PayloadType, Subjects};
use super::writer_schemas::WriterRegistry;

pub(super) struct PayloadFormat {
    pub(super) spec: FormatSpec,
    pub(super) part: Part,
    pub(super) fields: Fields,
    /// The job file lists the columns.
    pub(super) is_declared: bool,
    /// The payload is one bare value, and `fields` is the column `value` that holds it.
    pub(super) is_bare: bool,
    /// The columns that a new job would have, if this job's were made by earlier rules and differ.
    pub(super) newer_fields: Option<Fields>,
    /// Kafka Connect may have put each payload beside its schema.
    pub(super) is_from_connect: bool,
    pub(super) epoch_unit: EpochUnit,
    /// By a column's path within the payload, as `base64_scales` is.
    pub(super) column_units: BTreeMap<String, EpochUnit>,
    pub(super) base64_scales: BTreeMap<String, i32>,
    /// Where the ids in records are looked up, if records carry any.
    pub(super) writers: Option<WriterRegistry>,
}

impl PayloadFormat {
    pub(super) fn new(spec: FormatSpec, whole: PayloadType, encoding: &Encoding, subjects: &Subjects<'_>) -> Self {
        let PayloadType { data_type: whole, newer } = whole;
        let is_bare = !matches!(whole, DataType::Struct(_));
        let fields = |whole| match whole {
            DataType::Struct(fields) => fields,
            bare => vec![Field::new("value", bare, !spec.is_never_null)].into(),
        };
        let (source, part) = (subjects.source, subjects.part);
        Self {
            part,
            fields: fields(whole),
            is_declared: encoding.schema.is_some(),
            is_bare,
            newer_fields: newer.map(fields),
            is_from_connect: source.changes.as_ref().is_some_and(|changes| changes.envelope != Envelope::Diff),
            epoch_unit: source.epoch_unit,
            column_units: within(part, source.key.is_some(), &source.column_units),
            base64_scales: within(part, source.key.is_some(), &source.base64_scales),
            writers: subjects.writer_registry(spec.schema_type),
            spec,
        }
    }

    /// The type of the payload as one column, which is how a key appears.
    pub(super) fn whole_type(&self) -> DataType {
        if self.is_bare { self.fields[0].data_type().clone() } else { DataType::Struct(self.fields.clone()) }
    }
}

/// Those of a source's settings by column that are for `part`, by their paths within it.
fn within<T: Copy>(part: Part, has_key: bool, settings: &BTreeMap<String, T>) -> BTreeMap<String, T> {
    let own = settings.iter().filter_map(|(path, &setting)| {
        let in_key = path.strip_prefix(Part::Key.prefix()).filter(|_| has_key);
        (in_key.is_some() == (part == Part::Key)).then(|| (in_key.unwrap_or(path).to_owned(), setting))
    });
    own.collect()
}
