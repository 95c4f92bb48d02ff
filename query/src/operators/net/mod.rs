//! The last step of a changelog. The changes of one row, or of one key of the sink, meet in one lane, and what cancels is
//! left out. Lanes commit separately, so this is what keeps a sink from seeing a row flicker.

mod store;

use std::sync::Arc;

use arrow::datatypes::{Field, SchemaRef};
use datafusion::logical_expr::LogicalPlan;
use tranche_common::StateSignature;

use self::store::NetStore;
use super::interface::{
    KeyedLayout, Label, Leading, Operator, OperatorClock, OutputLayout, Port, ShuffleWriter, Store, Timing,
};
use super::shared::grouping::{all_columns, project_input};
use super::shared::sets::{ChangeWriter, Mark, RowCodec};
use crate::batch::all_nullable;
use crate::error::SqlResult;

const WEIGHT: Leading = Leading::Number("weight");

/// Cheap to clone.
#[derive(Clone, Debug)]
struct NetChanges(Arc<NetSpec>);

#[derive(Debug)]
struct NetSpec {
    port: Port,
    keys: Vec<Field>,
    /// The keys are the sink's, and each gives one row with `_delete`. Otherwise each copy gives one with `_diff`.
    is_keyed: bool,
    /// Of the keys and the values.
    codec: RowCodec,
    /// From those, and that last column.
    output: OutputLayout,
}

/// Gives the plan of the input too. `schema` has the columns of `result`, and then `_diff` or, if there is a `sink_key`,
/// `_delete`.
pub(crate) fn net_changes(
    result: LogicalPlan,
    schema: &SchemaRef,
    sink_key: &[usize],
) -> SqlResult<(Arc<dyn Operator>, LogicalPlan)> {
    let (columns, field) = (all_columns(&result), |place: &usize| schema.field(*place).clone().with_nullable(true));
    // The others would be slow to hash, or change on their way if they were keys.
    let is_exact = |place: &usize| !field(place).data_type().is_floating() && !field(place).data_type().is_nested();
    let is_key = |place: &usize| if sink_key.is_empty() { is_exact(place) } else { sink_key.contains(place) };
    let (keys, values): (Vec<usize>, Vec<usize>) = (0..columns.len()).partition(is_key);
    let order = [&keys[..], &values].concat();
    let (plan, input) =
        project_input(&Arc::new(result), order.iter().map(|&at| columns[at].clone()).collect(), false, keys.len())?;

    let sources =
        (0..=columns.len()).map(|column| order.iter().take_while(|&&place| place != column).count()).collect();
    let labels = sink_key.iter().map(|&column| Label { name: schema.field(column).name().clone(), column }).collect();
    let keys = Vec::from_iter(keys.iter().map(field));
    let spec = NetSpec {
        port: Port { input: input.weighted(), parcel: KeyedLayout::new(&[WEIGHT], &keys, values.iter().map(field)) },
        is_keyed: !sink_key.is_empty(),
        codec: RowCodec::new(order.iter().map(|&place| schema.field(place).data_type()), &[], Mark::Nothing)?,
        output: OutputLayout::new(all_nullable(schema.fields()), sources, labels),
        keys,
    };
    Ok((Arc::new(NetChanges(Arc::new(spec))), plan))
}

impl Operator for NetChanges {
    fn ports(&self) -> &[Port] {
        std::slice::from_ref(&self.0.port)
    }

    fn output(&self) -> &OutputLayout {
        &self.0.output
    }

    fn logs(&self) -> &[KeyedLayout] {
        &[]
    }

    fn retention(&self) -> String {
        String::new()
    }

    fn signature(&self) -> StateSignature {
        let keys = self.0.keys.iter().map(|key| key.name().clone()).collect();
        StateSignature { operator: "net the changes".to_owned(), window: None, keys, values: Vec::new() }
    }

    fn describe_shuffle(&self) -> &'static str {
        if self.0.keys.is_empty() { "gather" } else { "shuffle by key" }
    }

    fn timing(&self) -> Option<Timing> {
        None
    }

    fn writer(&self, _: u32, _: OperatorClock) -> Box<dyn ShuffleWriter> {
        Box::new(ChangeWriter::new(&self.0.port, None))
    }

    fn store(&self) -> SqlResult<Box<dyn Store>> {
        Ok(Box::new(NetStore::new(&self.0)))
    }
}
