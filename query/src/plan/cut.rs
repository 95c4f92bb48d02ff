//! Cuts a plan into stages, from the sources up.
//!
//! Keyed operators are cut out of the plan as the user wrote it, and only the parts between them are optimized, so
//! what state means never depends on the optimizer.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Distinct, LogicalPlan};
use tranche_common::job::{Mode, Order};

use super::flow::{any_node, flows, streams};
use super::grouping::Grouping;
use super::lineage::{TimeBase, Windowing};
use super::operator::Emit;
use super::rules::{self, PER_BATCH, Rows};
use super::{Branch, Receiver, Sender, Stage, silence};
use crate::QueryInput;
use crate::error::{SqlResult, refusal};
use crate::sql::digits::Literals;
use crate::sql::leaf::{Input, Leaf};
use crate::sql::local_time::LocalTimes;
use crate::sql::{decimals, float_keys, optimizer};
use crate::window::Window;

pub(super) fn cut(input: &QueryInput, session: &SessionState, mut plan: LogicalPlan) -> SqlResult<Vec<Stage>> {
    if !flows(&plan) {
        let source = input.sources.first().map_or("SOURCE", |source| &source.name);
        return Err(refusal("select", "the query reads no source", format!("select FROM {source}")));
    }
    rules::check_output_names(&plan)?;
    rules::check_unnests(&plan)?;
    let local_times = LocalTimes::of(&plan)?;
    let mut cutter = Cutter {
        input,
        session,
        literals: exact_literals(input, &plan)?,
        watermark: watermark_base(&plan),
        stages: Vec::new(),
        receiver: Some(Receiver::Kafka),
        rows: if input.mode == Mode::PerBatch { Rows::Whole } else { Rows::Stream },
        operators: 0,
    };
    while let Some(rest) = cutter.cut_next_operator(&plan)? {
        plan = rest;
    }
    cutter.finish(plan, &local_times)
}

fn exact_literals(input: &QueryInput, plan: &LogicalPlan) -> SqlResult<Option<Literals>> {
    let literals = Literals::of(&input.sql);
    let has_old_state = input.may_have_float_keys && input.mode != Mode::PerBatch;
    if has_old_state && float_keys::differ(&decimals::make_exact(plan.clone(), &literals)?) {
        tracing::warn!(
            "this job began under 0.1.0, and a key of its state is computed with decimal fractions, so the query keeps that \
             release's inexact arithmetic; for exact results, start a new job"
        );
        return Ok(None);
    }
    Ok(Some(literals))
}

/// A job has one watermark. It is the batch time if any aggregate or DISTINCT is over windows on `now()`.
fn watermark_base(plan: &LogicalPlan) -> TimeBase {
    let is_on_now = |node: &LogicalPlan| Grouping::of(node).ok().flatten().is_some_and(|grouping| grouping.is_on_now());
    if any_node(plan, is_on_now) { TimeBase::Batch } else { TimeBase::Event }
}

struct Cutter<'a> {
    input: &'a QueryInput,
    session: &'a SessionState,
    /// Absent if the query is computed as 0.1.0 did.
    literals: Option<Literals>,
    watermark: TimeBase,
    stages: Vec<Stage>,
    /// Of the stage that is being filled.
    receiver: Option<Receiver>,
    rows: Rows,
    operators: usize,
}

impl Cutter<'_> {
    /// Makes stages of all below the lowest keyed operator, and returns what is above it.
    fn cut_next_operator(&mut self, plan: &LogicalPlan) -> SqlResult<Option<LogicalPlan>> {
        let Some(grouping) = self.lowest_grouping(plan)? else { return Ok(None) };
        let leaf = Leaf::standing_for(Input::Stage(self.operators), grouping.node)?;
        // A common table that is used twice is computed once.
        let replace = |node: LogicalPlan| {
            Ok(if node == *grouping.node { Transformed::yes(leaf.in_place_of(&node)?) } else { Transformed::no(node) })
        };
        let rest = plan.clone().transform_down_with_subqueries(replace).data()?;
        let is_optional = self.input.mode == Mode::PerBatch && !is_session(&grouping);
        let is_bypassed =
            |node: &LogicalPlan| Leaf::of(node).is_some_and(|other| other.flows() && other.input != leaf.input);
        if any_node(&rest, is_bypassed) {
            return if is_optional { Ok(None) } else { Err(bypassed(grouping.node)) };
        }

        let emit = self.emit(&grouping, &rest)?;
        if emit == Emit::Updates {
            silence::check(&rest)?;
        }
        let ttl = self.input.state_ttl.map(|ttl| i64::try_from(ttl.as_micros()).unwrap_or(i64::MAX).max(1));
        let (operator, feeder) = grouping.plan(emit, ttl, self.watermark, leaf.schema.clone())?;
        let feeder = self.optimize(feeder)?;
        if is_optional && !streams(&feeder) {
            return Ok(None);
        }
        let lateness = self.input.sources.iter().map(|source| source.lateness).max();
        let operator = Arc::new(operator.with_lateness(lateness));
        self.add_stages(feeder, operator.input.clone(), Sender::Keyed(operator.clone()))?;
        self.receiver = Some(Receiver::Keyed(operator));
        self.operators += 1;
        self.rows = match emit {
            Emit::FirstRows => self.rows,
            Emit::ClosedWindows => Rows::ClosedWindows,
            Emit::Updates => Rows::Updates,
            Emit::AllGroups | Emit::BatchGroups => Rows::Whole,
        };
        Ok(Some(rest))
    }

    fn lowest_grouping<'p>(&self, plan: &'p LogicalPlan) -> SqlResult<Option<Grouping<'p>>> {
        if !flows(plan) || matches!(plan, LogicalPlan::Subquery(_) | LogicalPlan::RecursiveQuery(_)) {
            return Ok(None);
        }
        for input in plan.inputs() {
            if let Some(grouping) = self.lowest_grouping(input)? {
                return Ok(Some(grouping));
            }
        }
        let Some(grouping) = Grouping::of(plan)? else { return Ok(None) };
        let needs_operator = match self.rows {
            _ if is_session(&grouping) => true,
            // DataFusion can run it, but the first one is worth spreading over the cluster.
            Rows::Whole => {
                let is_distinct_on = matches!(plan, LogicalPlan::Distinct(Distinct::On(_)));
                self.operators == 0 && !is_distinct_on && !grouping.has_grouping_sets()
            }
            Rows::ClosedWindows => grouping.windowing().is_some() || !rules::stays_within_a_window(plan)?,
            Rows::Stream | Rows::Updates => true,
        };
        Ok(needs_operator.then_some(grouping))
    }

    /// What the operator emits in this mode, given the plan above it.
    fn emit(&self, grouping: &Grouping, rest: &LogicalPlan) -> SqlResult<Emit> {
        let mode = self.input.mode;
        if mode == Mode::PerBatch {
            return Ok(Emit::BatchGroups);
        }
        if grouping.has_grouping_sets() {
            let reason = "ROLLUP, CUBE and GROUPING SETS are not supported across batches";
            let remedy = "GROUP BY all the columns in a subquery and roll that up with mode = \"complete\"";
            return Err(refusal("group", reason, remedy));
        }
        let is_distinct_on = match grouping.node {
            LogicalPlan::Distinct(Distinct::On(node)) if node.sort_expr.is_some() => {
                let reason = "DISTINCT ON keeps the first row to arrive, so it cannot follow an ORDER BY on a stream";
                let remedy =
                    "remove ORDER BY, or GROUP BY the key with first_value(x ORDER BY ...) and mode = \"update\"";
                return Err(refusal("order", reason, remedy));
            }
            node => matches!(node, LogicalPlan::Distinct(Distinct::On(_))),
        };
        let windowing = grouping.windowing();
        if is_distinct_on || (grouping.aggregates.is_empty() && windowing.is_none() && mode != Mode::Complete) {
            return Ok(Emit::FirstRows);
        }
        let is_last = !any_node(rest, |node| flows(node) && !matches!(Grouping::of(node), Ok(None)));
        match (mode, windowing) {
            (Mode::Complete | Mode::Update, _) if is_session(grouping) && (is_last || mode == Mode::Complete) => {
                let reason = "sessions merge as rows arrive, so a row that was already written could not be taken back";
                Err(refusal("session", reason, "use mode = \"append\", which writes each session once it has closed"))
            }
            (Mode::Complete, _) => Ok(Emit::AllGroups),
            (_, Some(windowing)) => {
                self.check_closes(windowing)?;
                Ok(if mode == Mode::Update && is_last { Emit::Updates } else { Emit::ClosedWindows })
            }
            (Mode::Update, None) if is_last => Ok(Emit::Updates),
            (Mode::Update, None) => Err(refusal(
                "group",
                "with mode = \"update\" the outer aggregate or DISTINCT would count each update of the inner one anew",
                "use mode = \"complete\", or make the inner aggregate one over windows",
            )),
            (_, None) => Err(refusal(
                if grouping.keys.is_empty() { "select" } else { "group" },
                "an aggregate with no window is never final, and mode = \"append\" writes only final rows",
                format!(
                    "set mode = \"update\" for the groups that change, or \"complete\" for all groups; or select FROM \
                     tumble(...) and GROUP BY window_start, window_end; {PER_BATCH}"
                ),
            )),
        }
    }

    fn check_closes(&self, windowing: &Windowing) -> SqlResult<()> {
        let (function, time) = (windowing.window.function(), &windowing.time);
        match windowing.base {
            Some(base) if base == self.watermark => Ok(()),
            Some(_) => Err(refusal(
                function,
                "the query has windows on both now() and the event time, and a job has one watermark",
                "put all windows on one of them",
            )),
            None if self.rows == Rows::ClosedWindows => Err(refusal(
                function,
                format!("these windows would never close, because no watermark follows {time}"),
                "window on the inner window_end, or on the window_start of an inner tumble or hop",
            )),
            None => Err(refusal(
                function,
                format!("these windows would never close, because {time} is not the event time of every source"),
                "name the column as event_time in each [source] and window on it unchanged, or window on now()",
            )),
        }
    }

    fn optimize(&self, plan: LogicalPlan) -> SqlResult<LogicalPlan> {
        rules::check_bounds_resolved(&plan)?;
        let plan = match &self.literals {
            Some(literals) => decimals::make_exact(plan, literals)?,
            None => plan,
        };
        optimizer::optimize(self.session, plan, &self.input.functions)
    }

    /// Ends the current stage with `plan`, gathering rows into one more stage if some of it does not stream.
    fn add_stages(&mut self, plan: LogicalPlan, schema: SchemaRef, sender: Sender) -> SqlResult<()> {
        rules::check(&plan, self.rows)?;
        if streams(&plan) {
            return self.end_stage(vec![Branch { plan, schema }], sender);
        }
        let result = Leaf::standing_for(Input::Stage(self.operators), &plan)?.scan_as("gathered")?;
        let mut branches: Vec<Branch> = Vec::new();
        let gathered = plan.transform_down_with_subqueries(|node| {
            if !streams(&node) {
                return Ok(Transformed::no(node));
            }
            let leaf = Leaf::standing_for(Input::Channel(branches.len() as u32), &node)?;
            let stand_in = leaf.in_place_of(&node)?;
            branches.push(Branch { plan: node, schema: leaf.schema.clone() });
            Ok(Transformed::new(stand_in, true, TreeNodeRecursion::Jump))
        });
        let plan = Box::new(gathered.data()?);
        if !matches!(sender, Sender::Output) {
            rules::check_repeatable(&plan)?;
        }
        let channels = branches.iter().map(|branch| branch.schema.clone()).collect();
        self.end_stage(branches, Sender::Gather)?;
        self.receiver = Some(Receiver::Gathered { plan, channels });
        self.end_stage(vec![Branch { plan: result, schema }], sender)
    }

    fn end_stage(&mut self, branches: Vec<Branch>, sender: Sender) -> SqlResult<()> {
        if !matches!(sender, Sender::Output) {
            branches.iter().try_for_each(|branch| rules::check_repeatable(&branch.plan))?;
        }
        let receiver = self.receiver.take().expect("each stage is given a receiver before it is ended");
        self.stages.push(Stage { receiver, branches, sender });
        Ok(())
    }

    fn finish(mut self, plan: LogicalPlan, local_times: &LocalTimes) -> SqlResult<Vec<Stage>> {
        if self.input.mode == Mode::Complete && self.rows != Rows::Whole {
            let reason = "mode = \"complete\" writes all groups of an aggregate, and this query has none";
            return Err(refusal("select", reason, "add a GROUP BY, or use mode = \"append\""));
        }
        let names: Vec<String> = plan.schema().fields().iter().map(|field| field.name().clone()).collect();
        let plan = local_times.to_instants(self.optimize(plan)?)?;
        let fields =
            plan.schema().fields().iter().zip(names).map(|(field, name)| field.as_ref().clone().with_name(name));
        let fields = fields.enumerate().map(|(column, field)| local_times.mark(column, field));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        if self.input.order == Order::Key && self.stages.is_empty() && streams(&plan) {
            let received = Leaf::standing_for(Input::Stage(0), &plan)?.scan_as("received")?;
            self.end_stage(vec![Branch { plan, schema: schema.clone() }], Sender::ByKafkaKey)?;
            self.receiver = Some(Receiver::InOrder(schema.clone()));
            self.end_stage(vec![Branch { plan: received, schema }], Sender::Output)?;
        } else {
            self.add_stages(plan, schema, Sender::Output)?;
        }
        let forgets = |stage: &Stage| stage.stateful_operator().is_some_and(|operator| operator.ttl.is_some());
        if self.input.state_ttl.is_some() && !self.stages.iter().any(forgets) {
            tracing::warn!("state_ttl has no effect: the query has no state, or the watermark ends all of it");
        }
        Ok(self.stages)
    }
}

fn is_session(grouping: &Grouping) -> bool {
    grouping.windowing().is_some_and(|windowing| matches!(windowing.window, Window::Session { .. }))
}

fn bypassed(node: &LogicalPlan) -> datafusion::error::DataFusionError {
    refusal(
        if matches!(node, LogicalPlan::Distinct(_)) { "distinct" } else { "group" },
        "the stream is read both through an aggregate or DISTINCT and beside it, and a job keeps its state in one chain",
        format!(
            "put the sources together with UNION ALL below one GROUP BY, using FILTER to tell them apart; or split the \
             query into two jobs; {PER_BATCH}"
        ),
    )
}
