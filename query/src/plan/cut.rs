//! Cuts a plan into the receivers of its stages, from the sources up.
//!
//! Operators are cut out of the plan as the user wrote it, and only the parts between them are optimized, so
//! what state means never depends on the optimizer.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Projection, lit};
use tranche_common::change;
use tranche_common::job::{Dialect, Mode, Order};
use xxhash_rust::xxh3::xxh3_128;

use super::changelog;
use super::graph::{self, Node};
use super::stages::{Branch, Spread, StageReceiver, Stages};
use super::views::SharedViews;
use crate::batch::all_nullable;
use crate::error::{SqlResult, refusal};
use crate::exprs::columns_of;
use crate::input::{OutputInput, QueryInput};
use crate::operators::interface::{Claim, OperatorSite, PlanContext, PlannedOperator};
use crate::operators::{OperatorFactory, net_changes, watermark_base};
use crate::rules;
use crate::sql::dependencies::Dependencies;
use crate::sql::digits::Literals;
use crate::sql::flow::{flowing_leaves, flows, streams};
use crate::sql::leaf::{Leaf, LeafInput};
use crate::sql::lineage::{ColumnRole, TimeBase};
use crate::sql::local_time::LocalTimes;
use crate::sql::optimizer::PlanOptimizer;
use crate::sql::row_scope::RowScope;
use crate::sql::stand_in::stand_in_for;
use crate::sql::usage::columns_used;
use crate::sql::{changing, correlations, decimals, float_keys, system_time};

/// What the outputs of a job have been cut into so far.
pub(super) struct Pieces {
    /// By the number in [`LeafInput::Stage`].
    pub nodes: Vec<Node>,
    pub views: SharedViews,
    pub has_several_outputs: bool,
    pub uses_ttl: bool,
}

/// Adds what `output` needs to `pieces`, and gives the stages that it would have alone.
pub(super) fn cut(
    output: &OutputInput,
    session: &SessionState,
    mut plan: LogicalPlan,
    pieces: &mut Pieces,
) -> SqlResult<Stages> {
    let input = &output.input;
    if !flows(&plan) {
        let source = input.sources.first().map_or("SOURCE", |source| &source.name);
        return Err(refusal("select", "the query reads no source", format!("select FROM {source}")));
    }
    rules::check_output_names(&plan)?;
    rules::check_unnests(&plan)?;
    let local_times = LocalTimes::of(&plan)?;
    let sink_key = (input.mode == Mode::Changelog).then(|| changelog::sink_key(input, &plan)).transpose()?;
    let optimizer = PlanOptimizer { session, registered: &input.functions, literals: exact_literals(input, &plan)? };
    let mut cutter = Cutter { input, output, optimizer, watermark: watermark_base(&plan), pieces, own: Vec::new() };
    while let Some(rest) = cutter.cut_next_operator(&plan)? {
        plan = rest;
    }
    cutter.finish(plan, &local_times, sink_key)
}

fn exact_literals(input: &QueryInput, plan: &LogicalPlan) -> SqlResult<Option<Literals>> {
    if input.dialect == Dialect::Spark {
        return Ok(None);
    }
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
    input: &'a QueryInput,
    optimizer: PlanOptimizer<'a>,
    watermark: TimeBase,
    output: &'a OutputInput,
    pieces: &'a mut Pieces,
    /// The nodes of this output, as they were cut out.
    own: Vec<usize>,
}

/// What is to be done with a node.
enum Next<'p> {
    Cut(&'p LogicalPlan, &'static OperatorFactory, Claim),
    Rewrite(&'p LogicalPlan, Box<LogicalPlan>),
}

impl Cutter<'_> {
    /// Makes nodes of the lowest operator and its inputs, and returns the rest of the plan.
    fn cut_next_operator(&mut self, plan: &LogicalPlan) -> SqlResult<Option<LogicalPlan>> {
        let (node, factory, claim) = match self.lowest_claimed(plan)? {
            Some(Next::Cut(node, factory, claim)) => (node, factory, claim),
            Some(Next::Rewrite(node, new)) => return rewritten(plan, node, |_| Ok(new.as_ref().clone())).map(Some),
            None => return Ok(None),
        };
        if correlations::has_lateral_input(node) {
            return Err(correlations::not_a_join());
        }
        let leaf = stand_in_for(node, LeafInput::Stage(self.pieces.nodes.len()))?;
        let above = replaced(plan, node, &leaf, None)?;
        if claim == Claim::Optional && flowing_leaves(&above).iter().any(|other| other.input != leaf.input) {
            return Ok(None);
        }

        let site = OperatorSite { node, above: &above, leaf: &leaf };
        let PlannedOperator { operator, inputs, rows, uses_ttl, lineage, filter } =
            (factory.plan)(site, &self.context_of(node))?;
        let optimized = inputs.iter().map(|input| self.optimize(input.clone())).collect::<SqlResult<Vec<_>>>()?;
        if claim == Claim::Optional && !optimized.iter().all(streams) {
            return Ok(None);
        }
        let mut ports = Vec::new();
        for (plan, port) in optimized.into_iter().zip(operator.ports()) {
            rules::check(&plan)?;
            rules::check_repeatable(&plan)?;
            // A port's weights are no column of its plan.
            let schema = Arc::new(port.input.schema().project(&Vec::from_iter(0..plan.schema().fields().len()))?);
            ports.push(Branch { plan: self.made_to_stream(plan)?, schema });
        }
        let mut lineage = lineage.unwrap_or_else(|| leaf.lineage.clone());
        if rows == RowScope::Changes {
            // A row may leave at any time, so the watermark has no hold on it.
            lineage.iter_mut().for_each(|column| column.role = ColumnRole::Plain);
        }
        let has_keys = self.input.mode == Mode::Changelog || rows == RowScope::Versions;
        let dependencies = has_keys.then(|| Dependencies::of_stand_in(node));
        // Only an aggregate gives all of its columns, whichever are read.
        let used = (!matches!(node, LogicalPlan::Aggregate(_))).then(|| columns_used(&above, &leaf.input));
        let input = self.add_node(StageReceiver::Operator(operator), ports, inputs, used);
        let leaf = Arc::new(Leaf { input, rows, lineage, dependencies, ..Leaf::clone(&leaf) });
        self.pieces.uses_ttl |= uses_ttl;
        replaced(plan, node, &leaf, filter).map(Some)
    }

    fn lowest_claimed<'p>(&self, plan: &'p LogicalPlan) -> SqlResult<Option<Next<'p>>> {
        if !flows(plan) || matches!(plan, LogicalPlan::Subquery(_) | LogicalPlan::RecursiveQuery(_)) {
            return Ok(None);
        }
        for input in plan.inputs() {
            if let Some(claimed) = self.lowest_claimed(input)? {
                return Ok(Some(claimed));
            }
        }
        if self.input.mode == Mode::Changelog {
            if let Some(new) = changing::as_ranks(plan)? {
                return Ok(Some(Next::Rewrite(plan, Box::new(new))));
            }
            if let Some((table, factory)) = OperatorFactory::for_table_of(plan) {
                return Ok(Some(Next::Cut(table, factory, Claim::Required)));
            }
        }
        let claimed = OperatorFactory::claiming(plan, &self.context_of(plan))?;
        Ok(claimed.map(|(factory, claim)| Next::Cut(plan, factory, claim)))
    }

    fn context_of(&self, node: &LogicalPlan) -> PlanContext<'_> {
        let Self { input, ref optimizer, watermark, ref own, .. } = *self;
        PlanContext { input, optimizer, watermark, rows: RowScope::of(node), is_first: own.is_empty() }
    }

    /// Gives the leaf for the receiver's rows. They come from another output's node, if that does the same work.
    fn add_node(
        &mut self,
        receiver: StageReceiver,
        ports: Vec<Branch>,
        written: Vec<LogicalPlan>,
        used_columns: Option<BTreeSet<usize>>,
    ) -> LeafInput {
        let identity = self.pieces.has_several_outputs.then(|| {
            let signature = receiver.operator().map(|operator| operator.signature());
            let context = format!("{:?}", (self.input.mode, self.output.cohort, signature, used_columns));
            // A hash table prints in any order, and every process must come to the same stages.
            let text = format!("{receiver:#?}");
            text.lines().chain([&*context]).map(|line| xxh3_128(line.as_bytes())).fold(0, u128::wrapping_add)
        });
        let (node, nodes) = (Node { receiver, ports, written, identity }, &mut self.pieces.nodes);
        let twin = (0..nodes.len()).find(|number| !self.own.contains(number) && nodes[*number].is_twin_of(&node));
        let number = twin.unwrap_or(nodes.len());
        nodes.extend(twin.is_none().then_some(node));
        self.own.push(number);
        LeafInput::Stage(number)
    }

    fn optimize(&mut self, plan: LogicalPlan) -> SqlResult<LogicalPlan> {
        rules::check_bounds_resolved(&plan)?;
        system_time::check_none_left(&plan)?;
        rules::check_retractable(&plan)?;
        let optimized = self.optimizer.plan(plan.clone())?;
        self.pieces.views.note(plan, &optimized, &self.optimizer);
        Ok(optimized)
    }

    /// Gathers the parts of `plan` that do not stream, each into one lane. [`rules::check`] has passed it.
    fn made_to_stream(&mut self, plan: LogicalPlan) -> SqlResult<LogicalPlan> {
        if streams(&plan) || !flows(&plan) {
            return Ok(plan);
        }
        if RowScope::of(&plan) < RowScope::ClosedWindows {
            return plan.map_children(|input| self.made_to_stream(input).map(Transformed::yes)).data();
        }

        let mut ports: Vec<Branch> = Vec::new();
        let gathered = plan.clone().transform_down_with_subqueries(|node| {
            if !streams(&node) {
                return Ok(Transformed::no(node));
            }
            rules::check_repeatable(&node)?;
            let leaf = stand_in_for(&node, LeafInput::Channel(ports.len() as u32))?;
            let stand_in = leaf.in_place_of(&node)?;
            ports.push(Branch { plan: node, schema: leaf.schema.clone() });
            Ok(Transformed::new(stand_in, true, TreeNodeRecursion::Jump))
        });
        let gathered = Box::new(gathered.data()?);
        let channels = ports.iter().map(|port| port.schema.clone()).collect();
        let input = self.add_node(StageReceiver::Gathered { plan: gathered, channels }, ports, Vec::new(), None);
        stand_in_for(&plan, input)?.in_place_of(&plan)
    }

    /// The rows of `branch`, after a shuffle that changes none of them.
    fn passed_on(&mut self, branch: Branch, spread: Spread) -> SqlResult<Branch> {
        rules::check_repeatable(&branch.plan)?;
        let Branch { plan, schema } = branch.clone();
        let receiver = StageReceiver::InOrder { schema: schema.clone(), spread };
        let input = self.add_node(receiver, vec![branch], Vec::new(), None);
        Ok(Branch { plan: stand_in_for(&plan, input)?.scan_as("received")?, schema })
    }

    /// The rows of `result` as the sink takes them in `changelog` mode. `key` has the places of the sink's key.
    fn as_changes(&mut self, result: Branch, key: &[usize]) -> SqlResult<Branch> {
        let (last, value) = match key {
            [] => (Field::new(change::DIFF, DataType::Int64, false), lit(1_i64)),
            _ => (Field::new(change::DELETE, DataType::Boolean, false), lit(false)),
        };
        let columns = columns_of(result.plan.schema()).chain([value.alias(last.name())]);
        let added = LogicalPlan::Projection(Projection::try_new(columns.collect(), Arc::new(result.plan.clone()))?);
        let schema = Arc::new(Schema::new([result.schema.fields(), &[last.into()][..]].concat()));
        if key.is_empty() && RowScope::of(&added).only_appends() {
            return Ok(Branch { plan: added, schema });
        }
        rules::check_repeatable(&result.plan)?;

        let (operator, plan) = net_changes(result.plan, &schema, key)?;
        let ports = vec![Branch { schema: all_nullable(plan.schema().fields()), plan }];
        let input = self.add_node(StageReceiver::Operator(operator), ports, Vec::new(), None);
        let leaf = Leaf { rows: RowScope::Stream, ..Leaf::clone(&*stand_in_for(&added, input)?) };
        Ok(Branch { plan: Arc::new(leaf).scan_as("changes")?, schema })
    }

    /// `sink_key` is present in `changelog` mode.
    fn finish(
        mut self,
        plan: LogicalPlan,
        local_times: &LocalTimes,
        sink_key: Option<Vec<usize>>,
    ) -> SqlResult<Stages> {
        let input = self.input;
        if input.mode == Mode::Complete && flowing_leaves(&plan).iter().all(|leaf| leaf.rows != RowScope::Whole) {
            let reason = "mode = \"complete\" writes all groups of an aggregate, and this query has none";
            return Err(refusal("select", reason, "add a GROUP BY, or use mode = \"append\""));
        }
        let names: Vec<String> = plan.schema().fields().iter().map(|field| field.name().clone()).collect();
        let plan = local_times.to_instants(self.optimize(plan)?)?;
        let fields =
            plan.schema().fields().iter().zip(names).map(|(field, name)| field.as_ref().clone().with_name(name));
        let fields = fields.enumerate().map(|(column, field)| local_times.mark(column, field));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        rules::check(&plan)?;
        let mut result = Branch { plan: self.made_to_stream(plan)?, schema };
        if let Some(key) = sink_key {
            result = self.as_changes(result, &key)?;
        }
        if input.order == Order::Key && self.own.is_empty() {
            result = self.passed_on(result, Spread::ByKafkaKey)?;
        } else if graph::senders(&result.plan).len() > 1 {
            // One stage writes all results.
            let spread = Spread::by_values(&result)?;
            result = self.passed_on(result, spread)?;
        }
        graph::alone(input, &self.pieces.nodes, &self.own, (self.output.id, result))
    }
}

/// `plan` with `leaf` wherever it has `node`, so a WITH name that is used twice is computed once.
fn replaced(plan: &LogicalPlan, node: &LogicalPlan, leaf: &Arc<Leaf>, filter: Option<Expr>) -> SqlResult<LogicalPlan> {
    rewritten(plan, node, |other| {
        let rows = leaf.in_place_of(other)?;
        Ok(match &filter {
            Some(filter) => LogicalPlan::Filter(Filter::try_new(filter.clone(), Arc::new(rows))?),
            None => rows,
        })
    })
}

fn rewritten(
    plan: &LogicalPlan,
    node: &LogicalPlan,
    new: impl Fn(&LogicalPlan) -> SqlResult<LogicalPlan>,
) -> SqlResult<LogicalPlan> {
    let replace = |other: LogicalPlan| {
        if other == *node { new(&other).map(Transformed::yes) } else { Ok(Transformed::no(other)) }
    };
    plan.clone().transform_down_with_subqueries(replace).data()
}
