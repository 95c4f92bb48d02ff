//! The trait that every operator implements, and what it is planned from.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::{Expr, LogicalPlan};
use tranche_common::job::Mode;
use tranche_common::{BatchClock, StateSignature};

use super::clock::{OperatorClock, Timing};
use super::layout::{KeyedLayout, Leading, Port};
use super::output::OutputLayout;
use super::shown::{shown_rows, shown_schema};
use super::store::{Parcels, Store, StoreContext};
use super::value_sets::ValueSets;
use super::writer::ShuffleWriter;
use crate::error::SqlResult;
use crate::input::QueryInput;
use crate::sql::leaf::Leaf;
use crate::sql::lineage::{Lineage, TimeBase};
use crate::sql::optimizer::PlanOptimizer;
use crate::sql::row_scope::RowScope;
use crate::sql::window_call::span;

/// Finds the nodes of a plan that an [`Operator`] runs.
pub(crate) trait OperatorPlanner {
    /// Whether this operator should run `node`. No operator is needed for any node below.
    fn claim(node: &LogicalPlan, context: &PlanContext) -> SqlResult<Option<Claim>>;

    /// Plans a node that this operator has claimed, or refuses the query.
    fn plan(site: OperatorSite, context: &PlanContext) -> SqlResult<PlannedOperator>;
}

/// A node of the plan that brings rows of one key together. The rows of each [`Port`] go into a [`ShuffleWriter`] in
/// one stage, and come to the [`Store`] in the next as parcels.
///
/// Every call through these traits handles a whole batch of rows.
pub(crate) trait Operator: Debug + Send + Sync {
    /// One for each input. A port's number is the channel of its parcels.
    fn ports(&self) -> &[Port];

    fn output(&self) -> &OutputLayout;

    /// Whether each row of output has its [weight](super::weights) after the columns of [`Self::output`].
    fn gives_weights(&self) -> bool {
        false
    }

    /// A plan that reads only tables, if its rows come to the store in place of parcels. Each leads with a digest of
    /// them all.
    fn table(&self) -> Option<&LogicalPlan> {
        None
    }

    /// The layouts of the batches in deltas and snapshots. None if nothing is kept for the next batch.
    fn logs(&self) -> &[KeyedLayout];

    /// What is kept and for how long, to follow the word "keeps".
    fn retention(&self) -> String;

    /// Whether whole rows wait for the watermark, so that state grows with the lead of the fastest partition.
    fn holds_rows(&self) -> bool {
        false
    }

    /// Checkpoints hold this text, and state is matched to a query by it.
    fn signature(&self) -> StateSignature;

    /// What the stage before the shuffle does, in the words of `tranche check`.
    fn describe_shuffle(&self) -> &'static str;

    /// Absent if the watermark has no bearing on the operator.
    fn timing(&self) -> Option<Timing>;

    /// Whether the order in which rows come decides which of them a result is made of.
    fn picks_by_order(&self) -> bool {
        false
    }

    /// What a batch needs of the state that is not in memory.
    fn reads(&self) -> Reads {
        Reads::Keys
    }

    /// The column of `logs()[log]` by which its rows come due. Files hold each block's range of it, so it never changes.
    fn due_column(&self, _log: usize) -> Option<Leading> {
        None
    }

    /// The first and the last watermark at which a row with `time` in its [`Self::due_column`] may give output. Neither
    /// falls as `time` rises. Absent if the rows of that log give none by themselves.
    fn due(&self, _log: usize, _time: i64) -> Option<(i64, i64)> {
        None
    }

    /// The least watermark after this one at which any row may come due.
    fn due_after(&self, watermark: i64) -> i64 {
        watermark.saturating_add(1)
    }

    /// A column of the log and a time, if a key has ended once none of its rows is later than that. It is for stores
    /// that cannot tell from a row alone.
    fn alive_after(&self, _clock: OperatorClock) -> Option<(Leading, i64)> {
        None
    }

    /// Absent if a key's state cannot be cut smaller.
    fn value_sets(&self) -> Option<Arc<dyn ValueSets>> {
        None
    }

    /// A batch of a file that was written before these aggregates were added or dropped, with today's columns.
    fn after_edit(&self, stored: &RecordBatch, _edited: &[String]) -> SqlResult<RecordBatch> {
        Ok(stored.clone())
    }

    /// The columns of [`Self::show_state`]. Absent if they are those of the output.
    fn shown_schema(&self) -> Option<SchemaRef> {
        Some(shown_schema(&[("", &self.logs()[0])]))
    }

    /// A batch of [`Store::export`], as `tranche state` shows it.
    fn show_state(&self, logged: &RecordBatch, _clock: OperatorClock) -> SqlResult<RecordBatch> {
        shown_rows(&[("", &self.logs()[0])], logged)
    }

    /// The half before the shuffle, for one attempt of one lane.
    fn writer(&self, port: u32, clock: OperatorClock) -> Box<dyn ShuffleWriter>;

    /// The half after the shuffle, empty.
    fn store(&self) -> SqlResult<Box<dyn Store>>;

    /// Computes a batch's output, if the operator has no [`Self::logs`].
    fn run_without_state(&self, parcels: Parcels, context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        let mut store = self.store()?;
        let mut output = store.advance(parcels, context)?;
        while store.has_more() {
            let slice = store.resume(context)?;
            slice.iter().for_each(|rows| context.hold(rows.columns()));
            context.reserve(store.bytes())?;
            output.extend(slice);
        }
        Ok(output)
    }
}

impl dyn Operator + '_ {
    pub fn keeps_state(&self) -> bool {
        !self.logs().is_empty()
    }

    /// The place of the layout that a logged batch claims to have. The operator keeps state.
    pub fn log_of(&self, logged: &RecordBatch) -> usize {
        self.logs().iter().position(|log| log.leads(logged)).unwrap_or(0)
    }

    pub fn has_keys(&self) -> bool {
        self.ports()[0].parcel.has_keys()
    }

    pub fn clock(&self, clock: BatchClock) -> OperatorClock {
        if !self.keeps_state() {
            return OperatorClock::batch_alone(clock);
        }
        OperatorClock::new(clock, self.timing().map_or(0, |timing| timing.delay))
    }

    pub fn describe(&self) -> String {
        self.signature().to_string()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reads {
    /// All rows of the batch's keys, and of each key that has a row which is due.
    Keys,
    /// Only the rows that are due.
    DueRows,
    Everything,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Claim {
    /// Only the operator can run the node.
    Required,
    /// The operator only spreads the work. If the plan cannot be cut here, DataFusion runs the node in one lane.
    Optional,
}

/// The job, as one node of its plan sees it.
pub(crate) struct PlanContext<'a> {
    pub input: &'a QueryInput,
    pub optimizer: &'a PlanOptimizer<'a>,
    /// The time that the job's watermark follows.
    pub watermark: TimeBase,
    /// What the node is given.
    pub rows: RowScope,
    /// No operator has been cut out yet.
    pub is_first: bool,
}

impl PlanContext<'_> {
    pub fn is_changelog(&self) -> bool {
        self.input.mode == Mode::Changelog
    }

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
    pub leaf: &'a Leaf,
}

pub(crate) struct PlannedOperator {
    pub operator: Arc<dyn Operator>,
    /// For each port, the plan that computes its input.
    pub inputs: Vec<LogicalPlan>,
    /// What the plan above is given.
    pub rows: RowScope,
    /// Whether `state_ttl` has a bearing on the state.
    pub uses_ttl: bool,
    /// That of the output's columns, where it differs from what the node's own says.
    pub lineage: Option<Vec<Lineage>>,
    /// A part of the node's work that is left to the plan above.
    pub filter: Option<Expr>,
}

impl PlannedOperator {
    pub fn new(operator: Arc<dyn Operator>, inputs: Vec<LogicalPlan>, rows: RowScope, uses_ttl: bool) -> Self {
        Self { operator, inputs, rows, uses_ttl, lineage: None, filter: None }
    }
}

/// The end of an [`Operator::retention`] for state that no watermark ends.
pub(crate) fn for_ttl(ttl: Option<i64>) -> String {
    ttl.map_or("for good, unless state_ttl is set".to_owned(), |ttl| format!("for state_ttl, {}", span(ttl)))
}
