//! A snapshot's list of manifests. Other writers' entries are copied whole: one that is changed could hide rows.

use apache_avro::types::Value;
use bytes::Bytes;
use serde_json::json;
use tranche_common::Result;

use super::avro::{self, Json, maybe, optional, record, record_type, required};
use super::metadata::{FORMAT_VERSION, unsupported};

pub(super) struct ManifestFile {
    pub path: String,
    pub length: i64,
    pub spec_id: i64,
    /// 0 for data, and 1 for deletes.
    pub content: i64,
    pub sequence_number: i64,
    pub min_sequence_number: i64,
    pub snapshot_id: i64,
    /// The files and rows that are added, existing and deleted.
    pub counts: [(i64, i64); 3],
    pub partitions: Option<Vec<Summary>>,
    pub key_metadata: Option<Vec<u8>>,
}

/// Of the values of one partition field.
pub(super) struct Summary {
    pub has_null: bool,
    pub has_nan: Option<bool>,
    pub lower: Option<Vec<u8>>,
    pub upper: Option<Vec<u8>>,
}

pub(super) fn read(content: &[u8]) -> Result<Vec<ManifestFile>> {
    let (ids, records) = avro::read(content)?;
    let manifests = records.iter().map(|record| ManifestFile::of(&ids, record));
    manifests.collect::<Option<_>>().ok_or_else(|| {
        unsupported("a list of manifests that lacks fields of format 2")
            .remedy("rewrite its manifests with another engine")
    })
}

pub(super) fn write(
    manifests: &[ManifestFile],
    (id, sequence_number): (i64, i64),
    parent: Option<i64>,
) -> Result<Bytes> {
    let metadata = [
        ("snapshot-id", id.to_string()),
        ("parent-snapshot-id", json!(parent).to_string()),
        ("sequence-number", sequence_number.to_string()),
        ("format-version", FORMAT_VERSION.to_string()),
    ];
    avro::write(&list_type(), &metadata, &Vec::from_iter(manifests.iter().map(ManifestFile::to_avro)))
}

impl ManifestFile {
    /// Writers differ in the names of these fields, so they go by their `ids`. Format 1 has no sequence numbers.
    fn of(ids: &[Option<i64>], record: &Value) -> Option<Self> {
        let Value::Record(fields) = record else { return None };
        let name = |id| ids.iter().position(|&own| own == Some(id)).map_or("", |place| &fields[place].0);
        let number = |id| avro::number(record, name(id));
        let counts = |files, rows| number(files).zip(number(rows));
        let partitions = match avro::field(record, name(507)) {
            Some(Value::Array(summaries)) => Some(summaries.iter().map(Summary::of).collect::<Option<_>>()?),
            _ => None,
        };
        Some(Self {
            path: avro::text(record, name(500))?.to_owned(),
            length: number(501)?,
            spec_id: number(502)?,
            content: number(517).unwrap_or(0),
            sequence_number: number(515).unwrap_or(0),
            min_sequence_number: number(516).unwrap_or(0),
            snapshot_id: number(503)?,
            counts: [counts(504, 512)?, counts(505, 513)?, counts(506, 514)?],
            partitions,
            key_metadata: bytes(record, name(519)),
        })
    }

    fn to_avro(&self) -> Value {
        let [added, existing, deleted] = self.counts;
        let partitions = self.partitions.as_ref().map(|all| Value::Array(all.iter().map(Summary::to_avro).collect()));
        record([
            ("manifest_path", self.path.as_str().into()),
            ("manifest_length", Value::Long(self.length)),
            ("partition_spec_id", Value::Int(self.spec_id as i32)),
            ("content", Value::Int(self.content as i32)),
            ("sequence_number", Value::Long(self.sequence_number)),
            ("min_sequence_number", Value::Long(self.min_sequence_number)),
            ("added_snapshot_id", Value::Long(self.snapshot_id)),
            ("added_files_count", Value::Int(added.0 as i32)),
            ("existing_files_count", Value::Int(existing.0 as i32)),
            ("deleted_files_count", Value::Int(deleted.0 as i32)),
            ("added_rows_count", Value::Long(added.1)),
            ("existing_rows_count", Value::Long(existing.1)),
            ("deleted_rows_count", Value::Long(deleted.1)),
            ("partitions", maybe(partitions)),
            ("key_metadata", maybe(self.key_metadata.clone().map(Value::Bytes))),
        ])
    }
}

impl Summary {
    fn of(record: &Value) -> Option<Self> {
        let flag = |name| if let Value::Boolean(flag) = avro::field(record, name)? { Some(*flag) } else { None };
        let (lower, upper) = (bytes(record, "lower_bound"), bytes(record, "upper_bound"));
        Some(Self { has_null: flag("contains_null")?, has_nan: flag("contains_nan"), lower, upper })
    }

    fn to_avro(&self) -> Value {
        record([
            ("contains_null", Value::Boolean(self.has_null)),
            ("contains_nan", maybe(self.has_nan.map(Value::Boolean))),
            ("lower_bound", maybe(self.lower.clone().map(Value::Bytes))),
            ("upper_bound", maybe(self.upper.clone().map(Value::Bytes))),
        ])
    }
}

fn bytes(record: &Value, name: &str) -> Option<Vec<u8>> {
    if let Value::Bytes(bytes) = avro::field(record, name)? { Some(bytes.clone()) } else { None }
}

fn list_type() -> Json {
    let summary = [
        required(509, "contains_null", "boolean"),
        optional(518, "contains_nan", "boolean"),
        optional(510, "lower_bound", "bytes"),
        optional(511, "upper_bound", "bytes"),
    ];
    let fields = [
        required(500, "manifest_path", "string"),
        required(501, "manifest_length", "long"),
        required(502, "partition_spec_id", "int"),
        required(517, "content", "int"),
        required(515, "sequence_number", "long"),
        required(516, "min_sequence_number", "long"),
        required(503, "added_snapshot_id", "long"),
        required(504, "added_files_count", "int"),
        required(505, "existing_files_count", "int"),
        required(506, "deleted_files_count", "int"),
        required(512, "added_rows_count", "long"),
        required(513, "existing_rows_count", "long"),
        required(514, "deleted_rows_count", "long"),
        optional(507, "partitions", json!({"type": "array", "items": record_type("r508", summary), "element-id": 508})),
        optional(519, "key_metadata", "bytes"),
    ];
    record_type("manifest_file", fields)
}
