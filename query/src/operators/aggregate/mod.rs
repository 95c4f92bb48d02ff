//! GROUP BY with no window that closes: running totals, or in `per-batch` mode the totals of one batch. The bounds of
//! fixed windows are keys like any other here.

mod changing;
mod spec;
mod store;
mod writer;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::internal_err;
use datafusion::logical_expr::LogicalPlan;
use tranche_common::StateSignature;
use tranche_common::job::Mode;

pub(super) use self::changing::ChangingAggregate;
use self::spec::{AggregateSpec, Emit};
use self::store::{AggregateStore, aggregate_batch};
use self::writer::AggregateWriter;
use super::interface::{
    Claim, KeyedLayout, Leading, Operator, OperatorClock, OperatorPlanner, OperatorSite, OutputLayout, Parcels,
    PlanContext, PlannedOperator, Port, Reads, ShuffleWriter, Store, StoreContext, Timing, ValueSets, for_ttl,
};
use super::shared::accumulators::{AccumulatorUse, Accumulators};
use super::shared::grouping::{Grouping, is_outermost, plan_aggregates};
use super::shared::groups::{DistinctCounts, ExpiringGroups};
use crate::error::{SqlResult, refusal};
use crate::rules::{PER_BATCH, silent_keys};
use crate::sql::row_scope::RowScope;

#[derive(Debug)]
pub(super) struct GroupAggregate(Arc<AggregateSpec>);

impl OperatorPlanner for GroupAggregate {
    fn claim(node: &LogicalPlan, context: &PlanContext) -> SqlResult<Option<Claim>> {
        let Some(grouping) = Grouping::of(node)? else { return Ok(None) };
        let claim = if context.input.mode == Mode::PerBatch { Claim::Optional } else { Claim::Required };
        Ok(grouping.needs_operator(context)?.then_some(claim))
    }

    fn plan(site: OperatorSite, context: &PlanContext) -> SqlResult<PlannedOperator> {
        let grouping = Grouping::of_claimed(site.node)?;
        let emit = emit_in(context.input.mode, &grouping, &site)?;
        let (usage, rows) = match emit {
            Emit::Updates => (AccumulatorUse::ReadRepeatedly, RowScope::Updates),
            Emit::AllGroups => (AccumulatorUse::ReadRepeatedly, RowScope::Whole),
            Emit::BatchGroups => (AccumulatorUse::ReadInBatch, RowScope::Whole),
        };
        let (group_by, input) = plan_aggregates(&grouping, None, usage, site.leaf.schema.clone())?;
        let operator = Arc::new(Self(Arc::new(AggregateSpec::new(group_by, emit, context.ttl()))));
        Ok(PlannedOperator::new(operator, vec![input], rows, emit != Emit::BatchGroups))
    }
}

impl Operator for GroupAggregate {
    fn ports(&self) -> &[Port] {
        std::slice::from_ref(&self.0.port)
    }

    fn output(&self) -> &OutputLayout {
        &self.0.group_by.output
    }

    fn logs(&self) -> &[KeyedLayout] {
        if self.0.emit == Emit::BatchGroups { &[] } else { std::slice::from_ref(&self.0.log) }
    }

    fn retention(&self) -> String {
        format!("each group {}", for_ttl(self.0.ttl))
    }

    fn signature(&self) -> StateSignature {
        self.0.group_by.signature("aggregate", None)
    }

    fn describe_shuffle(&self) -> &'static str {
        self.0.group_by.describe_pre_aggregation()
    }

    fn picks_by_order(&self) -> bool {
        self.0.group_by.picks_by_order()
    }

    fn timing(&self) -> Option<Timing> {
        None
    }

    fn reads(&self) -> Reads {
        if self.0.emit == Emit::AllGroups { Reads::Everything } else { Reads::Keys }
    }

    fn alive_after(&self, clock: OperatorClock) -> Option<(Leading, i64)> {
        ExpiringGroups::alive_after(self.0.ttl, clock)
    }

    fn value_sets(&self) -> Option<Arc<dyn ValueSets>> {
        DistinctCounts::of(&self.0.group_by)
    }

    fn after_edit(&self, stored: &RecordBatch, edited: &[String]) -> SqlResult<RecordBatch> {
        self.0.group_by.after_edit(&self.0.log, stored, edited)
    }

    fn shown_schema(&self) -> Option<SchemaRef> {
        None
    }

    fn show_state(&self, logged: &RecordBatch, _: OperatorClock) -> SqlResult<RecordBatch> {
        Accumulators::show(&self.0.group_by, &[], self.0.log.rows(logged))
    }

    fn writer(&self, _: u32, _: OperatorClock) -> Box<dyn ShuffleWriter> {
        Box::new(AggregateWriter::new(&self.0.group_by))
    }

    fn store(&self) -> SqlResult<Box<dyn Store>> {
        Ok(Box::new(AggregateStore::new(&self.0)?))
    }

    fn run_without_state(&self, parcels: Parcels, context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        aggregate_batch(&self.0, parcels, context)
    }
}

/// What the aggregate emits in `mode`, given the plan above it.
fn emit_in(mode: Mode, grouping: &Grouping, site: &OperatorSite) -> SqlResult<Emit> {
    if mode != Mode::PerBatch {
        grouping.check_can_be_state()?;
    }
    match mode {
        Mode::PerBatch => Ok(Emit::BatchGroups),
        Mode::Complete => Ok(Emit::AllGroups),
        Mode::Update if is_outermost(site) => silent_keys::check(site.above).map(|()| Emit::Updates),
        Mode::Changelog => internal_err!("an aggregate of a changelog must take its rows back"),
        Mode::Update => Err(refusal(
            "group",
            "with mode = \"update\" the outer aggregate, DISTINCT or join would count each update of this aggregate anew",
            "use mode = \"changelog\" or \"complete\", or make the inner aggregate one over windows",
        )),
        Mode::Append => Err(refusal(
            if grouping.keys.is_empty() { "select" } else { "group" },
            "an aggregate with no window is never final, and mode = \"append\" writes only final rows",
            format!(
                "set mode = \"update\" for the groups that change, \"changelog\" to take the old rows back too, or \
                 \"complete\" for all groups; or select FROM tumble(...) and GROUP BY window_start, window_end; \
                 {PER_BATCH}"
            ),
        )),
    }
}
