//! A `[table]`, or constant rows, as changes: all of its rows in the first batch, and then how each version differs from
//! the last. A look-up in the table could not take back a row that an earlier version gave, or give a table's own rows.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Field, Int64Type};
use datafusion::logical_expr::LogicalPlan;
use tranche_common::StateSignature;

use super::interface::{
    KeyedLayout, Leading, Operator, OperatorClock, OperatorSite, OutputLayout, Parcels, PlanContext, PlannedOperator,
    Port, Reads, ShuffleWriter, Store, StoreContext, Timing,
};
use super::shared::grouping::all_columns;
use super::shared::sets::{Change, ChangeWriter, KeyedSets, Mark, SetsSpec, SortedRows, netted};
use crate::batch::{BATCH_ROWS, repeated};
use crate::error::SqlResult;
use crate::rules;
use crate::sql::flow::{any_node, flows, is_fixed, lookup};
use crate::sql::row_scope::RowScope;
use crate::sql::system_time;
use crate::sql::usage::columns_used;

const DIGEST: Leading = Leading::Number("digest");

#[derive(Debug)]
struct TableRows {
    plan: LogicalPlan,
    port: Port,
    sets: Arc<SetsSpec>,
    output: Arc<OutputLayout>,
    signature: StateSignature,
}

/// The input of `node` that reads no source, unless a look-up serves.
pub(super) fn table_of(node: &LogicalPlan) -> Option<&LogicalPlan> {
    let needs_changes = match node {
        LogicalPlan::Join(_) if system_time::is_in(node) => false,
        LogicalPlan::Join(join) => RowScope::of(node) == RowScope::Changes || lookup(join).is_none(),
        other => matches!(other, LogicalPlan::Union(_)),
    };
    node.inputs().into_iter().find(|input| needs_changes && !flows(input) && is_fixed(input))
}

pub(super) fn plan(site: OperatorSite, context: &PlanContext) -> SqlResult<PlannedOperator> {
    let mut outcome = Ok(());
    any_node(site.node, |node| {
        outcome = rules::check_fixed_values(node);
        outcome.is_err()
    });
    outcome?;
    let (table, used) = (Arc::new(site.node.clone()), columns_used(site.above, &site.leaf.input));
    let mut rows = SortedRows::new(&table, &[], &[])?;
    let place = |(place, column)| used.contains(&place).then(|| rows.columns.place_for(column));
    let sources = all_columns(&table).into_iter().enumerate().map(place).collect();
    let (plan, port, sets, signature) = rows.finish("table", Mark::Nothing, false)?;
    let values = port.parcel.key_and_value_names().map(|(_, field)| Field::clone(field));
    let operator = TableRows {
        plan: context.optimizer.plan(plan)?,
        port: Port { parcel: KeyedLayout::new(&[DIGEST], &[], values), input: port.input },
        output: Arc::new(OutputLayout::of_rows(&site.leaf.schema, sources, &site.leaf.lineage)?),
        sets,
        signature,
    };
    Ok(PlannedOperator::new(Arc::new(operator), Vec::new(), RowScope::Changes, false))
}

impl Operator for TableRows {
    fn ports(&self) -> &[Port] {
        std::slice::from_ref(&self.port)
    }

    fn output(&self) -> &OutputLayout {
        &self.output
    }

    fn gives_weights(&self) -> bool {
        true
    }

    fn table(&self) -> Option<&LogicalPlan> {
        Some(&self.plan)
    }

    fn logs(&self) -> &[KeyedLayout] {
        &self.sets.logs
    }

    fn retention(&self) -> String {
        "the rows of the table's last version".to_owned()
    }

    fn signature(&self) -> StateSignature {
        self.signature.clone()
    }

    fn describe_shuffle(&self) -> &'static str {
        "gather"
    }

    fn timing(&self) -> Option<Timing> {
        None
    }

    fn reads(&self) -> Reads {
        Reads::Everything
    }

    fn show_state(&self, logged: &RecordBatch, _: OperatorClock) -> SqlResult<RecordBatch> {
        self.sets.show(&[""], logged)
    }

    /// No route leads to the port.
    fn writer(&self, _: u32, _: OperatorClock) -> Box<dyn ShuffleWriter> {
        Box::new(ChangeWriter::new(&self.port, None))
    }

    fn store(&self) -> SqlResult<Box<dyn Store>> {
        let (spec, output) = (self.sets.clone(), self.output.clone());
        Ok(Box::new(TableStore { sets: KeyedSets::new(&spec)?, spec, output, digest: None }))
    }
}

struct TableStore {
    spec: Arc<SetsSpec>,
    output: Arc<OutputLayout>,
    sets: KeyedSets,
    /// Of the version that `sets` hold, if this store has seen it.
    digest: Option<i64>,
}

impl Store for TableStore {
    fn replay(&mut self, logged: &RecordBatch, _: i64) -> SqlResult<()> {
        self.sets.replay(logged).map(drop)
    }

    fn advance(&mut self, parcels: Parcels, context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        let (mut changes, mut digest, mut bytes) = (Vec::new(), None, self.sets.bytes());
        for parcel in parcels {
            let (_, parcel) = parcel?;
            digest = Some(parcel.column(0).as_primitive::<Int64Type>().value(0));
            if digest == self.digest {
                return Ok(Vec::new());
            }
            let columns = [&[repeated(1, parcel.num_rows())], &parcel.columns()[1..]].concat();
            let incoming = self.sets.read(0, &self.spec.logs[0].assemble(columns, parcel.num_rows())?)?;
            changes.extend(
                (0..parcel.num_rows()).map(|place| incoming.change(place)).inspect(|of| bytes += of.row.size()),
            );
            context.reserve(bytes)?;
        }
        let old = (0..self.sets.len() as u32).flat_map(|key| self.sets.get(0, key).iter());
        changes.extend(old.map(|(row, copies)| Change { key: 0, row: row.clone(), copies: -copies }));
        let mut output = Vec::new();
        for changes in netted(changes).chunks(BATCH_ROWS) {
            changes.iter().for_each(|change| self.sets.apply(0, change));
            let logged = self.sets.changes_to_log(0, changes)?;
            context.log(&logged)?;
            output.push(self.output.assemble_weighted(&logged.columns()[1..], logged.column(0).clone())?);
        }
        self.digest = digest;
        Ok(output)
    }

    fn export(self: Box<Self>, _: Option<OperatorClock>) -> SqlResult<Vec<RecordBatch>> {
        self.sets.export()
    }

    fn bytes(&mut self) -> usize {
        self.sets.bytes()
    }

    fn growth_bytes(&self, _: usize) -> usize {
        0
    }

    fn keys(&self) -> usize {
        self.sets.len()
    }
}
