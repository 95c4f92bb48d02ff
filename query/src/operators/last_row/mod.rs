//! The last row of each key of a source with `envelope = "debezium"` or `"upsert"`. A change takes back the row that
//! is kept here, and never the one that its record names: that is often missing, and changes repeat.
//!
//! | module | job |
//! |---|---|
//! | `entry` | what a change does to its key |
//! | `placeholders` | finds the values that Debezium left out |
//! | `store` | a batch's work, and the log |

mod entry;
mod placeholders;
mod store;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Int64Type};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, cast, lit};
use tranche_common::job::Envelope;
use tranche_common::{StateSignature, change};

use self::entry::NONE;
use self::store::LastRowStore;
use super::interface::{
    Claim, KeyedLayout, Leading, Operator, OperatorClock, OperatorPlanner, OperatorSite, OutputLayout, PlanContext,
    PlannedOperator, Port, Shuffle, ShuffleWriter, Store, Timing, shown_rows,
};
use super::shared::change_source::ChangeSource;
use super::shared::grouping::InputColumns;
use crate::batch::int64s;
use crate::error::{SqlResult, refusal};
use crate::meaning::type_name;
use crate::rows::{Chunk, TrackedRows};
use crate::sql::row_scope::RowScope;
use crate::sql::usage::columns_used;

/// In parcels and in the log, as the columns of [`change`] say.
const IS_DELETE: Leading = Leading::Flag("is_delete");
const POSITION: Leading = Leading::Number("position");
/// In parcels.
const IS_CREATE: Leading = Leading::Flag("is_create");
const TRANSACTION: Leading = Leading::Number("transaction");
const OFFSET: Leading = Leading::Number("offset");
const TIME: Leading = Leading::Time("time");
/// In the log, as [`entry::Entry`] says.
const DISPLACED_IN: Leading = Leading::Number("displaced_in");
const SPARED_AT: Leading = Leading::Number("spared_at");
const HAD_PLACEHOLDER: Leading = Leading::Flag("had_placeholder");

const PARCEL: [Leading; 6] = [IS_DELETE, IS_CREATE, POSITION, TRANSACTION, OFFSET, TIME];
const LOG: [Leading; 5] = [IS_DELETE, HAD_PLACEHOLDER, POSITION, DISPLACED_IN, SPARED_AT];

/// Cheap to clone.
#[derive(Clone, Debug)]
pub(super) struct LastRow(Arc<LastRowSpec>);

#[derive(Debug)]
struct LastRowSpec {
    source: String,
    keys: Vec<Field>,
    values: Vec<Field>,
    /// The input has the keys, the values, and then the columns that lead a parcel.
    port: Port,
    log: KeyedLayout,
    /// The place of the event time among the values, if every version comes out, for an as-of join.
    version_time: Option<usize>,
    /// From the keys and the values.
    output: OutputLayout,
}

impl OperatorPlanner for LastRow {
    fn claim(node: &LogicalPlan, context: &PlanContext) -> SqlResult<Option<Claim>> {
        let source = ChangeSource::of(node, context)?;
        Ok(source.is_some_and(|source| source.changes.envelope != Envelope::Diff).then_some(Claim::Required))
    }

    fn plan(site: OperatorSite, context: &PlanContext) -> SqlResult<PlannedOperator> {
        let (source, used) =
            (ChangeSource::of_claimed(site.node, context)?, columns_used(site.above, &site.leaf.input));
        let (is_debezium, gives_versions) =
            (source.changes.envelope == Envelope::Debezium, context.rows == RowScope::Versions);
        let keys: Vec<Expr> = match is_debezium {
            true => source.changes.primary_key.iter().map(|name| source.column(name)).collect(),
            false => {
                let key = if source.has(change::KAFKA_KEY) { change::KAFKA_KEY } else { "_key" };
                let topic = source.changes.primary_key.iter().map(String::as_str).find(|&name| name == "_topic");
                topic.into_iter().chain([key]).map(|name| source.column(name)).collect()
            }
        };
        let field = |column: &Expr| -> SqlResult<Field> {
            let (name, data_type) =
                (column.try_as_col().map_or("", |of| &of.name), column.get_type(source.records.schema())?);
            Ok(Field::new(format!("{name} {}", type_name(&data_type)), data_type, true))
        };
        let mut columns =
            InputColumns::new(&source.records, None, keys.iter().map(|key| Ok((field(key)?.name().clone(), key))))?;
        let key_count = columns.keys().len();
        let version_time =
            gives_versions.then(|| event_time(&source)).transpose()?.map(|time| columns.add(time) - key_count);
        let mut place = |(place, own): (usize, &Arc<Field>)| {
            // FOR SYSTEM_TIME AS OF reads the event time without naming it.
            let is_read = used.contains(&place) || (gives_versions && source.event_time == Some(own.name()));
            is_read.then(|| columns.place_for(source.column(own.name())))
        };
        let sources = site.node.schema().fields().iter().enumerate().map(&mut place).collect();
        let (keys, values) =
            (columns.key_fields(), columns.exprs()[key_count..].iter().map(field).collect::<SqlResult<Vec<_>>>()?);

        let optional = |name: &str, is_wanted: bool, absent: Expr| {
            if is_wanted && source.has(name) { source.column(name) } else { absent }
        };
        let number = |name: &str, is_wanted: bool| cast(optional(name, is_wanted, lit(NONE)), DataType::Int64);
        columns.add(source.column(change::IS_DELETE));
        columns.add(optional(change::IS_CREATE, true, lit(false)));
        for (name, is_wanted) in [
            (change::POSITION, true),
            (change::TRANSACTION, true),
            (change::OFFSET, gives_versions),
            (change::TIME, gives_versions),
        ] {
            columns.add(number(name, is_wanted));
        }
        let (plan, input) = columns.project()?;
        let layout = |leading| KeyedLayout::new(leading, &keys, values.iter().cloned());
        let spec = LastRowSpec {
            source: source.name.to_owned(),
            port: Port { input, parcel: layout(&PARCEL) },
            log: layout(&LOG),
            version_time,
            output: OutputLayout::of_rows(&site.leaf.schema, sources, &site.leaf.lineage)?,
            keys,
            values,
        };
        Ok(PlannedOperator::new(Arc::new(Self(Arc::new(spec))), vec![plan], context.rows, false))
    }
}

fn event_time(source: &ChangeSource) -> SqlResult<Expr> {
    let is_own = |time: &&str| source.has(time) && !source.changes.primary_key.iter().any(|key| key == time);
    let time = source.event_time.filter(is_own).ok_or_else(|| {
        let reason = format!("an as-of join needs to know when each row of {} changed", source.name);
        refusal(
            source.name,
            reason,
            "set its event_time to a column that is no part of its key or of a STRUCT, or to _timestamp",
        )
    })?;
    Ok(source.column(time))
}

impl Operator for LastRow {
    fn ports(&self) -> &[Port] {
        std::slice::from_ref(&self.0.port)
    }

    fn output(&self) -> &OutputLayout {
        &self.0.output
    }

    fn gives_weights(&self) -> bool {
        true
    }

    fn logs(&self) -> &[KeyedLayout] {
        std::slice::from_ref(&self.0.log)
    }

    fn retention(&self) -> String {
        format!(
            "each key's last row {}",
            if self.0.version_time.is_some() { "for good" } else { "until it is deleted" }
        )
    }

    fn signature(&self) -> StateSignature {
        let names = |fields: &[Field]| fields.iter().map(|field| field.name().clone()).collect();
        let operator =
            format!("{} of {}", if self.0.version_time.is_some() { "versions" } else { "rows" }, self.0.source);
        StateSignature { operator, window: None, keys: names(&self.0.keys), values: names(&self.0.values) }
    }

    fn describe_shuffle(&self) -> &'static str {
        "shuffle by key"
    }

    fn timing(&self) -> Option<Timing> {
        None
    }

    fn show_state(&self, logged: &RecordBatch, _: OperatorClock) -> SqlResult<RecordBatch> {
        let is_there = arrow::compute::not(self.0.log.flags(logged, IS_DELETE))?;
        shown_rows(&[("", &self.0.log)], &arrow::compute::filter_record_batch(logged, &is_there)?)
    }

    fn writer(&self, _: u32, _: OperatorClock) -> Box<dyn ShuffleWriter> {
        Box::new(self.clone())
    }

    fn store(&self) -> SqlResult<Box<dyn Store>> {
        Ok(Box::new(LastRowStore::new(&self.0)?))
    }
}

impl ShuffleWriter for LastRow {
    fn write(&mut self, rows: TrackedRows, chunk: Chunk, shuffle: &mut Shuffle) -> SqlResult<()> {
        let (own, leading) = rows.batch.columns().split_at(rows.batch.num_columns() - PARCEL.len());
        let without_nulls = |column: &ArrayRef| match column.null_count() {
            0 => column.clone(),
            _ => int64s(column.as_primitive::<Int64Type>().iter().map(|number| number.unwrap_or(NONE))),
        };
        let columns = leading.iter().map(without_nulls).chain(own.iter().cloned());
        shuffle.send(&self.0.port.parcel.assemble(columns, rows.len())?, chunk.sequence)
    }
}
