//! The leaves of our plans: sources, tables, and stand-ins for what an earlier part of the query computes.

use std::collections::BTreeMap;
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

use super::facts;
use super::shifts::Shift;
use super::terms::Exact;
use crate::batch::assemble;
use crate::error::SqlResult;
use crate::plan::lineage::{Lineage, lineage};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Input {
    Source(usize),
    Table(String),
    /// What the receiver of this stage gives.
    Stage(usize),
    /// Rows that were gathered from the stage before.
    Channel(u32),
}

/// The rows that each input gives in one run of a plan. It travels in the task's configuration.
#[derive(Debug, Default)]
pub(crate) struct Feeds(pub BTreeMap<Input, Arc<Vec<RecordBatch>>>);

#[derive(Clone, Debug)]
pub(crate) struct Leaf {
    pub input: Input,
    pub schema: SchemaRef,
    pub lineage: Vec<Lineage>,
    /// Empty for a source or a table, whose DOUBLEs are never exact.
    pub exact: Vec<Option<Exact>>,
    /// Likewise empty for a source or a table.
    pub shifts: Vec<Option<Shift>>,
}

impl Leaf {
    pub fn declared(input: Input, schema: &SchemaRef, event_time: Option<&str>) -> Arc<Self> {
        let column = |name: &str| match &input {
            Input::Table(table) => Lineage::named(format!("{table}.{name}")),
            _ if event_time == Some(name) => Lineage::event_time(name),
            _ => Lineage::named(name),
        };
        let lineage = schema.fields().iter().map(|field| column(field.name())).collect();
        Arc::new(Self { input, schema: schema.clone(), lineage, exact: Vec::new(), shifts: Vec::new() })
    }

    /// A leaf with the columns of `plan`, renamed so that no two are alike.
    pub fn standing_for(input: Input, plan: &LogicalPlan) -> SqlResult<Arc<Self>> {
        let fields = plan.schema().fields().iter().enumerate();
        let fields = fields.map(|(index, field)| field.as_ref().clone().with_name(format!("c{index}")));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Ok(Arc::new(Self {
            input,
            schema,
            lineage: lineage(plan)?,
            exact: facts::columns(plan),
            shifts: facts::columns(plan),
        }))
    }

    /// The leaf that `plan` scans, if it is such a scan.
    pub fn of(plan: &LogicalPlan) -> Option<Arc<Self>> {
        let LogicalPlan::TableScan(scan) = plan else { return None };
        let provider: Arc<dyn std::any::Any + Send + Sync> = source_as_provider(&scan.source).ok()?;
        provider.downcast().ok()
    }

    /// Whether its rows differ from batch to batch.
    pub fn flows(&self) -> bool {
        !matches!(self.input, Input::Table(_))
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
        let feeds = task.session_config().get_extension::<Feeds>();
        let batches = feeds.and_then(|feeds| feeds.0.get(&self.input).cloned()).unwrap_or_default();
        let schema = self.schema.clone();
        let conformed = (0..batches.len())
            .map(move |index| assemble(&schema, batches[index].columns().iter().cloned(), batches[index].num_rows()));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), futures::stream::iter(conformed)))
    }
}
