//! The state of a DISTINCT that no watermark bounds: the keys that it has seen.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::filter_record_batch;

use crate::error::SqlResult;
use crate::operators::interface::{KeyedLayout, KeyedRows, OperatorClock, Parcels, Store, StoreContext};
use crate::operators::shared::accumulators::GroupBy;
use crate::operators::shared::groups::{ExpiringGroups, STARTS_OVER};

pub(super) struct UntimedStore {
    group_by: Arc<GroupBy>,
    log: KeyedLayout,
    keys: ExpiringGroups,
    /// A duplicate matters only in that it puts off its key's expiry.
    logs_duplicates: bool,
}

impl UntimedStore {
    pub fn new(group_by: &Arc<GroupBy>, log: &KeyedLayout, ttl: Option<i64>) -> SqlResult<Self> {
        let keys = ExpiringGroups::new(group_by, log, ttl)?;
        Ok(Self { group_by: group_by.clone(), log: log.clone(), keys, logs_duplicates: ttl.is_some() })
    }
}

impl Store for UntimedStore {
    fn replay(&mut self, logged: &RecordBatch, _: i64) -> SqlResult<()> {
        self.keys.replay(logged)
    }

    fn advance(&mut self, parcels: Parcels, context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        let mut output = Vec::new();
        for parcel in parcels {
            let (_, parcel) = &parcel?;
            let keys = KeyedRows { values: &[], ..self.group_by.input.rows(parcel) };
            context.reserve(self.bytes() + self.growth_bytes(keys.len))?;
            let (delta, _) = self.keys.add(keys, context.clock)?;
            let is_first = self.log.flags(&delta, STARTS_OVER);
            output.push(filter_record_batch(&self.group_by.output.assemble(parcel.columns(), keys.len)?, is_first)?);
            let logged = if self.logs_duplicates { delta.clone() } else { filter_record_batch(&delta, is_first)? };
            context.log_copy(&logged)?;
            context.reserve(self.bytes())?;
        }
        self.keys.sweep(context.clock)?;
        Ok(output)
    }

    fn export(self: Box<Self>, forget: Option<OperatorClock>) -> SqlResult<Vec<RecordBatch>> {
        self.keys.export(forget)
    }

    fn bytes(&mut self) -> usize {
        self.keys.bytes()
    }

    fn growth_bytes(&self, rows: usize) -> usize {
        self.keys.growth_bytes(rows)
    }

    fn keys(&self) -> usize {
        self.keys.len()
    }
}
