//! A planned GROUP BY or DISTINCT.

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{filter, take_arrays};
use arrow::datatypes::Field;
use arrow::error::ArrowError;
use tranche_common::StateSignature;

use super::aggregation::Aggregation;
use super::failures::AggregateResults;
use crate::batch::conform;
use crate::error::SqlResult;
use crate::operators::interface::{KeyedLayout, Leading, OutputLayout, Port, StoreContext, is_carry};
use crate::shard::hashes_of;
use crate::sql::lineage::Windowing;

/// Keys and aggregates are held in the order of their meanings, so that reordering a query changes neither a key's
/// shard nor the columns of its state.
#[derive(Debug)]
pub(crate) struct GroupBy {
    /// Named by their meanings.
    pub keys: Vec<Field>,
    pub aggregations: Vec<Aggregation>,
    /// The input's values are the aggregates' arguments, or the columns that a DISTINCT selects.
    pub input: KeyedLayout,
    pub output: OutputLayout,
}

impl GroupBy {
    /// `leading`, the keys, then the partial results.
    pub fn layout(&self, leading: &'static [Leading]) -> KeyedLayout {
        KeyedLayout::new(leading, &self.keys, self.state_fields())
    }

    /// A port whose parcels are partial results, after `leading`.
    pub fn port(&self, leading: &'static [Leading]) -> Port {
        Port { input: self.input.clone(), parcel: self.layout(leading) }
    }

    /// The signature of an aggregate over windows of any kind.
    pub fn windowed_signature(&self, windowing: &Windowing) -> StateSignature {
        self.signature("aggregate", Some(windowing.describe()))
    }

    pub fn signature(&self, operator: &str, window: Option<String>) -> StateSignature {
        StateSignature {
            operator: operator.to_owned(),
            window,
            keys: self.keys.iter().map(|key| key.name().clone()).collect(),
            values: self.aggregations.iter().map(|aggregation| aggregation.meaning.clone()).collect(),
        }
    }

    pub fn picks_by_order(&self) -> bool {
        self.aggregations.iter().any(|aggregation| aggregation.picks_by_order)
    }

    pub fn describe_pre_aggregation(&self) -> &'static str {
        if self.keys.is_empty() { "pre-aggregate and gather" } else { "pre-aggregate and shuffle by key" }
    }

    pub fn state_fields(&self) -> impl Iterator<Item = Field> + '_ {
        self.aggregations.iter().flat_map(|aggregation| aggregation.state.iter().cloned())
    }

    /// Partial results in the types that the accumulators take.
    pub fn working_states(&self, states: &[ArrayRef]) -> SqlResult<Vec<ArrayRef>> {
        let types = self.aggregations.iter().flat_map(|aggregation| &aggregation.working_types);
        states.iter().zip(types).map(|(state, wanted)| conform(state.clone(), wanted)).collect()
    }

    /// `stored` is in `log`, but for the `edited` aggregates. Those that the query now has get the result of no rows.
    pub fn after_edit(&self, log: &KeyedLayout, stored: &RecordBatch, edited: &[String]) -> SqlResult<RecordBatch> {
        let rows = stored.num_rows();
        let mut empty = BTreeMap::new();
        for aggregation in self.aggregations.iter().filter(|aggregation| edited.contains(&aggregation.meaning)) {
            for (field, value) in aggregation.state.iter().zip(aggregation.function.create_accumulator()?.state()?) {
                empty.insert(field.name(), conform(value.to_array_of_size(rows)?, field.data_type())?);
            }
        }
        let columns = log.schema().fields().iter().filter_map(|field| {
            let column = empty.get(field.name()).or_else(|| stored.column_by_name(field.name())).cloned();
            Some((field.name(), column.or_else(|| is_carry(field).then(|| new_null_array(field.data_type(), rows)))?))
        });
        Ok(RecordBatch::try_from_iter(columns)?)
    }

    /// The output of some groups. `groups` has the start and end of their windows, if any, then their keys. A group on
    /// which an aggregate has failed is rejected.
    pub fn output_of(
        &self,
        groups: &[ArrayRef],
        results: AggregateResults,
        rows: usize,
        context: &mut StoreContext,
    ) -> SqlResult<RecordBatch> {
        let (mut columns, mut failures) = ([groups, &results.columns].concat(), results.failures);
        if context.sorts_groups {
            let hashes = hashes_of(groups, rows)?;
            let mut order = Vec::from_iter(0..rows as u32);
            order.sort_by_key(|&row| hashes[row as usize]);
            let moved =
                order.iter().enumerate().filter_map(|(now, &was)| Some((now, failures.remove(&(was as usize))?)));
            failures = moved.collect();
            columns = take_arrays(&columns, &UInt32Array::from(order), None)?;
        }
        if failures.is_empty() {
            return self.output.assemble(&columns, rows);
        }
        let name_row = self.output.namer(&columns)?;
        for (&row, reason) in &failures {
            context.reject(name_row(reason, row)?);
        }
        let passes: BooleanArray = (0..rows).map(|row| Some(!failures.contains_key(&row))).collect();
        let passing = columns.iter().map(|column| filter(column, &passes)).collect::<Result<Vec<_>, ArrowError>>()?;
        self.output.assemble(&passing, rows - failures.len())
    }

    /// The partial result of no rows.
    pub fn partial_of_nothing(&self) -> SqlResult<Vec<ArrayRef>> {
        let states = self.aggregations.iter().map(|aggregation| aggregation.function.create_accumulator()?.state());
        states.collect::<SqlResult<Vec<_>>>()?.iter().flatten().map(|part| part.to_array()).collect()
    }

    /// The one row that aggregates with no keys give over no rows.
    pub fn output_of_nothing(&self) -> SqlResult<RecordBatch> {
        let result = |aggregation: &Aggregation| aggregation.function.create_accumulator()?.evaluate()?.to_array();
        self.output.assemble(&self.aggregations.iter().map(result).collect::<SqlResult<Vec<_>>>()?, 1)
    }
}
