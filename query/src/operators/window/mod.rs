//! GROUP BY over the windows of `tumble` or `hop`, which the watermark closes.

mod by_time;
mod panes;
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

use self::spec::{Emit, PANE, PANES, WINDOW_START, WindowSpec};
use self::store::WindowStore;
use self::writer::WindowWriter;
use super::interface::{
    Claim, KeyedLayout, Leading, Operator, OperatorClock, OperatorPlanner, OperatorSite, OutputLayout, PlanContext,
    PlannedOperator, Port, Reads, ShuffleWriter, Store, Timing, ValueSets,
};
use super::shared::accumulators::{AccumulatorUse, Accumulators};
use super::shared::grouping::{Grouping, WindowKey, is_outermost, plan_aggregates};
use super::shared::groups::DistinctCounts;
use crate::error::SqlResult;
use crate::rules::silent_keys;
use crate::sql::lineage::Windowing;
use crate::sql::row_scope::RowScope;
use crate::sql::window_call::Window;
use crate::window::FixedWindow;

#[derive(Debug)]
pub(super) struct WindowAggregate {
    spec: Arc<WindowSpec>,
    windowing: Windowing,
}

impl OperatorPlanner for WindowAggregate {
    fn claim(node: &LogicalPlan, context: &PlanContext) -> SqlResult<Option<Claim>> {
        let Some(grouping) = Grouping::of(node)? else { return Ok(None) };
        let windows_close = matches!(context.input.mode, Mode::Append | Mode::Update);
        let is_claimed = windows_close && fixed_windows(&grouping).is_some() && grouping.needs_operator(context)?;
        Ok(is_claimed.then_some(Claim::Required))
    }

    fn plan(site: OperatorSite, context: &PlanContext) -> SqlResult<PlannedOperator> {
        let grouping = Grouping::of_claimed(site.node)?;
        let Some((key, window)) = fixed_windows(&grouping) else { return internal_err!("no key is a window's bound") };
        grouping.check_can_be_state()?;
        key.check_closes(context)?;
        let (emit, usage, rows) = if context.input.mode == Mode::Update && is_outermost(&site) {
            silent_keys::check(site.above)?;
            (Emit::Updates, AccumulatorUse::ReadRepeatedly, RowScope::Updates)
        } else {
            (Emit::ClosedWindows, AccumulatorUse::ReadAtEnd, RowScope::ClosedWindows)
        };
        let (group_by, input) = plan_aggregates(&grouping, Some(key), usage, site.leaf.schema.clone())?;
        let spec = Arc::new(WindowSpec::new(group_by, emit, window, key.windowing.is_deferred, key.edge));
        let operator = Arc::new(Self { spec, windowing: key.windowing.clone() });
        Ok(PlannedOperator::new(operator, vec![input], rows, false))
    }
}

impl Operator for WindowAggregate {
    fn ports(&self) -> &[Port] {
        std::slice::from_ref(&self.spec.port)
    }

    fn output(&self) -> &OutputLayout {
        &self.spec.group_by.output
    }

    fn logs(&self) -> &[KeyedLayout] {
        &self.spec.logs
    }

    fn retention(&self) -> String {
        "each window's groups until the watermark passes its end".to_owned()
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
        Some(Timing::of_windows(&self.windowing, self.spec.emit == Emit::ClosedWindows))
    }

    fn reads(&self) -> Reads {
        if self.spec.emit == Emit::ClosedWindows { Reads::DueRows } else { Reads::Keys }
    }

    fn due_column(&self, log: usize) -> Option<Leading> {
        Some(if log == PANES { PANE } else { WINDOW_START })
    }

    fn due(&self, log: usize, start: i64) -> Option<(i64, i64)> {
        let window = self.spec.window;
        Some(match log {
            PANES => (start.saturating_add(1), window.end(window.last_start(start))),
            _ => (window.end(start), window.end(start)),
        })
    }

    fn due_after(&self, watermark: i64) -> i64 {
        let window = self.spec.window;
        let next_start = || window.last_start(watermark.saturating_sub(window.size)).saturating_add(window.slide);
        let is_even = window.is_even() && watermark > i64::MIN / 2;
        if is_even { window.end(next_start()) } else { watermark.saturating_add(1) }
    }

    fn value_sets(&self) -> Option<Arc<dyn ValueSets>> {
        DistinctCounts::of(&self.spec.group_by)
    }

    fn after_edit(&self, stored: &RecordBatch, edited: &[String]) -> SqlResult<RecordBatch> {
        self.spec.group_by.after_edit(&self.spec.logs[self.spec.log_of(stored)], stored, edited)
    }

    fn shown_schema(&self) -> Option<SchemaRef> {
        None
    }

    /// A pane is shown with its own bounds.
    fn show_state(&self, logged: &RecordBatch, _: OperatorClock) -> SqlResult<RecordBatch> {
        let (place, window) = (self.spec.log_of(logged), self.spec.window);
        let log = &self.spec.logs[place];
        let starts = log.times(logged, if place == PANES { PANE } else { WINDOW_START });
        let ends = window
            .map(starts, |start| if place == PANES { start.saturating_add(window.pane()) } else { window.end(start) });
        Accumulators::show(&self.spec.group_by, &[Arc::new(starts.clone()), Arc::new(ends)], log.rows(logged))
    }

    fn writer(&self, _: u32, clock: OperatorClock) -> Box<dyn ShuffleWriter> {
        Box::new(WindowWriter::new(&self.spec, clock))
    }

    fn store(&self) -> SqlResult<Box<dyn Store>> {
        Ok(Box::new(WindowStore::new(&self.spec)))
    }
}

fn fixed_windows<'a>(grouping: &'a Grouping) -> Option<(WindowKey<'a>, FixedWindow)> {
    let key = grouping.window_key()?;
    let Window::Fixed(window) = key.windowing.window else { return None };
    Some((key, window))
}
