//! A stage whose receiver is an operator.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::internal_err;
use tranche_common::{MemoryBudget, Reservation};

use crate::error::{SqlResult, carry};
use crate::input::ShuffledRows;
use crate::operators::interface::{Allowance, Operator, OperatorClock, StoreContext, from_stored};

/// An operator, and what it needs to know of its job and process.
#[derive(Clone)]
pub(crate) struct KeyedStage {
    pub operator: Arc<dyn Operator>,
    /// What an error calls the operator's memory.
    pub holder: Arc<str>,
    pub shard_count: u32,
    pub memory: MemoryBudget,
    /// A retry must give its rows in the same order, which several stores would not. So one store takes the whole batch,
    /// either the resident one or a single pass, and groups are sorted.
    pub keeps_order: bool,
}

impl KeyedStage {
    pub(super) fn reserve(&self) -> Reservation {
        self.memory.reserve(&*self.holder)
    }

    pub(super) fn context<'a>(&self, clock: OperatorClock, allowance: &'a mut Allowance) -> StoreContext<'a> {
        StoreContext::new(clock, self.keeps_order, allowance)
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
