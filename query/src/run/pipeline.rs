//! Runs plans that stream, a chunk at a time.
//!
//! The other side of each join is a table, so a plan is a set of straight paths from a leaf to its root. They keep the
//! order of rows, and can say which input row each output row came from. A path holds nothing between chunks, so a
//! chunk that fails can be tried again in halves.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{FilterBuilder, concat, concat_batches, take};
use arrow::datatypes::{DataType, SchemaRef, UInt32Type};
use datafusion::common::internal_err;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::PhysicalExpr;

use super::engine::Engine;
use super::lookup::LookupJoin;
use super::unnest::Unnester;
use crate::batch::{all_nullable, assemble, conform, evaluate_all, take_rows};
use crate::error::{SqlResult, carry, cause, may_be_a_row, of_the_query};
use crate::plan::{Branch, flow};
use crate::sql::leaf::{Input, Leaf};
use crate::{Rejected, Tables};

#[derive(Clone)]
pub(super) struct Rows {
    pub batch: RecordBatch,
    /// Each row's number in the chunk, if that is tracked. It never falls.
    pub origins: Option<UInt32Array>,
}

impl Rows {
    pub fn len(&self) -> usize {
        self.batch.num_rows()
    }

    pub fn filter(&self, keep: &BooleanArray) -> SqlResult<Self> {
        let filter = FilterBuilder::new(keep).optimize().build();
        let origins = self.origins.as_ref().map(|origins| filter.filter(origins)).transpose()?;
        Ok(Self { batch: filter.filter_record_batch(&self.batch)?, origins: origins.map(as_origins) })
    }

    /// A record is bad as a whole. `records` is as in [`Records::shared`](crate::Records::shared).
    pub fn without_records_of(&self, rejected: &[Rejected], records: &[u32]) -> SqlResult<Self> {
        let Some(origins) = &self.origins else { return internal_err!("rows of shared records have no origins") };
        let bad: BTreeSet<u32> = rejected.iter().filter_map(|rejected| Some(records[rejected.row? as usize])).collect();
        self.filter(&BooleanArray::from_unary(origins, |row| !bad.contains(&records[row as usize])))
    }

    /// `batch`, whose rows were made from the rows `from` of these.
    pub fn derive(&self, batch: RecordBatch, from: &UInt32Array) -> SqlResult<Self> {
        let origins = self.origins.as_ref().map(|origins| take(origins, from, None)).transpose()?;
        Ok(Self { batch, origins: origins.map(as_origins) })
    }

    fn slice(&self, from: usize, length: usize) -> Self {
        Self {
            batch: self.batch.slice(from, length),
            origins: self.origins.as_ref().map(|all| all.slice(from, length)),
        }
    }

    /// The rows of all `pieces`, in the order of their origins.
    fn merge(mut pieces: Vec<Self>) -> SqlResult<Self> {
        if pieces.len() == 1 {
            return Ok(pieces.remove(0));
        }
        let batch = concat_batches(pieces[0].batch.schema_ref(), pieces.iter().map(|piece| &piece.batch))?;
        let origins: Option<Vec<&dyn Array>> = pieces.iter().map(|piece| Some(piece.origins.as_ref()? as _)).collect();
        let Some(origins) = origins else { return Ok(Self { batch, origins: None }) };
        let origins = as_origins(concat(&origins)?);
        if origins.values().is_sorted() {
            return Ok(Self { batch, origins: Some(origins) });
        }
        let mut order: Vec<u32> = (0..origins.len() as u32).collect();
        order.sort_by_key(|&row| origins.value(row as usize));
        let order = UInt32Array::from(order);
        let sorted = take_rows(&batch, &order)?;
        Self { batch, origins: Some(origins) }.derive(sorted, &order)
    }
}

fn as_origins(array: ArrayRef) -> UInt32Array {
    array.as_primitive::<UInt32Type>().clone()
}

enum Step {
    Select { columns: Vec<usize>, schema: SchemaRef },
    Project { exprs: Vec<Arc<dyn PhysicalExpr>>, schema: SchemaRef },
    Filter(Arc<dyn PhysicalExpr>),
    Unnest(Unnester),
    Join(Box<LookupJoin>),
}

impl Step {
    fn conform_to(schema: SchemaRef) -> Self {
        Self::Select { columns: (0..schema.fields().len()).collect(), schema }
    }

    fn apply(&self, rows: Rows) -> SqlResult<Rows> {
        let (batch, length) = (&rows.batch, rows.len());
        match self {
            Self::Select { columns, schema } => {
                let columns = columns.iter().map(|&column| batch.column(column).clone());
                Ok(Rows { batch: assemble(schema, columns, length)?, origins: rows.origins })
            }
            Self::Project { exprs, schema } => {
                Ok(Rows { batch: assemble(schema, evaluate_all(exprs, batch)?, length)?, origins: rows.origins })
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

pub(super) fn holds(predicate: &Arc<dyn PhysicalExpr>, batch: &RecordBatch) -> SqlResult<BooleanArray> {
    Ok(conform(predicate.evaluate(batch)?.into_array(batch.num_rows())?, &DataType::Boolean)?.as_boolean().clone())
}

struct Path {
    /// Absent after a shuffle, where a stage has one input.
    source: Option<usize>,
    channel: u32,
    steps: Vec<Step>,
}

pub(super) struct Pipeline {
    paths: Vec<Path>,
}

impl Pipeline {
    /// A chunk of source `s` has the columns `columns_read[s]`.
    pub async fn compile(branches: &[Branch], columns_read: &[Vec<usize>], engine: &Engine) -> SqlResult<Self> {
        let mut paths = Vec::new();
        for (channel, branch) in branches.iter().enumerate() {
            let plan = engine.clock.bind(&branch.plan)?;
            for nodes in leaf_to_root(&plan) {
                let source = Leaf::of(nodes[0]).and_then(|leaf| match leaf.input {
                    Input::Source(source) => Some(source),
                    _ => None,
                });
                let mut steps = Vec::new();
                for node in nodes {
                    steps.extend(compile_step(node, source.map(|source| &columns_read[source][..]), engine).await?);
                }
                steps.push(Step::conform_to(branch.schema.clone()));
                paths.push(Path { source, channel: channel as u32, steps });
            }
        }
        Ok(Self { paths })
    }

    pub async fn refresh_tables(&mut self, tables: &Tables, engine: &Engine) -> SqlResult<()> {
        for step in self.paths.iter_mut().flat_map(|path| &mut path.steps) {
            if let Step::Join(join) = step {
                join.refresh(tables, engine).await?;
            }
        }
        Ok(())
    }

    /// The rows for each channel. An input row that fails on any path is on none of them.
    pub fn run(
        &self,
        source: Option<usize>,
        batch: &RecordBatch,
        tracks_origins: bool,
        rejected: &mut Vec<Rejected>,
    ) -> SqlResult<Vec<(u32, Rows)>> {
        let paths: Vec<&Path> = self.paths.iter().filter(|path| path.source == source).collect();
        let origins =
            (tracks_origins || paths.len() > 1).then(|| UInt32Array::from_iter_values(0..batch.num_rows() as u32));
        let input = Rows { batch: batch.clone(), origins };
        let mut channels: BTreeMap<u32, Vec<Rows>> = BTreeMap::new();
        let mut ranges = vec![(0, input.len())];
        while let Some((from, length)) = ranges.pop() {
            let rows = input.slice(from, length);
            match paths.iter().map(|path| path.run(rows.clone())).collect::<SqlResult<Vec<_>>>() {
                Ok(results) => {
                    for (path, rows) in paths.iter().zip(results) {
                        rows.into_iter().for_each(|rows| channels.entry(path.channel).or_default().push(rows));
                    }
                }
                Err(error) if !may_be_a_row(&error) => return Err(error),
                Err(error) if length == 1 => {
                    rejected.push(Rejected { row: source.map(|_| from as u32), reason: cause(&error) });
                }
                Err(_) => ranges.extend([(from + length / 2, length - length / 2), (from, length / 2)]),
            }
        }
        channels.into_iter().map(|(channel, pieces)| Ok((channel, Rows::merge(pieces)?))).collect()
    }
}

impl Path {
    fn run(&self, mut rows: Rows) -> SqlResult<Option<Rows>> {
        for step in &self.steps {
            if rows.len() == 0 {
                return Ok(None);
            }
            let single = (rows.len() == 1).then(|| rows.slice(0, 0));
            rows = step.apply(rows).map_err(|error| match single.map(|no_rows| step.apply(no_rows)) {
                // It fails without the row too.
                Some(Err(again)) if may_be_a_row(&error) && cause(&again) == cause(&error) => {
                    carry(of_the_query(&error))
                }
                _ => error,
            })?;
        }
        Ok(Some(rows))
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

async fn compile_step(node: &LogicalPlan, columns_read: Option<&[usize]>, engine: &Engine) -> SqlResult<Option<Step>> {
    let schema = all_nullable(node.schema().fields());
    Ok(Some(match node {
        LogicalPlan::TableScan(scan) => {
            let wanted = scan.projection.clone().unwrap_or_else(|| (0..schema.fields().len()).collect());
            let place =
                |column: usize| columns_read.map_or(column, |read| read.partition_point(|&other| other < column));
            Step::Select { columns: wanted.into_iter().map(place).collect(), schema }
        }
        LogicalPlan::Projection(projection) => {
            let exprs = projection.expr.iter().map(|expr| engine.expr(expr, projection.input.schema()));
            Step::Project { exprs: exprs.collect::<SqlResult<_>>()?, schema }
        }
        LogicalPlan::Filter(filter) => Step::Filter(engine.expr(&filter.predicate, filter.input.schema())?),
        LogicalPlan::SubqueryAlias(_) => return Ok(None),
        LogicalPlan::Union(_) => Step::conform_to(schema),
        LogicalPlan::Unnest(unnest) => Step::Unnest(Unnester::new(unnest, schema)),
        LogicalPlan::Join(join) => Step::Join(Box::new(LookupJoin::compile(join, schema, engine).await?)),
        other => return internal_err!("{} does not stream", other.display()),
    }))
}
