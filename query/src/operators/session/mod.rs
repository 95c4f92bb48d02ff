//! GROUP BY over the windows of `session`. DataFusion cannot compute their bounds, so this operator runs in every mode.

mod spec;
mod store;
mod writer;

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use datafusion::common::internal_err;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::LogicalPlan;
use tranche_common::StateSignature;
use tranche_common::job::Mode;

use self::spec::{SessionSpec, WINDOW_END, WINDOW_START};
use self::store::SessionStore;
use self::writer::SessionWriter;
use super::interface::{
    Claim, KeyedLayout, Leading, Operator, OperatorClock, OperatorPlanner, OperatorSite, OutputLayout, PlanContext,
    PlannedOperator, Port, ShuffleWriter, Store, Timing, ValueSets,
};
use super::shared::accumulators::{AccumulatorUse, Accumulators};
use super::shared::grouping::{Grouping, WindowKey, is_outermost, plan_aggregates};
use super::shared::groups::DistinctCounts;
use crate::error::{SqlResult, refusal};
use crate::sql::lineage::Windowing;
use crate::sql::row_scope::RowScope;
use crate::sql::window_call::Window;

#[derive(Debug)]
pub(super) struct SessionAggregate {
    spec: Arc<SessionSpec>,
    windowing: Windowing,
    /// False in `per-batch` mode, where every session closes with its batch.
    keeps_state: bool,
}

impl OperatorPlanner for SessionAggregate {
    fn claim(node: &LogicalPlan, _: &PlanContext) -> SqlResult<Option<Claim>> {
        let is_claimed = Grouping::of(node)?.is_some_and(|grouping| sessions(&grouping).is_some());
        Ok(is_claimed.then_some(Claim::Required))
    }

    fn plan(site: OperatorSite, context: &PlanContext) -> SqlResult<PlannedOperator> {
        let grouping = Grouping::of_claimed(site.node)?;
        let Some((key, gap)) = sessions(&grouping) else { return internal_err!("no key is a session's bound") };
        let keeps_state = context.input.mode != Mode::PerBatch;
        if keeps_state {
            grouping.check_can_be_state()?;
            check_only_closed_are_written(context.input.mode, &site)?;
            key.check_closes(context)?;
        }
        let (group_by, input) =
            plan_aggregates(&grouping, Some(key), AccumulatorUse::MergeGroups, site.leaf.schema.clone())?;
        let spec = Arc::new(SessionSpec::new(group_by, gap));
        let operator = Arc::new(Self { spec, windowing: key.windowing.clone(), keeps_state });
        let rows = if keeps_state { RowScope::ClosedWindows } else { RowScope::Whole };
        Ok(PlannedOperator::new(operator, vec![input], rows, false))
    }
}

impl Operator for SessionAggregate {
    fn ports(&self) -> &[Port] {
        std::slice::from_ref(&self.spec.port)
    }

    fn output(&self) -> &OutputLayout {
        &self.spec.group_by.output
    }

    fn logs(&self) -> &[KeyedLayout] {
        if self.keeps_state { std::slice::from_ref(&self.spec.log) } else { &[] }
    }

    fn retention(&self) -> String {
        "each session until the watermark passes its end, and its span for one more gap".to_owned()
    }

    fn signature(&self) -> StateSignature {
        self.spec.group_by.windowed_signature(&self.windowing)
    }

    fn describe_shuffle(&self) -> &'static str {
        self.spec.group_by.describe_pre_aggregation()
    }

    fn picks_by_order(&self) -> bool {
        self.spec.group_by.picks_by_order()
    }

    fn timing(&self) -> Option<Timing> {
        Some(Timing::of_windows(&self.windowing, self.keeps_state))
    }

    fn due_column(&self, _: usize) -> Option<Leading> {
        Some(WINDOW_END)
    }

    /// A session ends with one of the spans that it was merged from.
    fn due(&self, _: usize, end: i64) -> Option<(i64, i64)> {
        Some((end, end))
    }

    fn alive_after(&self, clock: OperatorClock) -> Option<(Leading, i64)> {
        Some((WINDOW_END, clock.closed.saturating_sub(self.spec.gap)))
    }

    fn value_sets(&self) -> Option<Arc<dyn ValueSets>> {
        DistinctCounts::of(&self.spec.group_by)
    }

    fn after_edit(&self, stored: &RecordBatch, edited: &[String]) -> SqlResult<RecordBatch> {
        self.spec.group_by.after_edit(&self.spec.log, stored, edited)
    }

    fn shown_schema(&self) -> Option<SchemaRef> {
        None
    }

    fn show_state(&self, logged: &RecordBatch, clock: OperatorClock) -> SqlResult<RecordBatch> {
        let log = &self.spec.log;
        let is_open = BooleanArray::from_unary(log.times(logged, WINDOW_END), |end| end > clock.closed);
        let open = filter_record_batch(logged, &is_open)?;
        let bounds = [WINDOW_START, WINDOW_END].map(|bound| log.column(&open, bound).clone());
        Accumulators::show(&self.spec.group_by, &bounds, log.rows(&open))
    }

    fn writer(&self, _: u32, clock: OperatorClock) -> Box<dyn ShuffleWriter> {
        Box::new(SessionWriter::new(&self.spec, clock))
    }

    fn store(&self) -> SqlResult<Box<dyn Store>> {
        Ok(Box::new(SessionStore::new(&self.spec)?))
    }
}

/// The refusal of a query that reads a deferred bound even with its hops expanded. Only a session's bound is left then.
pub(crate) fn deferred_bounds_refusal() -> DataFusionError {
    refusal(
        "session",
        "a session's bounds are not known until it closes, so before that they can only be keys of a GROUP BY",
        "GROUP BY window_start, window_end and the key, and use the bounds in SELECT, HAVING or an outer query",
    )
}

/// The key that is a session's bound, and the gap.
fn sessions<'a>(grouping: &'a Grouping) -> Option<(WindowKey<'a>, i64)> {
    let key = grouping.window_key()?;
    let Window::Session { gap } = key.windowing.window else { return None };
    Some((key, gap))
}

fn check_only_closed_are_written(mode: Mode, site: &OperatorSite) -> SqlResult<()> {
    if mode == Mode::Complete || (mode == Mode::Update && is_outermost(site)) {
        let reason = "sessions merge as rows arrive, so a row that was already written could not be taken back";
        return Err(refusal("session", reason, "use mode = \"append\", which writes each session once it has closed"));
    }
    Ok(())
}
