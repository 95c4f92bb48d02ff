//! The lines of a commit, as Delta's protocol has them.

use bytes::Bytes;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tranche_common::{BatchId, JobId, StagedFile};

use super::definition::TableDefinition;

/// A file's path in the log is a URI.
const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'=').remove(b'-').remove(b'_').remove(b'.');
const ENGINE: &str = concat!("Tranche/", env!("CARGO_PKG_VERSION"));

pub(super) fn application_id(job_id: JobId) -> String {
    job_id.to_string()
}

/// `metadata` is the table's, with more columns.
pub(super) fn widening(metadata: &Value) -> Bytes {
    let now = chrono::Utc::now().timestamp_millis();
    lines([
        json!({"commitInfo": {
            "timestamp": now, "operation": "ADD COLUMNS", "operationParameters": {}, "engineInfo": ENGINE,
        }}),
        json!({"metaData": metadata}),
    ])
}

pub(super) fn creation(table: &TableDefinition) -> Bytes {
    let now = chrono::Utc::now().timestamp_millis();
    lines([
        json!({"commitInfo": {
            "timestamp": now, "operation": "CREATE TABLE", "operationParameters": {}, "engineInfo": ENGINE,
        }}),
        json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}),
        json!({"metaData": {
            "id": uuid::Uuid::new_v4(),
            "format": {"provider": "parquet", "options": {}},
            "schemaString": table.schema.to_string(),
            "partitionColumns": table.partition_by,
            "configuration": {},
            "createdTime": now,
        }}),
    ])
}

pub(super) fn append(job_id: JobId, batch: BatchId, files: &[StagedFile]) -> Bytes {
    let (now, id) = (chrono::Utc::now().timestamp_millis(), application_id(job_id));
    let opening = [
        json!({"commitInfo": {
            "timestamp": now,
            "operation": "STREAMING UPDATE",
            "operationParameters": {"outputMode": "Append", "queryId": id, "epochId": batch.to_string()},
            "isBlindAppend": true,
            "engineInfo": ENGINE,
        }}),
        json!({"txn": {"appId": id, "version": batch, "lastUpdated": now}}),
    ];
    let adds = files.iter().map(|file| {
        json!({"add": {
            "path": utf8_percent_encode(&file.final_path, ESCAPED_IN_PATH).to_string(),
            "partitionValues": file.details["partitionValues"],
            "size": file.bytes,
            "modificationTime": now,
            "dataChange": true,
            "stats": file.details["stats"],
        }})
    });
    lines(opening.into_iter().chain(adds))
}

fn lines(actions: impl IntoIterator<Item = Value>) -> Bytes {
    actions.into_iter().map(|action| action.to_string() + "\n").collect::<String>().into()
}

/// What a commit means to a job that only appends.
#[derive(Default)]
pub(super) struct CommitSummary {
    pub batch: Option<BatchId>,
    pub redefines_table: bool,
}

/// `None` if the commit does not parse.
pub(super) fn read(commit: &[u8], job_id: JobId) -> Option<CommitSummary> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Action {
        txn: Option<Transaction>,
        meta_data: Option<IgnoredAny>,
        protocol: Option<IgnoredAny>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Transaction {
        app_id: String,
        version: i64,
    }

    let mut summary = CommitSummary::default();
    for action in serde_json::Deserializer::from_slice(commit).into_iter::<Action>() {
        let action = action.ok()?;
        summary.redefines_table |= action.meta_data.is_some() || action.protocol.is_some();
        if let Some(transaction) = action.txn.filter(|transaction| transaction.app_id == application_id(job_id)) {
            summary.batch = Some(BatchId(transaction.version.try_into().ok()?));
        }
    }
    Some(summary)
}
