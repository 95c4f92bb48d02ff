//! Runs plans that stream, a chunk at a time.
//!
//! The other side of each join is a table, so a plan is a set of straight paths from a leaf to its root. They keep the
//! order of rows, and can say which input row each output row came from. A path holds nothing between chunks, so a
//! chunk that fails can be tried again in halves.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::datatypes::SchemaRef;
use datafusion::common::internal_err;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use tranche_columnar::used_bytes;

use super::engine::BatchEngine;
use super::lookup::LookupJoin;
use super::unnest::Unnester;
use crate::batch::{all_nullable, assemble, evaluate_all, holds};
use crate::error::{SqlResult, carry, cause, fail_alike, may_be_a_row, of_the_query};
use crate::operators::interface::weights::weights_of;
use crate::operators::with_exact_sums;
use crate::plan::{QueryPlan, Stage};
use crate::rows::TrackedRows;
use crate::sql::flow;
use crate::sql::leaf::{Leaf, LeafInput};
use crate::{Rejected, Tables};

enum PathStep {
    Select { columns: Vec<usize>, schema: SchemaRef },
    Project { exprs: Vec<Arc<dyn PhysicalExpr>>, schema: SchemaRef },
    Filter(Arc<dyn PhysicalExpr>),
    Unnest(Unnester),
    Join(Box<LookupJoin>),
}

impl PathStep {
    fn conform_to(schema: SchemaRef) -> Self {
        Self::Select { columns: (0..schema.fields().len()).collect(), schema }
    }

    /// The size of the columns of `output` that the step did not just pass on.
    fn computed_bytes(&self, output: &RecordBatch) -> usize {
        match self {
            Self::Select { .. } | Self::Filter(_) => 0,
            Self::Project { exprs, .. } => {
                let computed =
                    exprs.iter().zip(output.columns()).filter(|(expr, _)| expr.downcast_ref::<Column>().is_none());
                computed.map(|(_, column)| used_bytes(std::slice::from_ref(column))).sum()
            }
            Self::Unnest(_) | Self::Join(_) => used_bytes(output.columns()).max(output.num_rows() * size_of::<u64>()),
        }
    }

    fn apply(&self, rows: TrackedRows) -> SqlResult<TrackedRows> {
        let (batch, length) = (&rows.batch, rows.len());
        match self {
            Self::Select { columns, schema } => {
                let columns = columns.iter().map(|&column| batch.column(column).clone());
                Ok(TrackedRows { batch: assemble(schema, columns, length)?, origins: rows.origins })
            }
            Self::Project { exprs, schema } => {
                Ok(TrackedRows { batch: assemble(schema, evaluate_all(exprs, batch)?, length)?, origins: rows.origins })
            }
            Self::Filter(predicate) => {
                let keep = holds(predicate, batch)?;
                if keep.true_count() == length { Ok(rows) } else { rows.filter(&keep) }
            }
            Self::Unnest(unnester) => unnester.apply(&rows),
            Self::Join(join) => join.apply(&rows),
        }
    }
}

struct Path {
    start: PathStart,
    end: PathEnd,
    steps: Vec<PathStep>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum PathStart {
    /// With the number of a source. After a shuffle a stage has one receiver.
    Received(Option<usize>),
    View(usize),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum PathEnd {
    /// An index into the stage's routes.
    Route(usize),
    View(usize),
}

/// The rows that came to each end.
type Arrivals = BTreeMap<PathEnd, Vec<TrackedRows>>;

/// What some rows gave.
pub(super) struct Piece {
    /// The rows for each route.
    pub routes: Vec<(usize, TrackedRows)>,
    pub rejected: Vec<Rejected>,
    /// About the most memory that the rows took on their way, beyond their own.
    pub bytes: usize,
}

pub(super) struct Pipeline {
    paths: Vec<Path>,
    /// The same routes with each shared view computed once, and before what reads it. Empty if they share none.
    over_views: Vec<Path>,
    /// The stage's operator gives its rows with weights.
    has_weights: bool,
}

impl Pipeline {
    pub async fn compile(plan: &QueryPlan, stage: &Stage, engine: &BatchEngine) -> SqlResult<Self> {
        let mut compiler = PathCompiler { plan, stage, engine, paths: Vec::new() };
        for (place, route) in stage.routes.iter().enumerate() {
            compiler.add(&route.branch.plan, route.branch.schema.clone(), PathEnd::Route(place)).await?;
        }
        let paths = std::mem::take(&mut compiler.paths);
        if stage.routes.iter().filter(|route| route.over_views.is_some()).count() > 1 {
            for (&number, view) in &plan.stages.views {
                compiler.add(&view.plan, all_nullable(view.plan.schema().fields()), PathEnd::View(number)).await?;
            }
            for (place, route) in stage.routes.iter().enumerate() {
                let plan = route.over_views.as_ref().unwrap_or(&route.branch.plan);
                compiler.add(plan, route.branch.schema.clone(), PathEnd::Route(place)).await?;
            }
        }
        Ok(Self { paths, over_views: compiler.paths, has_weights: stage.gives_weights() })
    }

    pub async fn refresh_tables(&mut self, tables: &Tables, engine: &BatchEngine) -> SqlResult<()> {
        for step in self.paths.iter_mut().chain(&mut self.over_views).flat_map(|path| &mut path.steps) {
            if let PathStep::Join(join) = step {
                join.refresh(tables, engine).await?;
            }
        }
        Ok(())
    }

    /// Runs `rows` of `batch`. An input row that fails on any path is on none of them.
    pub fn run(
        &self,
        source: Option<usize>,
        batch: &RecordBatch,
        rows: Range<usize>,
        tracks_origins: bool,
    ) -> SqlResult<Piece> {
        let start = PathStart::Received(source);
        let origins = (tracks_origins || self.paths.iter().filter(|path| path.start == start).count() > 1)
            .then(|| UInt32Array::from_iter_values(rows.start as u32..rows.end as u32));
        let input = TrackedRows { batch: batch.slice(rows.start, rows.len()), origins };
        let (mut routes, mut rejected, mut bytes) = (BTreeMap::<usize, Vec<TrackedRows>>::new(), Vec::new(), 0);
        let mut ranges = vec![(0, input.len())];
        while let Some((from, length)) = ranges.pop() {
            let some = input.slice(from, length);
            let shared = (!self.over_views.is_empty()).then(|| run_paths(&self.over_views, start, &some).ok());
            match shared.flatten().map_or_else(|| run_paths(&self.paths, start, &some), Ok) {
                Ok((arrivals, computed)) => {
                    for (end, rows) in arrivals {
                        if let PathEnd::Route(route) = end {
                            routes.entry(route).or_default().extend(rows);
                        }
                    }
                    bytes += computed;
                }
                Err(error) if !may_be_a_row(&error) => return Err(error),
                // The row was rejected when it came.
                Err(_) if length == 1 && self.has_weights && weights_of(&some.batch).value(0) < 0 => {}
                Err(error) if length == 1 => {
                    rejected.push(Rejected { row: source.map(|_| (rows.start + from) as u32), reason: cause(&error) });
                }
                Err(_) => ranges.extend([(from + length / 2, length - length / 2), (from, length / 2)]),
            }
        }
        let routes = routes.into_iter().map(|(route, pieces)| Ok((route, TrackedRows::merge(pieces)?)));
        Ok(Piece { routes: routes.collect::<SqlResult<_>>()?, rejected, bytes })
    }
}

/// Also gives the bytes that the paths computed.
fn run_paths(paths: &[Path], start: PathStart, received: &TrackedRows) -> SqlResult<(Arrivals, usize)> {
    let (mut arrivals, mut bytes) = (Arrivals::new(), 0);
    for path in paths {
        let inputs = match path.start {
            PathStart::View(view) => arrivals.get(&PathEnd::View(view)).cloned().unwrap_or_default(),
            other => Vec::from_iter((other == start).then(|| received.clone())),
        };
        for input in inputs {
            let (rows, computed) = path.run(input)?;
            rows.into_iter().for_each(|rows| arrivals.entry(path.end).or_default().push(rows));
            bytes += computed;
        }
    }
    Ok((arrivals, bytes))
}

impl Path {
    /// Also gives the most bytes that one step computed.
    fn run(&self, mut rows: TrackedRows) -> SqlResult<(Option<TrackedRows>, usize)> {
        let mut bytes = 0;
        for step in &self.steps {
            if rows.len() == 0 {
                return Ok((None, bytes));
            }
            let single = (rows.len() == 1).then(|| rows.slice(0, 0));
            rows = step.apply(rows).map_err(|error| match single.map(|no_rows| step.apply(no_rows)) {
                // The step fails without the row too.
                Some(Err(again)) if may_be_a_row(&error) && fail_alike(&again, &error) => carry(of_the_query(&error)),
                _ => error,
            })?;
            bytes = bytes.max(step.computed_bytes(&rows.batch));
        }
        Ok((Some(rows), bytes))
    }
}

struct PathCompiler<'a> {
    plan: &'a QueryPlan,
    stage: &'a Stage,
    engine: &'a BatchEngine,
    paths: Vec<Path>,
}

impl PathCompiler<'_> {
    /// Adds the paths of `plan` that start from rows which this stage has.
    async fn add(&mut self, plan: &LogicalPlan, schema: SchemaRef, end: PathEnd) -> SqlResult<()> {
        let plan = self.engine.clock.bind(&with_exact_sums(plan)?)?;
        for nodes in leaf_to_root(&plan) {
            let (start, columns) = match Leaf::of(nodes[0]).map(|leaf| leaf.input.clone()) {
                Some(LeafInput::View(view)) if self.paths.iter().any(|path| path.end == PathEnd::View(view)) => {
                    (PathStart::View(view), Some(&self.plan.stages.views[&view].columns[..]))
                }
                Some(LeafInput::Source(source)) if self.stage.reads_kafka() => {
                    (PathStart::Received(Some(source)), Some(&self.plan.columns_read[source][..]))
                }
                Some(other) if self.stage.gives(&other) => (PathStart::Received(None), None),
                _ => continue,
            };
            let mut steps = Vec::new();
            for node in nodes {
                steps.extend(compile_step(node, columns, self.engine).await?);
            }
            steps.push(PathStep::conform_to(schema.clone()));
            self.paths.push(Path { start, end, steps });
        }
        Ok(())
    }
}

fn leaf_to_root(plan: &LogicalPlan) -> Vec<Vec<&LogicalPlan>> {
    let mut paths: Vec<_> =
        plan.inputs().into_iter().filter(|input| flow::flows(input)).flat_map(leaf_to_root).collect();
    if paths.is_empty() {
        paths.push(Vec::new());
    }
    paths.iter_mut().for_each(|path| path.push(plan));
    paths
}

async fn compile_step(
    node: &LogicalPlan,
    columns_read: Option<&[usize]>,
    engine: &BatchEngine,
) -> SqlResult<Option<PathStep>> {
    let schema = all_nullable(node.schema().fields());
    Ok(Some(match node {
        LogicalPlan::TableScan(scan) => {
            let wanted = scan.projection.clone().unwrap_or_else(|| (0..schema.fields().len()).collect());
            let place =
                |column: usize| columns_read.map_or(column, |read| read.partition_point(|&other| other < column));
            PathStep::Select { columns: wanted.into_iter().map(place).collect(), schema }
        }
        LogicalPlan::Projection(projection) => {
            let exprs = projection.expr.iter().map(|expr| engine.expr(expr, projection.input.schema()));
            PathStep::Project { exprs: exprs.collect::<SqlResult<_>>()?, schema }
        }
        LogicalPlan::Filter(filter) => PathStep::Filter(engine.expr(&filter.predicate, filter.input.schema())?),
        LogicalPlan::SubqueryAlias(_) => return Ok(None),
        LogicalPlan::Union(_) => PathStep::conform_to(schema),
        LogicalPlan::Unnest(unnest) => PathStep::Unnest(Unnester::new(unnest, schema)),
        LogicalPlan::Join(join) => PathStep::Join(Box::new(LookupJoin::compile(join, schema, engine).await?)),
        other => return internal_err!("{} does not stream", other.display()),
    }))
}
