//! Rows on their way through a stage, and the records that they came from.

use std::collections::BTreeSet;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::{FilterBuilder, concat, concat_batches, take};
use arrow::datatypes::UInt32Type;
use datafusion::common::internal_err;

use crate::batch::take_rows;
use crate::emitted::Rejected;
use crate::error::SqlResult;
use crate::input::Records;

/// Where some rows came from.
#[derive(Clone, Copy)]
pub(crate) struct Chunk<'a> {
    /// The rank of the task that read them.
    pub sequence: u32,
    /// Absent after a shuffle.
    pub records: Option<&'a dyn Records>,
    pub keeps_late_rows: bool,
    /// By row, if an operator gave the rows with weights.
    pub weights: Option<&'a Int64Array>,
}

#[derive(Clone)]
pub(crate) struct TrackedRows {
    pub batch: RecordBatch,
    /// Each row's number in the chunk, if that is tracked. The numbers never fall.
    pub origins: Option<UInt32Array>,
}

impl TrackedRows {
    pub fn len(&self) -> usize {
        self.batch.num_rows()
    }

    /// The number in the chunk of the row that `row` was made from.
    pub fn origin(&self, row: usize) -> u32 {
        self.origins.as_ref().map_or(row as u32, |origins| origins.value(row))
    }

    pub fn filter(&self, keep: &BooleanArray) -> SqlResult<Self> {
        let filter = FilterBuilder::new(keep).optimize().build();
        let origins = self.origins.as_ref().map(|origins| filter.filter(origins)).transpose()?;
        Ok(Self { batch: filter.filter_record_batch(&self.batch)?, origins: origins.map(as_origins) })
    }

    /// A record is bad as a whole. `records` is as in [`Records::shared`](crate::Records::shared).
    pub fn without_records_of(&self, rejected: &[Rejected], records: &[u32]) -> SqlResult<Self> {
        let Some(origins) = &self.origins else { return internal_err!("rows of shared records have no origins") };
        let bad: BTreeSet<u32> = rejected.iter().filter_map(|rejected| Some(records[rejected.row? as usize])).collect();
        self.filter(&BooleanArray::from_unary(origins, |row| !bad.contains(&records[row as usize])))
    }

    /// `batch`, whose rows were made from the rows `from` of these.
    pub fn derive(&self, batch: RecordBatch, from: &UInt32Array) -> SqlResult<Self> {
        let origins = self.origins.as_ref().map(|origins| take(origins, from, None)).transpose()?;
        Ok(Self { batch, origins: origins.map(as_origins) })
    }

    pub fn slice(&self, from: usize, length: usize) -> Self {
        Self {
            batch: self.batch.slice(from, length),
            origins: self.origins.as_ref().map(|all| all.slice(from, length)),
        }
    }

    /// The rows of all `pieces`, in the order of their origins.
    pub fn merge(mut pieces: Vec<Self>) -> SqlResult<Self> {
        if pieces.len() == 1 {
            return Ok(pieces.remove(0));
        }
        let batch = concat_batches(pieces[0].batch.schema_ref(), pieces.iter().map(|piece| &piece.batch))?;
        let origins: Option<Vec<&dyn Array>> = pieces.iter().map(|piece| Some(piece.origins.as_ref()? as _)).collect();
        let Some(origins) = origins else { return Ok(Self { batch, origins: None }) };
        let origins = as_origins(concat(&origins)?);
        if origins.values().is_sorted() {
            return Ok(Self { batch, origins: Some(origins) });
        }
        let mut order: Vec<u32> = (0..origins.len() as u32).collect();
        order.sort_by_key(|&row| origins.value(row as usize));
        let order = UInt32Array::from(order);
        let sorted = take_rows(&batch, &order)?;
        Self { batch, origins: Some(origins) }.derive(sorted, &order)
    }
}

fn as_origins(array: ArrayRef) -> UInt32Array {
    array.as_primitive::<UInt32Type>().clone()
}
