//! Functions with `OVER (PARTITION BY ... ORDER BY` the event time`)`. A row waits until the watermark has passed it,
//! so that all rows before it are there, and then comes out with its results.
//!
//! | module | job |
//! |---|---|
//! | `planner`, `calls`, `frame` | read the calls, or refuse them |
//! | `state`, `partition` | the kept rows, what each key remembers, and their log |
//! | `store`, `functions`, `sliding` | a batch's work |
//! | `changing` | any OVER in `changelog` mode, where no row waits |

mod calls;
mod changing;
mod frame;
mod functions;
mod partition;
mod planner;
mod sliding;
mod spec;
mod state;
mod store;
mod writer;

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use tranche_common::StateSignature;

pub(super) use self::changing::ChangingOver;
pub(super) use self::planner::call_in;
use self::spec::{OverSpec, ROWS, TIME};
use self::store::OverStore;
use self::writer::OverWriter;
use super::interface::{
    Claim, KeyedLayout, Leading, Operator, OperatorClock, OperatorPlanner, OperatorSite, OutputLayout, PlanContext,
    PlannedOperator, Port, ShuffleWriter, Store, Timing,
};
use crate::error::SqlResult;
use crate::rules;
use crate::sql::lineage::TimeBase;
use crate::sql::row_scope::RowScope;

#[derive(Debug)]
pub(super) struct OverTime {
    spec: Arc<OverSpec>,
    /// That of the time that rows are ordered by.
    delay: i64,
    signature: StateSignature,
    retention: String,
}

impl OperatorPlanner for OverTime {
    fn claim(node: &LogicalPlan, context: &PlanContext) -> SqlResult<Option<Claim>> {
        let LogicalPlan::Window(window) = node else { return Ok(None) };
        let is_within_a_window = context.rows == RowScope::ClosedWindows && rules::stays_within_a_window(node)?;
        let is_claimed = context.rows.only_appends() && !is_within_a_window && planner::is_by_time(window)?;
        Ok(is_claimed.then_some(Claim::Required))
    }

    fn plan(site: OperatorSite, context: &PlanContext) -> SqlResult<PlannedOperator> {
        planner::plan(&site, context)
    }
}

impl Operator for OverTime {
    fn ports(&self) -> &[Port] {
        std::slice::from_ref(&self.spec.port)
    }

    fn output(&self) -> &OutputLayout {
        &self.spec.output
    }

    fn logs(&self) -> &[KeyedLayout] {
        &self.spec.logs
    }

    fn retention(&self) -> String {
        self.retention.clone()
    }

    fn holds_rows(&self) -> bool {
        true
    }

    fn signature(&self) -> StateSignature {
        self.signature.clone()
    }

    fn describe_shuffle(&self) -> &'static str {
        if self.spec.keys.is_empty() { "gather" } else { "shuffle by key" }
    }

    fn timing(&self) -> Option<Timing> {
        Some(Timing { base: Some(TimeBase::Event), delay: self.delay, waits_for_watermark: true })
    }

    fn due_column(&self, log: usize) -> Option<Leading> {
        (log == ROWS).then_some(TIME)
    }

    fn due(&self, log: usize, time: i64) -> Option<(i64, i64)> {
        (log == ROWS).then(|| (time.saturating_add(1), time.saturating_add(1)))
    }

    fn writer(&self, _: u32, clock: OperatorClock) -> Box<dyn ShuffleWriter> {
        Box::new(OverWriter::new(&self.spec, clock))
    }

    fn store(&self) -> SqlResult<Box<dyn Store>> {
        Ok(Box::new(OverStore::new(&self.spec)?))
    }
}
