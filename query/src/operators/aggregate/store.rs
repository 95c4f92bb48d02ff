//! After the shuffle: a running result for each key.

use std::sync::Arc;

use arrow::array::RecordBatch;

use super::spec::{AggregateSpec, Emit};
use crate::batch::{STATE_BATCH_ROWS, slices};
use crate::error::SqlResult;
use crate::operators::interface::{OperatorClock, Parcels, Store, StoreContext};
use crate::operators::shared::groups::{ExpiringGroups, Groups, PartialResults};

pub(super) struct AggregateStore {
    spec: Arc<AggregateSpec>,
    groups: ExpiringGroups,
}

impl AggregateStore {
    pub fn new(spec: &Arc<AggregateSpec>) -> SqlResult<Self> {
        Ok(Self { spec: spec.clone(), groups: ExpiringGroups::new(&spec.group_by, &spec.log, spec.ttl)? })
    }

    /// Adds and logs the batch's partial results. Gives the output of their groups, if updates are emitted.
    fn add(&mut self, touched: Groups, context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        let AggregateSpec { group_by, emit, port, .. } = &*self.spec;
        let (rows, mut output) = (touched.len(), Vec::new());
        if rows == 0 {
            return Ok(output);
        }
        for piece in slices(&port.parcel.assemble(touched.into_partials()?, rows)?, STATE_BATCH_ROWS) {
            let partials = port.parcel.rows(&piece);
            context.reserve(self.groups.bytes() + self.groups.growth_bytes(partials.len))?;
            let (delta, slots) = self.groups.add(partials, context.clock)?;
            context.log(&delta)?;
            if *emit == Emit::Updates {
                let results = self.groups.results(&slots)?;
                context.hold(&results.columns);
                output.push(group_by.output_of(partials.keys, results, slots.len(), context)?);
            }
            context.reserve(self.groups.bytes())?;
        }
        Ok(output)
    }

    fn all_groups(&mut self, context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        let group_by = &self.spec.group_by;
        let alive: Vec<usize> = self.groups.alive(context.clock).collect();
        if alive.is_empty() && group_by.keys.is_empty() {
            return Ok(vec![group_by.output_of_nothing()?]);
        }
        let output = alive.chunks(if context.sorts_groups { usize::MAX } else { STATE_BATCH_ROWS }).map(|numbers| {
            let (keys, results) = self.groups.keys_and_results(numbers)?;
            context.hold(&keys);
            context.hold(&results.columns);
            context.reserve(self.groups.bytes())?;
            group_by.output_of(&keys, results, numbers.len(), context)
        });
        output.collect()
    }
}

impl Store for AggregateStore {
    fn replay(&mut self, logged: &RecordBatch, _: i64) -> SqlResult<()> {
        self.groups.replay(logged)
    }

    fn advance(&mut self, parcels: Parcels, context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        let touched = Groups::of_parcels(&self.spec.group_by, &self.spec.port, parcels, self.groups.bytes(), context)?;
        let updates = self.add(touched, context)?;
        let output = if self.spec.emit == Emit::AllGroups { self.all_groups(context)? } else { updates };
        self.groups.sweep(context.clock)?;
        Ok(output)
    }

    fn export(self: Box<Self>, forget: Option<OperatorClock>) -> SqlResult<Vec<RecordBatch>> {
        self.groups.export(forget)
    }

    fn bytes(&mut self) -> usize {
        self.groups.bytes()
    }

    fn growth_bytes(&self, rows: usize) -> usize {
        self.groups.growth_bytes(rows)
    }

    fn keys(&self) -> usize {
        self.groups.len()
    }
}

/// The output of a batch that stands alone.
pub(super) fn aggregate_batch(
    spec: &AggregateSpec,
    parcels: Parcels,
    context: &mut StoreContext,
) -> SqlResult<Vec<RecordBatch>> {
    let groups = Groups::of_parcels(&spec.group_by, &spec.port, parcels, 0, context)?;
    Ok(match groups.len() {
        0 if spec.group_by.keys.is_empty() => vec![spec.group_by.output_of_nothing()?],
        0 => Vec::new(),
        rows => {
            let (keys, results) = groups.into_results()?;
            vec![spec.group_by.output_of(&keys, results, rows, context)?]
        }
    })
}
