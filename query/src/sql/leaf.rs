//! The leaves of our plans: sources, tables, and stand-ins for what an earlier part of the query computes.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Column, TableReference};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Projection, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tranche_common::change;

use super::dependencies::Dependencies;
use super::exactness::Exact;
use super::lineage::Lineage;
use super::row_scope::RowScope;
use crate::batch::assemble;
use crate::error::SqlResult;
use crate::input::SourceTable;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LeafInput {
    Source(usize),
    Table(String),
    /// What the receiver of a stage gives. Receivers are numbered as they are cut out, which is not as stages are.
    Stage(usize),
    /// Rows that were gathered from earlier stages.
    Channel(u32),
    /// A view that a stage computes once for several of its routes.
    View(usize),
}

/// Starts a reading of an input, for one run of a plan. It travels in the task's configuration.
pub(crate) struct LeafStreams(pub Box<dyn Fn(&LeafInput) -> RowStream + Send + Sync>);

pub(crate) type RowStream = BoxStream<'static, SqlResult<RecordBatch>>;

#[derive(Clone, Debug)]
pub(crate) struct Leaf {
    pub input: LeafInput,
    pub schema: SchemaRef,
    pub lineage: Vec<Lineage>,
    pub rows: RowScope,
    /// The names of the sources that its rows come from.
    pub sources: BTreeSet<String>,
    /// Empty for a source or a table, whose DOUBLEs are never exact.
    pub exact: Vec<Option<Exact>>,
    /// The constant that was added to each column. Empty for a source or a table.
    pub shifts: Vec<Option<f64>>,
    /// Absent if no columns are known to identify a row.
    pub dependencies: Option<Dependencies>,
}

impl Leaf {
    /// A source as SQL sees it.
    pub fn source(index: usize, source: &SourceTable, rows: RowScope) -> Arc<Self> {
        let mut leaf = Self::records(index, source, rows);
        if let Some(changes) = &source.changes {
            let own = leaf.schema.fields().iter().filter(|field| !change::is_hidden(field.name())).cloned();
            leaf.schema = Arc::new(Schema::new(own.collect::<Vec<_>>()));
            leaf.lineage.truncate(leaf.schema.fields().len());
            (leaf.rows, leaf.dependencies) = (RowScope::Changes, Some(Dependencies::of_source(&leaf.schema, changes)));
        }
        Arc::new(leaf)
    }

    /// A source as it is decoded.
    pub fn records(index: usize, source: &SourceTable, rows: RowScope) -> Self {
        // A name with a dot is a path only if no column has it.
        let is_a_name = source.event_time.as_ref().is_some_and(|name| source.schema.column_with_name(name).is_some());
        let column = |name: &str| {
            Lineage::of_source(name, source.event_time.as_deref().filter(|&time| !is_a_name || time == name))
        };
        let leaf = Self::declared(LeafInput::Source(index), &source.schema, column);
        Self { rows, sources: BTreeSet::from([source.name.clone()]), ..leaf }
    }

    pub fn table(name: &str, schema: &SchemaRef) -> Arc<Self> {
        let column = |column: &str| Lineage::named(format!("{name}.{column}"));
        Arc::new(Self::declared(LeafInput::Table(name.to_owned()), schema, column))
    }

    fn declared(input: LeafInput, schema: &SchemaRef, column: impl Fn(&str) -> Lineage) -> Self {
        let lineage = schema.fields().iter().map(|field| column(field.name())).collect();
        let (sources, exact, shifts, dependencies) = Default::default();
        Self { input, schema: schema.clone(), lineage, rows: RowScope::Whole, sources, exact, shifts, dependencies }
    }

    /// The leaf that `plan` scans, if it is such a scan.
    pub fn of(plan: &LogicalPlan) -> Option<Arc<Self>> {
        let LogicalPlan::TableScan(scan) = plan else { return None };
        let provider: Arc<dyn std::any::Any + Send + Sync> = source_as_provider(&scan.source).ok()?;
        provider.downcast().ok()
    }

    /// Whether the leaf's rows differ from batch to batch.
    pub fn flows(&self) -> bool {
        !matches!(self.input, LeafInput::Table(_))
    }

    pub fn scan_as(self: &Arc<Self>, name: &str) -> SqlResult<LogicalPlan> {
        LogicalPlanBuilder::scan(TableReference::bare(name), provider_as_source(self.clone()), None)?.build()
    }

    /// A scan whose columns have the names of those of `plan`, so that it can take its place.
    pub fn in_place_of(self: &Arc<Self>, plan: &LogicalPlan) -> SqlResult<LogicalPlan> {
        let scan = self.scan_as(&format!("{:?}", self.input))?;
        let renamed = scan.schema().iter().zip(plan.schema().iter()).map(|(ours, (qualifier, field))| {
            Expr::Column(Column::from(ours)).alias_qualified(qualifier.cloned(), field.name())
        });
        let renamed = renamed.collect();
        Projection::try_new(renamed, Arc::new(scan)).map(LogicalPlan::Projection)
    }
}

#[async_trait]
impl TableProvider for Leaf {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&[usize]>,
        _: &[Expr],
        _: Option<usize>,
    ) -> SqlResult<Arc<dyn ExecutionPlan>> {
        let partitions: Vec<Arc<dyn PartitionStream>> = vec![Arc::new(self.clone())];
        Ok(Arc::new(StreamingTableExec::try_new(self.schema.clone(), partitions, projection, [], false, None)?))
    }
}

impl PartitionStream for Leaf {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, task: Arc<TaskContext>) -> SendableRecordBatchStream {
        let given = task.session_config().get_extension::<LeafStreams>();
        let rows = given.map_or_else(|| stream::empty().boxed(), |streams| streams.0(&self.input));
        let schema = self.schema.clone();
        let conformed =
            rows.map(move |rows| rows.and_then(|rows| assemble(&schema, rows.columns().to_vec(), rows.num_rows())));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), conformed))
    }
}
