//! Groups that are only ever added to.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};

use super::pre_aggregate::PartialResults;
use crate::error::SqlResult;
use crate::operators::interface::{KeyedRows, Parcels, Port, StoreContext};
use crate::operators::shared::accumulators::{Accumulators, AggregateResults, GroupBy};
use crate::operators::shared::keys::KeyIndex;

pub(crate) struct Groups {
    keys: KeyIndex,
    accumulators: Accumulators,
}

impl Groups {
    pub fn new(group_by: &Arc<GroupBy>) -> SqlResult<Self> {
        Self::with_index(KeyIndex::new(&group_by.keys)?, group_by)
    }

    /// `keys` may tell groups apart by more columns than those of `group_by`.
    pub fn with_index(keys: KeyIndex, group_by: &Arc<GroupBy>) -> SqlResult<Self> {
        Ok(Self { keys, accumulators: Accumulators::new(group_by)? })
    }

    /// One partial result for each key of a batch. They are charged on top of `state_bytes`.
    pub fn of_parcels(
        group_by: &Arc<GroupBy>,
        port: &Port,
        parcels: Parcels,
        state_bytes: usize,
        context: &mut StoreContext,
    ) -> SqlResult<Self> {
        let mut groups = Self::new(group_by)?;
        for parcel in parcels {
            groups.merge(port.parcel.rows(&parcel?.1))?;
            context.reserve(state_bytes + groups.bytes())?;
        }
        Ok(groups)
    }

    /// Adds rows of the operator's input, and gives each row's group and how many groups there now are.
    pub fn update(&mut self, keys: &[ArrayRef], input: &RecordBatch) -> SqlResult<(&[usize], usize)> {
        let (groups, len) = self.keys.intern(keys, input.num_rows())?;
        self.accumulators.update(input, groups, len)?;
        Ok((groups, len))
    }

    /// Adds partial results, and gives each row's group.
    pub fn merge(&mut self, partials: KeyedRows) -> SqlResult<Vec<usize>> {
        let (groups, len) = self.keys.intern(partials.keys, partials.len)?;
        self.accumulators.merge(partials, groups, len)?;
        Ok(groups.to_vec())
    }

    pub fn results(&mut self, groups: &[usize]) -> SqlResult<AggregateResults> {
        self.accumulators.results(Some(groups))
    }

    /// The keys, and the final results. There must be a group.
    pub fn into_results(mut self) -> SqlResult<(Vec<ArrayRef>, AggregateResults)> {
        Ok((self.keys.into_keys()?, self.accumulators.results(None)?))
    }

    pub fn bytes(&mut self) -> usize {
        self.keys.bytes() + self.accumulators.bytes()
    }

    pub fn growth_bytes(&self, rows: usize) -> usize {
        self.keys.growth_bytes(rows) + self.accumulators.growth_bytes(rows)
    }
}

impl PartialResults for Groups {
    fn len(&self) -> usize {
        self.keys.len()
    }

    fn measure(&self) -> usize {
        self.keys.bytes() + self.accumulators.measure()
    }

    fn into_partials(self) -> SqlResult<Vec<ArrayRef>> {
        Ok([self.keys.into_keys()?, self.accumulators.into_states()?].concat())
    }
}
