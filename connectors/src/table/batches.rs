//! A table's rows as they are read, up to the size limit.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Fields, Schema, SchemaRef};
use tranche_common::job::EpochUnit;
use tranche_common::{Error, Result};

use crate::decode::column::Column;
use crate::limits::{MAX_TABLE_BYTES, table_bytes};

pub(super) const BATCH_ROWS: usize = 8192;

pub(super) type Loaded = (SchemaRef, Vec<RecordBatch>);

/// Collects batches up to the size limit.
pub(super) struct Batches {
    pub schema: SchemaRef,
    batches: Vec<RecordBatch>,
    bytes: usize,
    /// The rows that are in no batch yet.
    pub rows: Column,
}

impl Batches {
    pub fn new(fields: Fields) -> Self {
        Self::renaming(fields.clone(), fields)
    }

    /// `read` is `fields` under the names that the file uses.
    pub fn renaming(read: Fields, fields: Fields) -> Self {
        let rows = Column::of_rows(read, EpochUnit::Millis);
        Self { schema: Schema::new(fields).into(), batches: Vec::new(), bytes: 0, rows }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        self.bytes += batch.get_array_memory_size();
        self.batches.push(batch);
        if self.bytes > table_bytes() { Err(too_large()) } else { Ok(()) }
    }

    /// Call it after each row that is added to `rows`.
    pub fn row_added(&mut self) -> Result<()> {
        if self.rows.len() < BATCH_ROWS { Ok(()) } else { self.flush() }
    }

    pub fn flush(&mut self) -> Result<()> {
        let rows = self.rows.finish().map_err(|_| too_large())?;
        self.push(RecordBatch::try_new(self.schema.clone(), rows.as_struct().columns().to_vec()).map_err(Error::bug)?)
    }

    pub fn finish(mut self) -> Result<Loaded> {
        if self.rows.len() > 0 {
            self.flush()?;
        }
        Ok((self.schema, self.batches))
    }
}

pub(super) fn too_large() -> Error {
    if table_bytes() < MAX_TABLE_BYTES {
        let mebibytes = table_bytes() >> 20;
        return Error::bad_job(format!("the table is larger than the {mebibytes} MiB that --memory leaves for one"))
            .remedy("raise --memory, or keep only the rows and columns that the query needs");
    }
    Error::bad_job(format!("the table is larger than the limit of {} MiB", MAX_TABLE_BYTES >> 20))
        .remedy("keep only the rows and columns that the query needs")
}
