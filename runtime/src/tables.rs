//! Joined tables: their pinned columns, and their snapshots. The driver stores each snapshot in the checkpoint, so that
//! every lane and every rerun of a batch sees the same rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use tranche_columnar::ipc;
use tranche_common::Result;
use tranche_common::job::{JoinedTable, TableOrigin};
use tranche_connectors::{parse_schema, schema, table};
use xxhash_rust::xxh3::xxh3_64;

/// Gives `table` columns if it has none: those in `pinned`, or else those of its present rows, which are then pinned.
/// A pin holds until the SQL, the table's origin or its notation changes, so a changed job can use a new column.
pub async fn pin_columns(
    name: &str,
    table: &JoinedTable,
    sql: &str,
    pinned: &mut BTreeMap<String, String>,
) -> Result<(JoinedTable, SchemaRef)> {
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
    Ok((JoinedTable { schema: Some(pinned[&key].clone()), ..table.clone() }, parse_schema(&pinned[&key])?))
}

/// An Arrow IPC stream, followed by its XXH3 checksum in little-endian order.
pub async fn snapshot(table: &JoinedTable) -> Result<Bytes> {
    let (schema, rows) = table::load(table).await?;
    let mut bytes = Vec::from(ipc::encode(&schema, &rows)?);
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    Ok(bytes.into())
}

/// `None` if the snapshot is damaged.
pub fn decode_table_snapshot(snapshot: Bytes) -> Option<Arc<Vec<RecordBatch>>> {
    let (rows, checksum) = snapshot.split_last_chunk()?;
    let rows = (xxh3_64(rows) == u64::from_le_bytes(*checksum)).then(|| snapshot.slice_ref(rows))?;
    ipc::decode(rows).ok().map(Arc::new)
}
