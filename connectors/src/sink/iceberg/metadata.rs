//! What a writer needs of a table's metadata.

use std::collections::BTreeMap;

use parquet::basic::Compression;
use serde::Deserialize;
use serde_json::Value;
use tranche_common::{BatchId, Error, JobId, Result};

use super::partitioning::PartitionSpec;

pub(super) const FORMAT_VERSION: u64 = 2;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct TableMetadata {
    pub table_uuid: String,
    location: String,
    #[serde(default)]
    pub last_sequence_number: i64,
    pub last_column_id: i64,
    pub current_schema_id: i64,
    pub schemas: Vec<Value>,
    pub default_spec_id: i64,
    partition_specs: Vec<PartitionSpec>,
    properties: Option<BTreeMap<String, String>>,
    current_snapshot_id: Option<i64>,
    snapshots: Option<Vec<Snapshot>>,
    #[serde(default)]
    pub refs: Value,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Snapshot {
    pub snapshot_id: i64,
    pub timestamp_ms: i64,
    /// Absent only from a snapshot of format 1.
    pub manifest_list: Option<String>,
    #[serde(default)]
    pub summary: BTreeMap<String, String>,
}

/// The key of a job's last batch, in the table's properties and in each snapshot's summary. Snapshots expire.
pub(super) fn batch_key(job_id: JobId) -> String {
    format!("tranche.batch.{job_id}")
}

/// The key of the property that has the id of the last job of this name.
pub(super) fn job_key(job_name: &str) -> String {
    format!("tranche.job.{job_name}")
}

pub(super) fn unsupported(what: impl std::fmt::Display) -> Error {
    Error::bad_job(format!("it uses {what}, which this sink cannot write"))
        .remedy("write to another `table`, and merge from there")
}

impl TableMetadata {
    pub fn parse(metadata: Value) -> Result<Self> {
        match metadata["format-version"].as_u64() {
            Some(1) => Err(unsupported("format version 1").remedy("set the table's property format-version to 2")),
            Some(version) if version != FORMAT_VERSION => Err(unsupported(format!("format version {version}"))),
            _ => serde_json::from_value(metadata).map_err(damaged),
        }
    }

    pub fn schema(&self) -> Result<&Value> {
        let current = self.schemas.iter().find(|schema| schema["schema-id"] == self.current_schema_id);
        current.ok_or_else(|| damaged("it has no current schema"))
    }

    pub fn spec(&self, id: i64) -> Result<&PartitionSpec> {
        self.partition_specs
            .iter()
            .find(|spec| spec.spec_id == id)
            .ok_or_else(|| damaged(format!("it has no partition spec {id}")))
    }

    /// That of the branch `main`.
    pub fn snapshot(&self) -> Result<Option<&Snapshot>> {
        let Some(id) = self.current_snapshot_id.filter(|&id| id != -1) else { return Ok(None) };
        let current = self.snapshots.iter().flatten().find(|snapshot| snapshot.snapshot_id == id);
        current.map(Some).ok_or_else(|| damaged("it lacks its current snapshot"))
    }

    pub fn property(&self, key: &str) -> Option<&str> {
        self.properties.as_ref()?.get(key).map(String::as_str)
    }

    pub fn last_batch(&self, job_id: JobId) -> Option<BatchId> {
        let key = batch_key(job_id);
        let in_summaries = self.snapshots.iter().flatten().filter_map(|snapshot| snapshot.summary.get(&key));
        in_summaries
            .map(String::as_str)
            .chain(self.property(&key))
            .filter_map(|batch| batch.parse().ok())
            .max()
            .map(BatchId)
    }

    /// `kind` is `data` or `metadata`.
    pub fn folder(&self, kind: &str) -> String {
        let chosen = self.property(&format!("write.{kind}.path")).map(|path| path.trim_end_matches('/').to_owned());
        chosen.unwrap_or_else(|| format!("{}/{kind}", self.location.trim_end_matches('/')))
    }

    /// Any reader takes any codec, so one that is not known is no reason to refuse the table.
    pub fn compression(&self) -> Compression {
        match self.property("write.parquet.compression-codec").map(str::to_lowercase).as_deref() {
            Some("zstd") => Compression::ZSTD(Default::default()),
            Some("gzip") => Compression::GZIP(Default::default()),
            Some("uncompressed") => Compression::UNCOMPRESSED,
            _ => Compression::SNAPPY,
        }
    }
}

pub(super) fn damaged(why: impl std::fmt::Display) -> Error {
    Error::fatal(format!("its metadata cannot be read: {why}")).remedy("check that another engine can read the table")
}
