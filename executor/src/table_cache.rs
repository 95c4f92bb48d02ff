//! The versions of joined tables that orders name, read from the checkpoint.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::future::BoxFuture;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::sync::Mutex;
use tranche_common::{Error, MemoryBudget, Reservation, Result};
use tranche_query::Tables;
use tranche_runtime::decode_table_snapshot;

use crate::remedies::{DAMAGED_TABLE, SHARE_THE_CHECKPOINT};

/// The version of each table that a lane last asked for.
#[derive(Default)]
pub struct TableCache(Mutex<HashMap<String, TableVersion>>);

struct TableVersion {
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
pub fn verify_table_version<'a>(store: &'a Arc<dyn ObjectStore>, path: &'a str) -> BoxFuture<'a, Result<()>> {
    Box::pin(async move { load(store, path, MemoryBudget::new(u64::MAX).reserve("a table")).await.map(drop) })
}

async fn load(store: &Arc<dyn ObjectStore>, path: &str, mut reservation: Reservation) -> Result<TableVersion> {
    let found = store.get(&Path::from(path)).await.map_err(|error| match error {
        // A stale order may name a version that has been replaced, so a missing one alone does not stop the job.
        object_store::Error::NotFound { .. } => Error::retry(format!("table version {path} is missing"))
            .remedy(format!("{DAMAGED_TABLE}. {SHARE_THE_CHECKPOINT}")),
        other => other.into(),
    })?;
    reservation.displace(found.meta.size)?;
    let rows = decode_table_snapshot(found.bytes().await?).ok_or_else(|| {
        Error::fatal(format!("table version {path} in the checkpoint is damaged")).remedy(DAMAGED_TABLE)
    })?;
    Ok(TableVersion { path: path.to_owned(), rows, _reservation: reservation })
}
