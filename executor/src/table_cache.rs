//! Joined tables. The driver stores each version in the checkpoint, so that every lane and every rerun of a batch sees
//! the same rows.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::sync::Mutex;
use tranche_columnar::ipc;
use tranche_common::job::{Table, TableOrigin};
use tranche_common::{Error, MemoryBudget, Reservation, Result};
use tranche_connectors::{parse_schema, schema, table};
use tranche_query::Tables;
use xxhash_rust::xxh3::xxh3_64;

use crate::damage::{FOR_TABLE, IF_IT_IS_THERE};

/// Gives `table` columns if it has none: those in `pinned`, or else those of its present rows, which are then pinned.
/// A pin holds until the SQL, the table's origin or its notation changes, so a changed job can use a new column.
pub async fn pin_columns(
    name: &str,
    table: &Table,
    sql: &str,
    pinned: &mut BTreeMap<String, String>,
) -> Result<(Table, SchemaRef)> {
    if let Some(columns) = &table.schema {
        return Ok((table.clone(), parse_schema(columns)?));
    }
    let origin = match &table.origin {
        TableOrigin::File(location) => &location.to_string(),
        TableOrigin::Postgres { query, .. } => query,
    };
    let prefix = format!("table {name} #");
    let notation: String = table.notation.keys().flat_map(|(key, value)| [format!("\n{key}="), value]).collect();
    let key = format!("{prefix}{:016x}", xxh3_64(format!("{origin}\n{sql}{notation}").as_bytes()));
    if !pinned.contains_key(&key) {
        let (found, _rows) = table::load(table).await?;
        pinned.retain(|other, _| !other.starts_with(&prefix));
        pinned.insert(key.clone(), schema::to_sql(&found));
    }
    Ok((Table { schema: Some(pinned[&key].clone()), ..table.clone() }, parse_schema(&pinned[&key])?))
}

/// An Arrow IPC stream, followed by its XXH3 checksum in little-endian order.
pub async fn snapshot(table: &Table) -> Result<Bytes> {
    let (schema, rows) = table::load(table).await?;
    let mut bytes = Vec::from(ipc::encode(&schema, &rows)?);
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    Ok(bytes.into())
}

pub fn read_snapshot(snapshot: Bytes) -> Option<Arc<Vec<RecordBatch>>> {
    let (rows, checksum) = snapshot.split_last_chunk()?;
    let rows = (xxh3_64(rows) == u64::from_le_bytes(*checksum)).then(|| snapshot.slice_ref(rows))?;
    ipc::decode(rows).ok().map(Arc::new)
}

/// The version of each table that a lane last asked for.
#[derive(Default)]
pub struct TableCache(Mutex<HashMap<String, Version>>);

struct Version {
    path: String,
    rows: Arc<Vec<RecordBatch>>,
    _reservation: Reservation,
}

impl TableCache {
    /// `paths` gives each table's version. Lanes that ask at once share one read.
    pub async fn get(
        &self,
        store: &Arc<dyn ObjectStore>,
        memory: &MemoryBudget,
        paths: &BTreeMap<String, String>,
    ) -> Result<Tables> {
        let mut tables = Tables::new();
        for (name, path) in paths {
            let mut versions = self.0.lock().await;
            if versions.get(name).is_none_or(|version| version.path != *path) {
                versions.remove(name);
                let version = load(store, path, memory.reserve(format!("table {name}"))).await;
                let version = version.map_err(|error| error.context(format_args!("cannot load table {name}")))?;
                versions.insert(name.clone(), version);
            }
            tables.insert(name.clone(), versions[name].rows.clone());
        }
        Ok(tables)
    }
}

/// Reads the whole of the version at `path`.
pub async fn verify_table_version(store: &Arc<dyn ObjectStore>, path: &str) -> Result<()> {
    load(store, path, MemoryBudget::new(u64::MAX).reserve("a table")).await.map(drop)
}

async fn load(store: &Arc<dyn ObjectStore>, path: &str, mut reservation: Reservation) -> Result<Version> {
    let found = store.get(&Path::from(path)).await.map_err(|error| match error {
        // A stale order may name a version that has been replaced, so this alone does not stop the job.
        object_store::Error::NotFound { .. } => {
            Error::retry(format!("table version {path} is missing")).remedy(format!("{FOR_TABLE}. {IF_IT_IS_THERE}"))
        }
        other => other.into(),
    })?;
    reservation.resize(found.meta.size)?;
    let rows = read_snapshot(found.bytes().await?)
        .ok_or_else(|| Error::fatal(format!("table version {path} in the checkpoint is damaged")).remedy(FOR_TABLE))?;
    Ok(Version { path: path.to_owned(), rows, _reservation: reservation })
}
