//! Manifests: lists of data files of one partition spec.

use apache_avro::Decimal;
use apache_avro::types::Value;
use bytes::Bytes;
use serde_json::json;
use tranche_common::{Error, JobId, Result, StagedFile};
use xxhash_rust::xxh3::xxh3_64;

use super::avro::{self, Json, maybe, optional, record, record_type, required};
use super::manifest_list::{ManifestFile, Summary};
use super::metadata::{FORMAT_VERSION, TableMetadata, damaged};
use super::partitioning::PartitionSpec;
use super::schema::decimal_digits;
use super::stats::{ColumnStats, FileStats, from_big_endian};
use super::transform::shortest_bytes;
use crate::schema::is_plain_name;

/// An entry's status.
const EXISTING: i32 = 0;
const ADDED: i32 = 1;
pub(super) const DELETED: i64 = 2;

/// How the manifests of one spec are written.
pub(super) struct ManifestFormat<'a> {
    spec: &'a PartitionSpec,
    table_schema: &'a Json,
    /// For each field of the spec, its name in Avro and its type.
    partition: Vec<(String, &'a str)>,
    avro_schema: Json,
}

/// A partition's value.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Datum {
    Boolean(bool),
    Int(i32),
    Long(i64),
    Decimal(i128),
    Text(String),
}

impl<'a> ManifestFormat<'a> {
    pub fn new(table: &'a TableMetadata, spec_id: i64) -> Result<Self> {
        let (spec, table_schema) = (table.spec(spec_id)?, table.schema()?);
        let mut partition = Vec::new();
        for field in &spec.fields {
            let is_plain = is_plain_name(&field.name) && field.name.is_ascii();
            let name = if is_plain { field.name.clone() } else { format!("_{}", field.field_id) };
            partition.push((name, field.result_type([table_schema].into_iter().chain(table.schemas.iter().rev()))?));
        }
        let fields = spec.fields.iter().zip(&partition);
        let avro_schema =
            entry_type(fields.map(|(of, (name, kind))| optional(of.field_id, name, avro_type(kind, of.field_id))));
        Ok(Self { spec, table_schema, partition, avro_schema })
    }

    /// What the names of a job's manifests of this format begin with: the first part of a UUID, as catalogs expect.
    pub fn name_prefix(&self, job_id: JobId) -> String {
        format!("{:08x}", xxh3_64(format!("{job_id} {} {}", self.spec.spec_id, self.avro_schema).as_bytes()) as u32)
    }

    /// `folder` is the URL of the table's data. The snapshot and the sequence number are those of the list's entry.
    pub fn added(&self, folder: &str, file: &StagedFile) -> Result<Value> {
        let stats: FileStats = serde_json::from_value(file.details["stats"].clone()).map_err(Error::bug)?;
        let by_column = |value: &dyn Fn(&ColumnStats) -> Option<Value>| {
            let pair = |column: &ColumnStats| Some(record([("key", Value::Int(column.id)), ("value", value(column)?)]));
            maybe(Some(Value::Array(stats.columns.iter().filter_map(pair).collect())))
        };
        let mut partition = Vec::new();
        for (field, (name, kind)) in self.spec.fields.iter().zip(&self.partition) {
            let text = file.details["partitionValues"][field.field_id.to_string()].as_str();
            let parse = |text| parse(text, kind).ok_or_else(|| Error::bug(format!("{text} is no {kind}")));
            partition.push((name.as_str(), maybe(text.map(parse).transpose()?)));
        }
        let data_file = record([
            ("content", Value::Int(0)),
            ("file_path", format!("{folder}/{}", file.final_path).into()),
            ("file_format", "PARQUET".into()),
            ("partition", record(partition)),
            ("record_count", Value::Long(file.rows as i64)),
            ("file_size_in_bytes", Value::Long(file.bytes as i64)),
            ("column_sizes", by_column(&|column| Some(Value::Long(column.bytes)))),
            ("value_counts", by_column(&|_| Some(Value::Long(file.rows as i64)))),
            ("null_value_counts", by_column(&|column| column.nulls.map(Value::Long))),
            ("nan_value_counts", by_column(&|column| column.nans.map(Value::Long))),
            ("lower_bounds", by_column(&|column| Some(Value::Bytes(column.bounds.as_ref()?[0].clone())))),
            ("upper_bounds", by_column(&|column| Some(Value::Bytes(column.bounds.as_ref()?[1].clone())))),
            ("split_offsets", maybe(Some(Value::Array(stats.splits.iter().copied().map(Value::Long).collect())))),
        ]);
        Ok(entry(ADDED, [None; 3], data_file))
    }

    /// The entries of `manifest`, which has this format, as a later manifest must have them.
    pub fn carried_over(manifest: &ManifestFile, content: &[u8]) -> Result<Vec<Value>> {
        let carry = |old: Value| {
            let own_or = |name, inherited| avro::number(&old, name).or(Some(inherited));
            let numbers = [
                own_or("snapshot_id", manifest.snapshot_id),
                own_or("sequence_number", manifest.sequence_number),
                own_or("file_sequence_number", manifest.sequence_number),
            ];
            Ok(entry(
                EXISTING,
                numbers,
                avro::field(&old, "data_file").ok_or_else(|| damaged("an entry has no file"))?.clone(),
            ))
        };
        avro::read(content)?.1.into_iter().map(carry).collect()
    }

    /// The manifest's content, and its entry in the list of the snapshot `(id, sequence number)`.
    pub fn write(
        &self,
        path: String,
        entries: &[Value],
        (snapshot_id, sequence_number): (i64, i64),
    ) -> Result<(Bytes, ManifestFile)> {
        let metadata = [
            ("schema", self.table_schema.to_string()),
            ("schema-id", self.table_schema["schema-id"].to_string()),
            ("partition-spec", json!(self.spec.fields).to_string()),
            ("partition-spec-id", self.spec.spec_id.to_string()),
            ("format-version", FORMAT_VERSION.to_string()),
            ("content", "data".to_owned()),
        ];
        let content = avro::write(&self.avro_schema, &metadata, entries)?;
        let files = |status: Option<i32>| {
            let of_status =
                move |entry: &&Value| status.is_none_or(|status| avro::number(entry, "status") == Some(status.into()));
            entries.iter().filter(of_status).filter_map(|entry| avro::field(entry, "data_file"))
        };
        let counts = |status| {
            (
                files(Some(status)).count() as i64,
                files(Some(status)).filter_map(|of| avro::number(of, "record_count")).sum(),
            )
        };
        let summary = |(name, _): &(String, &str)| {
            let values =
                Vec::from_iter(files(None).map(|file| Datum::of(avro::field(avro::field(file, "partition")?, name)?)));
            let (least, greatest) = (values.iter().flatten().min(), values.iter().flatten().max());
            let (lower, upper) = (least.map(Datum::to_bytes), greatest.map(Datum::to_bytes));
            Summary { has_null: values.contains(&None), has_nan: Some(false), lower, upper }
        };
        let own_numbers = entries.iter().filter_map(|entry| avro::number(entry, "sequence_number"));
        let manifest = ManifestFile {
            path,
            length: content.len() as i64,
            spec_id: self.spec.spec_id,
            content: 0,
            sequence_number,
            min_sequence_number: own_numbers.fold(sequence_number, i64::min),
            snapshot_id,
            counts: [counts(ADDED), counts(EXISTING), (0, 0)],
            partitions: Some(self.partition.iter().map(summary).collect()),
            key_metadata: None,
        };
        Ok((content, manifest))
    }
}

impl Datum {
    fn of(value: &Value) -> Option<Self> {
        Some(match value {
            Value::Boolean(flag) => Self::Boolean(*flag),
            Value::Int(number) | Value::Date(number) => Self::Int(*number),
            Value::Long(number) | Value::TimeMicros(number) | Value::TimestampMicros(number) => Self::Long(*number),
            Value::Decimal(digits) => Self::Decimal(from_big_endian(&Vec::try_from(digits).ok()?)),
            Value::String(text) => Self::Text(text.clone()),
            _ => return None,
        })
    }

    fn to_bytes(&self) -> Vec<u8> {
        match self {
            Self::Boolean(flag) => vec![(*flag).into()],
            Self::Int(number) => number.to_le_bytes().into(),
            Self::Long(number) => number.to_le_bytes().into(),
            Self::Decimal(digits) => shortest_bytes(*digits),
            Self::Text(text) => text.clone().into(),
        }
    }
}

/// From what [`Transform::apply`](super::transform::Transform::apply) gave, as text.
fn parse(text: &str, kind: &str) -> Option<Value> {
    Some(match kind {
        "string" => text.into(),
        "boolean" => Value::Boolean(text.parse().ok()?),
        "int" => Value::Int(text.parse().ok()?),
        "date" => Value::Date(text.parse().ok()?),
        "long" => Value::Long(text.parse().ok()?),
        "time" => Value::TimeMicros(text.parse().ok()?),
        "timestamp" | "timestamptz" => Value::TimestampMicros(text.parse().ok()?),
        _ => Value::Decimal(Decimal::new(shortest_bytes(text.parse().ok()?)).ok()?),
    })
}

fn avro_type(kind: &str, field_id: i64) -> Json {
    match (kind, decimal_digits(kind)) {
        (_, Some((precision, scale))) => {
            let (name, size) =
                (format!("decimal_{field_id}"), shortest_bytes(10_i128.pow(precision.min(38).into()) - 1).len());
            json!({"type": "fixed", "name": name, "size": size, "logicalType": "decimal", "precision": precision, "scale": scale})
        }
        ("date", _) => json!({"type": "int", "logicalType": "date"}),
        ("time", _) => json!({"type": "long", "logicalType": "time-micros"}),
        ("timestamp" | "timestamptz", _) => {
            json!({"type": "long", "logicalType": "timestamp-micros", "adjust-to-utc": kind == "timestamptz"})
        }
        _ => kind.into(),
    }
}

/// `numbers` are the snapshot's id, and the sequence numbers of the data and of the file.
fn entry(status: i32, numbers: [Option<i64>; 3], data_file: Value) -> Value {
    let [snapshot_id, of_data, of_file] = numbers.map(|number| maybe(number.map(Value::Long)));
    record([
        ("status", Value::Int(status)),
        ("snapshot_id", snapshot_id),
        ("sequence_number", of_data),
        ("file_sequence_number", of_file),
        ("data_file", data_file),
    ])
}

fn entry_type(partition: impl Iterator<Item = Json>) -> Json {
    let by_column = |id: i64, name: &str, key_id: i64, of_value: &str| {
        let pair = [required(key_id, "key", "int"), required(key_id + 1, "value", of_value)];
        let items = record_type(&format!("k{key_id}_v{}", key_id + 1), pair);
        optional(id, name, json!({"type": "array", "logicalType": "map", "items": items}))
    };
    let data_file = [
        required(134, "content", "int"),
        required(100, "file_path", "string"),
        required(101, "file_format", "string"),
        required(102, "partition", record_type("r102", partition)),
        required(103, "record_count", "long"),
        required(104, "file_size_in_bytes", "long"),
        by_column(108, "column_sizes", 117, "long"),
        by_column(109, "value_counts", 119, "long"),
        by_column(110, "null_value_counts", 121, "long"),
        by_column(137, "nan_value_counts", 138, "long"),
        by_column(125, "lower_bounds", 126, "bytes"),
        by_column(128, "upper_bounds", 129, "bytes"),
        optional(132, "split_offsets", json!({"type": "array", "items": "long", "element-id": 133})),
    ];
    let entry = [
        required(0, "status", "int"),
        optional(1, "snapshot_id", "long"),
        optional(3, "sequence_number", "long"),
        optional(4, "file_sequence_number", "long"),
        required(2, "data_file", record_type("r2", data_file)),
    ];
    record_type("manifest_entry", entry)
}
