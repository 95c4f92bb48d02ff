//! Joins with a stream on both sides. Both are shuffled by their keys, and each keeps the rows that the other may still
//! match.
//!
//! | module | job |
//! |---|---|
//! | `condition`, `time_bounds` | read keys, bounds and the rest out of ON |
//! | `columns`, `planner`, `refusals`, `lineage` | decide what each side keeps and for how long, and what the output's times are worth |
//! | `writer` | drops late rows, and those that can never match |
//! | `state`, `side` | the kept rows, and their log |
//! | `pairs`, `as_of`, `output` | a batch's work, for a join of all pairs and for one of each row to a version |
//! | `changing` | a join in `changelog` mode that takes rows back |

mod as_of;
mod changing;
mod columns;
mod condition;
mod lineage;
mod output;
mod pairs;
mod planner;
mod refusals;
mod side;
mod spec;
mod state;
mod time_bounds;
mod writer;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::LogicalPlan;
use tranche_common::StateSignature;

use self::as_of::AsOfStore;
pub(super) use self::changing::ChangingJoin;
use self::condition::Condition;
use self::pairs::PairStore;
use self::spec::{EXPIRY, JoinSpec, LEFT, RIGHT, Retention};
use self::writer::JoinWriter;
use super::interface::{
    Claim, KeyedLayout, Leading, Operator, OperatorClock, OperatorPlanner, OperatorSite, OutputLayout, PlanContext,
    PlannedOperator, Port, ShuffleWriter, Store, Timing, shown_rows, shown_schema,
};
use crate::error::SqlResult;
use crate::sql::flow::{flowing_leaves, joins_streams};
use crate::sql::lineage::TimeBase;
use crate::sql::row_scope::RowScope;

#[derive(Debug)]
pub(super) struct StreamJoin {
    spec: Arc<JoinSpec>,
    signature: StateSignature,
    /// Absent for a join of closed windows, whose rows meet within one batch.
    retention: Option<String>,
}

impl OperatorPlanner for StreamJoin {
    fn claim(node: &LogicalPlan, context: &PlanContext) -> SqlResult<Option<Claim>> {
        let is_lateral = node.inputs().iter().any(|input| matches!(input, LogicalPlan::Subquery(_)));
        if !joins_streams(node) || context.rows == RowScope::Whole || is_lateral {
            return Ok(None);
        }
        // One operator's windows that are joined to themselves are gathered, and stored state has no stage for the join.
        let leaves = flowing_leaves(node);
        if context.rows == RowScope::ClosedWindows && leaves.iter().all(|leaf| leaf.input == leaves[0].input) {
            let condition = Condition::of(node)?;
            if condition.joins_closed_windows || condition.bounds.iter().all(Option::is_none) {
                return Ok(None);
            }
        }
        Ok(Some(Claim::Required))
    }

    fn plan(site: OperatorSite, context: &PlanContext) -> SqlResult<PlannedOperator> {
        planner::plan(&site, context)
    }
}

impl Operator for StreamJoin {
    fn ports(&self) -> &[Port] {
        &self.spec.ports
    }

    fn output(&self) -> &OutputLayout {
        &self.spec.output
    }

    fn logs(&self) -> &[KeyedLayout] {
        if self.retention.is_some() { &self.spec.logs } else { &[] }
    }

    fn retention(&self) -> String {
        self.retention.clone().unwrap_or_default()
    }

    fn holds_rows(&self) -> bool {
        self.timing().is_some()
    }

    fn signature(&self) -> StateSignature {
        self.signature.clone()
    }

    fn describe_shuffle(&self) -> &'static str {
        if self.spec.keys.is_empty() { "gather" } else { "shuffle by key" }
    }

    /// Each side has a delay of its own.
    fn timing(&self) -> Option<Timing> {
        let sides = &self.spec.sides;
        let waits_for_watermark = self.spec.is_as_of() || sides.iter().any(|side| side.gives_unmatched);
        let is_timed = self.retention.is_some() && sides.iter().any(|side| side.late_delay.is_some());
        is_timed.then_some(Timing { base: Some(TimeBase::Event), delay: 0, waits_for_watermark })
    }

    fn due_column(&self, log: usize) -> Option<Leading> {
        [LEFT, RIGHT].contains(&log).then_some(EXPIRY)
    }

    fn due(&self, log: usize, expiry: i64) -> Option<(i64, i64)> {
        let side =
            self.spec.sides.get(log).filter(|side| side.gives_unmatched || (log == LEFT && self.spec.is_as_of()))?;
        let Retention::Bounded { delay, .. } = side.retention else { return None };
        let due = expiry.saturating_add(delay).saturating_add(1);
        Some((due, due))
    }

    fn shown_schema(&self) -> Option<SchemaRef> {
        Some(shown_schema(&self.spec.sides_by_name()))
    }

    fn show_state(&self, logged: &RecordBatch, _: OperatorClock) -> SqlResult<RecordBatch> {
        shown_rows(&self.spec.sides_by_name(), logged)
    }

    fn writer(&self, port: u32, clock: OperatorClock) -> Box<dyn ShuffleWriter> {
        Box::new(JoinWriter::new(&self.spec, port as usize, clock))
    }

    fn store(&self) -> SqlResult<Box<dyn Store>> {
        Ok(match self.spec.sides[RIGHT].retention {
            Retention::Versions { .. } => Box::new(AsOfStore::new(&self.spec)?),
            _ => Box::new(PairStore::new(&self.spec)?),
        })
    }
}
