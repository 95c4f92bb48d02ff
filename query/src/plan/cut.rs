//! Cuts a plan into stages, from the sources up.
//!
//! Operators are cut out of the plan as the user wrote it, and only the parts between them are optimized, so
//! what state means never depends on the optimizer.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::internal_err;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNodeRecursion};
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use tranche_common::StageId;
use tranche_common::job::{Mode, Order};

use super::stages::{Branch, Stage, StageReceiver, StageSender, Stages};
use crate::error::{SqlResult, refusal};
use crate::input::QueryInput;
use crate::operators::interface::{Claim, OperatorSite, PlanContext, PlannedOperator};
use crate::operators::{OperatorFactory, watermark_base};
use crate::rules::{self, PER_BATCH, RowScope};
use crate::sql::digits::Literals;
use crate::sql::flow::{any_node, flows, streams};
use crate::sql::leaf::{Leaf, LeafInput};
use crate::sql::local_time::LocalTimes;
use crate::sql::stand_in::stand_in_for;
use crate::sql::{decimals, float_keys, optimizer};

pub(super) fn cut(input: &QueryInput, session: &SessionState, mut plan: LogicalPlan) -> SqlResult<Stages> {
    if !flows(&plan) {
        let source = input.sources.first().map_or("SOURCE", |source| &source.name);
        return Err(refusal("select", "the query reads no source", format!("select FROM {source}")));
    }
    rules::check_output_names(&plan)?;
    rules::check_unnests(&plan)?;
    let local_times = LocalTimes::of(&plan)?;
    let literals = exact_literals(input, &plan)?;
    let rows = if input.mode == Mode::PerBatch { RowScope::Whole } else { RowScope::Stream };
    let mut cutter = Cutter {
        context: PlanContext { input, watermark: watermark_base(&plan), rows, operators_below: 0 },
        session,
        literals,
        stages: Vec::new(),
        open: Some((Vec::new(), StageReceiver::Kafka)),
        uses_ttl: false,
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

struct Cutter<'a> {
    context: PlanContext<'a>,
    session: &'a SessionState,
    /// Absent if the query is computed as 0.1.0 did.
    literals: Option<Literals>,
    stages: Vec<Stage>,
    /// The inputs and the receiver of the stage that is being filled.
    open: Option<(Vec<StageId>, StageReceiver)>,
    uses_ttl: bool,
}

impl Cutter<'_> {
    /// Makes stages of all below the lowest operator, and returns what is above that operator.
    fn cut_next_operator(&mut self, plan: &LogicalPlan) -> SqlResult<Option<LogicalPlan>> {
        let Some((node, factory, claim)) = self.lowest_claimed(plan)? else { return Ok(None) };
        let leaf = stand_in_for(node, LeafInput::Stage(self.context.operators_below))?;
        // A common table that is used twice is computed once.
        let replace = |other: LogicalPlan| {
            Ok(if other == *node { Transformed::yes(leaf.in_place_of(&other)?) } else { Transformed::no(other) })
        };
        let above = plan.clone().transform_down_with_subqueries(replace).data()?;
        let is_bypassed =
            |node: &LogicalPlan| Leaf::of(node).is_some_and(|other| other.flows() && other.input != leaf.input);
        if any_node(&above, is_bypassed) {
            return if claim == Claim::Optional { Ok(None) } else { Err(bypassed(node)) };
        }

        let site = OperatorSite { node, above: &above, output: leaf.schema.clone() };
        let PlannedOperator { operator, inputs, rows, uses_ttl } = (factory.plan)(site, &self.context)?;
        let mut branches = Vec::new();
        for (input, port) in inputs.into_iter().zip(operator.ports()) {
            branches.push(Branch { plan: self.optimize(input)?, schema: port.input.schema().clone() });
        }
        if claim == Claim::Optional && !branches.iter().all(|branch| streams(&branch.plan)) {
            return Ok(None);
        }
        let sending = self.add_stages(branches, StageSender::Operator(operator.clone()))?;
        self.open_stage(sending, StageReceiver::Operator(operator));
        self.context.operators_below += 1;
        self.context.rows = rows;
        self.uses_ttl |= uses_ttl;
        Ok(Some(above))
    }

    fn lowest_claimed<'p>(
        &self,
        plan: &'p LogicalPlan,
    ) -> SqlResult<Option<(&'p LogicalPlan, &'static OperatorFactory, Claim)>> {
        if !flows(plan) || matches!(plan, LogicalPlan::Subquery(_) | LogicalPlan::RecursiveQuery(_)) {
            return Ok(None);
        }
        for input in plan.inputs() {
            if let Some(claimed) = self.lowest_claimed(input)? {
                return Ok(Some(claimed));
            }
        }
        Ok(OperatorFactory::claiming(plan, &self.context)?.map(|(factory, claim)| (plan, factory, claim)))
    }

    fn optimize(&self, plan: LogicalPlan) -> SqlResult<LogicalPlan> {
        rules::check_bounds_resolved(&plan)?;
        let plan = match &self.literals {
            Some(literals) => decimals::make_exact(plan, literals)?,
            None => plan,
        };
        optimizer::optimize(self.session, plan, &self.context.input.functions)
    }

    /// Ends the open stage with `branches`, gathering rows into one more stage if some of the plan does not stream.
    /// Gives the stage that has `sender`.
    fn add_stages(&mut self, branches: Vec<Branch>, sender: StageSender) -> SqlResult<StageId> {
        branches.iter().try_for_each(|branch| rules::check(&branch.plan, self.context.rows))?;
        if branches.iter().all(|branch| streams(&branch.plan)) {
            return self.end_stage(branches, sender);
        }
        let Ok([Branch { plan, schema }]) = <[Branch; 1]>::try_from(branches) else {
            return internal_err!("the inputs of an operator with several ports must stream");
        };
        let result = stand_in_for(&plan, LeafInput::Stage(self.context.operators_below))?.scan_as("gathered")?;
        let mut branches: Vec<Branch> = Vec::new();
        let gathered = plan.transform_down_with_subqueries(|node| {
            if !streams(&node) {
                return Ok(Transformed::no(node));
            }
            let leaf = stand_in_for(&node, LeafInput::Channel(branches.len() as u32))?;
            let stand_in = leaf.in_place_of(&node)?;
            branches.push(Branch { plan: node, schema: leaf.schema.clone() });
            Ok(Transformed::new(stand_in, true, TreeNodeRecursion::Jump))
        });
        let plan = Box::new(gathered.data()?);
        if !matches!(sender, StageSender::Output) {
            rules::check_repeatable(&plan)?;
        }
        let channels = branches.iter().map(|branch| branch.schema.clone()).collect();
        let sending = self.end_stage(branches, StageSender::Gather)?;
        self.open_stage(sending, StageReceiver::Gathered { plan, channels });
        self.end_stage(vec![Branch { plan: result, schema }], sender)
    }

    fn open_stage(&mut self, input: StageId, receiver: StageReceiver) {
        self.open = Some((vec![input], receiver));
    }

    fn end_stage(&mut self, branches: Vec<Branch>, sender: StageSender) -> SqlResult<StageId> {
        if !matches!(sender, StageSender::Output) {
            branches.iter().try_for_each(|branch| rules::check_repeatable(&branch.plan))?;
        }
        let (inputs, receiver) = self.open.take().expect("each stage is opened before it is ended");
        let id = StageId(self.stages.len() as u32);
        self.stages.push(Stage { id, inputs, receiver, branches, sender });
        Ok(id)
    }

    fn finish(mut self, plan: LogicalPlan, local_times: &LocalTimes) -> SqlResult<Stages> {
        let input = self.context.input;
        if input.mode == Mode::Complete && self.context.rows != RowScope::Whole {
            let reason = "mode = \"complete\" writes all groups of an aggregate, and this query has none";
            return Err(refusal("select", reason, "add a GROUP BY, or use mode = \"append\""));
        }
        let names: Vec<String> = plan.schema().fields().iter().map(|field| field.name().clone()).collect();
        let plan = local_times.to_instants(self.optimize(plan)?)?;
        let fields =
            plan.schema().fields().iter().zip(names).map(|(field, name)| field.as_ref().clone().with_name(name));
        let fields = fields.enumerate().map(|(column, field)| local_times.mark(column, field));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let result = if input.order == Order::Key && self.stages.is_empty() && streams(&plan) {
            let received = stand_in_for(&plan, LeafInput::Stage(self.context.operators_below))?.scan_as("received")?;
            let sending = self.end_stage(vec![Branch { plan, schema: schema.clone() }], StageSender::ByKafkaKey)?;
            self.open_stage(sending, StageReceiver::InOrder(schema.clone()));
            self.end_stage(vec![Branch { plan: received, schema: schema.clone() }], StageSender::Output)?
        } else {
            self.add_stages(vec![Branch { plan, schema: schema.clone() }], StageSender::Output)?
        };
        if input.state_ttl.is_some() && !self.uses_ttl {
            tracing::warn!("state_ttl has no effect: the query has no state, or the watermark ends all of it");
        }
        Ok(Stages::new(self.stages, result, schema))
    }
}

fn bypassed(node: &LogicalPlan) -> DataFusionError {
    refusal(
        if matches!(node, LogicalPlan::Distinct(_)) { "distinct" } else { "group" },
        "the stream is read both through an aggregate or DISTINCT and beside it, and a job keeps its state in one chain",
        format!(
            "put the sources together with UNION ALL below one GROUP BY, using FILTER to tell them apart; or split the \
             query into two jobs; {PER_BATCH}"
        ),
    )
}
