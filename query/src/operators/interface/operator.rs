//! The trait that every operator implements, and what it is planned from.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::LogicalPlan;
use tranche_common::{BatchClock, StateSignature};

use super::clock::{OperatorClock, Timing};
use super::layout::{KeyedLayout, Port};
use super::output::OutputLayout;
use super::store::{Parcels, Store, StoreContext};
use super::writer::ShuffleWriter;
use crate::error::SqlResult;
use crate::input::QueryInput;
use crate::rules::RowScope;
use crate::sql::lineage::TimeBase;

/// A node of the plan that brings rows of one key together. The rows of each [`Port`] go into a [`ShuffleWriter`] in
/// one stage, and come to the [`Store`] in the next as parcels.
///
/// Every call through these traits handles a whole batch of rows.
pub(crate) trait Operator: Debug + Send + Sync {
    /// Whether this operator should run `node`. No operator is needed for any node below.
    fn claim(node: &LogicalPlan, context: &PlanContext) -> SqlResult<Option<Claim>>
    where
        Self: Sized;

    /// Plans a node that this operator has claimed, or refuses the query.
    fn plan(site: OperatorSite, context: &PlanContext) -> SqlResult<PlannedOperator>
    where
        Self: Sized;

    /// One for each input. A port's number is the channel of its parcels.
    fn ports(&self) -> &[Port];

    fn output(&self) -> &OutputLayout;

    /// The columns of deltas and snapshots. Absent if nothing is kept for the next batch.
    fn log(&self) -> Option<&KeyedLayout>;

    /// Checkpoints hold this text, and state is matched to a query by it.
    fn signature(&self) -> StateSignature;

    /// What the stage before the shuffle does, in the words of `tranche check`.
    fn describe_shuffle(&self) -> &'static str;

    /// Absent if the watermark has no bearing on the operator.
    fn timing(&self) -> Option<Timing>;

    /// Whether the store can be given one batch's parcels in several calls.
    fn runs_in_parts(&self) -> bool {
        false
    }

    /// The half before the shuffle, for one attempt of one lane.
    fn writer(&self, port: u32, clock: OperatorClock) -> Box<dyn ShuffleWriter>;

    /// The half after the shuffle, empty.
    fn store(&self) -> SqlResult<Box<dyn Store>>;

    /// Computes a batch's output, if the operator has no [`Self::log`].
    fn run_without_state(&self, parcels: Parcels, context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        self.store()?.advance(parcels, context)
    }
}

impl dyn Operator {
    pub fn keeps_state(&self) -> bool {
        self.log().is_some()
    }

    pub fn clock(&self, clock: BatchClock) -> OperatorClock {
        if !self.keeps_state() {
            return OperatorClock::batch_alone(clock);
        }
        OperatorClock::new(clock, self.timing().map_or(0, |timing| timing.delay))
    }

    pub fn describe(&self) -> String {
        let StateSignature { operator, window, keys, values } = self.signature();
        let listed = |before: &str, items: &[String]| match items {
            [] => String::new(),
            _ => format!("{before}[{}]", items.join(", ")),
        };
        let (values, keys) = (listed(" ", &values), listed(" by ", &keys));
        let window = window.map(|window| format!(", {window}")).unwrap_or_default();
        format!("{operator}{values}{keys}{window}")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Claim {
    /// Only the operator can run the node.
    Required,
    /// The operator only spreads the work. If the plan cannot be cut here, DataFusion runs the node in one lane.
    Optional,
}

/// The job, and what has been cut out of its plan so far.
pub(crate) struct PlanContext<'a> {
    pub input: &'a QueryInput,
    /// The time that the job's watermark follows.
    pub watermark: TimeBase,
    /// What the next operator is given.
    pub rows: RowScope,
    pub operators_below: usize,
}

impl PlanContext<'_> {
    /// `state_ttl`, in microseconds.
    pub fn ttl(&self) -> Option<i64> {
        self.input.state_ttl.map(|ttl| i64::try_from(ttl.as_micros()).unwrap_or(i64::MAX).max(1))
    }
}

/// The place in a plan that an operator takes.
pub(crate) struct OperatorSite<'a> {
    pub node: &'a LogicalPlan,
    /// The rest of the plan, with a leaf in place of `node`.
    pub above: &'a LogicalPlan,
    /// The columns of that leaf.
    pub output: SchemaRef,
}

pub(crate) struct PlannedOperator {
    pub operator: Arc<dyn Operator>,
    /// For each port, the plan that computes its input.
    pub inputs: Vec<LogicalPlan>,
    /// What the plan above is given.
    pub rows: RowScope,
    /// Whether `state_ttl` has a bearing on the state.
    pub uses_ttl: bool,
}
