//! GROUP BY and DISTINCT in `changelog` mode. A group that changes gives its old row to be taken back, and its new one.

mod store;
mod writer;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Int64Type, SchemaRef, TimeUnit};
use datafusion::logical_expr::LogicalPlan;
use tranche_common::StateSignature;

use self::store::ChangingStore;
use self::writer::OpenWindowWriter;
use super::writer::AggregateWriter;
use crate::batch::conform;
use crate::error::SqlResult;
use crate::operators::interface::{
    Claim, KeyedLayout, Operator, OperatorClock, OperatorPlanner, OperatorSite, OutputLayout, PlanContext,
    PlannedOperator, Port, Reads, ShuffleWriter, Store, Timing, ValueSets,
};
use crate::operators::shared::accumulators::{AccumulatorUse, Accumulators, GroupBy};
use crate::operators::shared::grouping::{Grouping, is_same, plan_aggregates};
use crate::operators::shared::groups::DistinctCounts;
use crate::sql::bounds::Edge;
use crate::sql::row_scope::RowScope;
use crate::sql::window_call::Window;

/// Cheap to clone.
#[derive(Clone, Debug)]
pub(crate) struct ChangingAggregate {
    group_by: Arc<GroupBy>,
    /// Parcels are logged as they are.
    port: Arc<Port>,
    lifetime: Lifetime,
}

/// How long a group is kept.
#[derive(Clone, Copy, Debug)]
enum Lifetime {
    ForGood,
    WhileItHasRows,
    /// Its row stays in the result when its window closes, and later rows are late.
    WhileOpen(WindowEnd),
}

/// Where a group's keys say that its window ends.
#[derive(Clone, Copy, Debug)]
struct WindowEnd {
    key: usize,
    /// Added to that key.
    shift: i64,
    timing: Timing,
}

impl WindowEnd {
    /// Absent unless the watermark closes the windows of `grouping`.
    fn of(grouping: &Grouping, context: &PlanContext) -> SqlResult<Option<Self>> {
        let closing = grouping.window_key().filter(|key| key.windowing.base == Some(context.watermark));
        let Some(bound) = closing else { return Ok(None) };
        let Window::Fixed(window) = bound.windowing.window else { return Ok(None) };
        let key = grouping.input_columns(None, None)?.keys().iter().position(|key| is_same(key.expr, bound.key));
        let shift = if bound.edge == Edge::Start { window.longest() } else { 0 };
        Ok(key.map(|key| Self { key, shift, timing: Timing::of_windows(bound.windowing, false) }))
    }

    fn times(self, keys: &[ArrayRef]) -> SqlResult<Int64Array> {
        let bounds = &keys[self.key];
        let zone = if let DataType::Timestamp(_, zone) = bounds.data_type() { zone.clone() } else { None };
        let micros =
            conform(conform(bounds.clone(), &DataType::Timestamp(TimeUnit::Microsecond, zone))?, &DataType::Int64)?;
        Ok(micros.as_primitive::<Int64Type>().unary(|bound| bound.saturating_add(self.shift)))
    }
}

impl OperatorPlanner for ChangingAggregate {
    fn claim(node: &LogicalPlan, context: &PlanContext) -> SqlResult<Option<Claim>> {
        Ok((context.is_changelog() && Grouping::of(node)?.is_some_and(|grouping| !grouping.is_distinct_on()))
            .then_some(Claim::Required))
    }

    fn plan(site: OperatorSite, context: &PlanContext) -> SqlResult<PlannedOperator> {
        let (grouping, has_weights) = (Grouping::of_claimed(site.node)?, context.rows == RowScope::Changes);
        let usage = AccumulatorUse::Changing { has_weights };
        let (group_by, input) = plan_aggregates(&grouping, None, usage, site.leaf.schema.clone())?;
        let lifetime = match has_weights {
            _ if group_by.keys.is_empty() => Lifetime::ForGood,
            true => Lifetime::WhileItHasRows,
            false => WindowEnd::of(&grouping, context)?.map_or(Lifetime::ForGood, Lifetime::WhileOpen),
        };
        let operator = Self { port: Arc::new(group_by.port(&[])), group_by: Arc::new(group_by), lifetime };
        Ok(PlannedOperator::new(Arc::new(operator), vec![input], RowScope::Changes, false))
    }
}

impl Operator for ChangingAggregate {
    fn ports(&self) -> &[Port] {
        std::slice::from_ref(&self.port)
    }

    fn output(&self) -> &OutputLayout {
        &self.group_by.output
    }

    fn gives_weights(&self) -> bool {
        true
    }

    fn logs(&self) -> &[KeyedLayout] {
        std::slice::from_ref(&self.port.parcel)
    }

    fn retention(&self) -> String {
        let until = match self.lifetime {
            Lifetime::ForGood => "for good",
            Lifetime::WhileItHasRows => "while it has rows",
            Lifetime::WhileOpen(_) => "until the watermark passes the end of its window",
        };
        format!("each group {until}")
    }

    fn signature(&self) -> StateSignature {
        let window = self.timing().map(|_| "while its window is open".to_owned());
        self.group_by.signature("changing aggregate", window)
    }

    fn describe_shuffle(&self) -> &'static str {
        self.group_by.describe_pre_aggregation()
    }

    fn picks_by_order(&self) -> bool {
        self.group_by.picks_by_order()
    }

    fn timing(&self) -> Option<Timing> {
        if let Lifetime::WhileOpen(end) = self.lifetime { Some(end.timing) } else { None }
    }

    /// With no keys there is a row before any has come, so the store must know whether it has given that.
    fn reads(&self) -> Reads {
        if self.group_by.keys.is_empty() { Reads::Everything } else { Reads::Keys }
    }

    fn value_sets(&self) -> Option<Arc<dyn ValueSets>> {
        DistinctCounts::of(&self.group_by)
    }

    fn shown_schema(&self) -> Option<SchemaRef> {
        None
    }

    fn show_state(&self, logged: &RecordBatch, _: OperatorClock) -> SqlResult<RecordBatch> {
        Accumulators::show(&self.group_by, &[], self.port.parcel.rows(logged))
    }

    fn writer(&self, _: u32, clock: OperatorClock) -> Box<dyn ShuffleWriter> {
        match self.lifetime {
            Lifetime::WhileOpen(end) => Box::new(OpenWindowWriter::new(&self.group_by, end, clock)),
            _ => Box::new(AggregateWriter::new(&self.group_by)),
        }
    }

    fn store(&self) -> SqlResult<Box<dyn Store>> {
        Ok(Box::new(ChangingStore::new(self)?))
    }
}
