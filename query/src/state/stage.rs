//! A stage whose receiver is an operator.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::internal_err;
use datafusion::error::DataFusionError;
use tranche_common::{MemoryBudget, Reservation};

use crate::error::{OutOfMemory, SqlResult, carried, carry};
use crate::input::ShuffledRows;
use crate::operators::interface::{Operator, from_stored};

/// An operator, and what it needs to know of its job and process.
#[derive(Clone)]
pub(crate) struct KeyedStage {
    pub operator: Arc<dyn Operator>,
    pub shard_count: u32,
    pub memory: MemoryBudget,
    /// Passes change the order of keys. Where a retry must repeat that, all state stays in memory, and groups are sorted.
    pub may_spill: bool,
}

impl KeyedStage {
    pub(super) fn reserve(&self) -> Reservation {
        self.memory.reserve(format!("the {}", self.operator.describe()))
    }

    /// Whether work that has failed with `error` can go on in passes. If not, gives the error to report.
    pub(super) fn spill_after(&self, error: DataFusionError) -> SqlResult<()> {
        match carried::<OutOfMemory>(&error) {
            None => Err(error),
            Some(_) if self.may_spill => Ok(()),
            Some(short) => Err(carry(short.error.clone().remedy(
                "raise --memory, or add executors: this state cannot go to disk, because a later step picks rows by \
                 their order and another shuffle follows that; the checkpoint is whole",
            ))),
        }
    }

    /// In their ports' layouts.
    pub(super) fn parcels<'a>(
        &'a self,
        input: &'a dyn ShuffledRows,
    ) -> impl Iterator<Item = SqlResult<(u32, RecordBatch)>> + 'a {
        input.parcels().map(|parcel| {
            let (channel, batch) = parcel.map_err(carry)?;
            match self.operator.ports().get(channel as usize) {
                Some(port) => Ok((channel, from_stored(batch, port.parcel.schema())?)),
                None => internal_err!("there is no channel {channel}"),
            }
        })
    }
}
