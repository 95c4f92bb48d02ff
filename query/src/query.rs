//! A planned query: what the driver needs to know of it, and the source of its runners and state.

use std::collections::BTreeSet;
use std::fmt::{self, Write};
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use tranche_common::job::Order;
use tranche_common::{Error, MemoryBudget, Partitioning, QueryShape, Result, StageId, StageShape, Topology};
use xxhash_rust::xxh3::xxh3_64;

use crate::error::{SqlResult, at_run_time};
use crate::plan::flow::any_node;
use crate::plan::lineage::TimeBase;
use crate::plan::operator::Emit;
use crate::plan::{self, Receiver, Sender, Stage};
use crate::sql::diagnostics::bad_sql;
use crate::sql::leaf::{Input, Leaf};
use crate::{LaneState, QueryInput, ShardRunner, SourceRunner};

/// Cheap to clone.
#[derive(Clone)]
pub struct Query(pub(crate) Arc<Planned>);

pub(crate) struct Planned {
    pub session: Arc<SessionState>,
    pub stages: Vec<Stage>,
    pub shards: u32,
    pub columns_read: Vec<Vec<usize>>,
    pub keeps_late_rows: Vec<bool>,
    channels: Vec<Vec<SchemaRef>>,
    state_schemas: Vec<Option<SchemaRef>>,
    shape: QueryShape,
}

impl Query {
    /// Any mistake in the SQL, and any query that cannot run correctly in its mode, is a `BadJob`.
    pub async fn plan(input: QueryInput) -> Result<Self> {
        if input.shards == 0 {
            return Err(Error::bad_job("shards is 0").remedy("set it to at least 1, or leave it out"));
        }
        Box::pin(Self::plan_and_compile(&input)).await.map_err(|error| bad_sql(&input, &error))
    }

    async fn plan_and_compile(input: &QueryInput) -> SqlResult<Self> {
        let (session, stages) = plan::stages(input).await?;
        let query = Self(Arc::new(Planned {
            session: Arc::new(session),
            shards: input.shards,
            columns_read: (0..input.sources.len()).map(|source| columns_read(&stages[0], source)).collect(),
            keeps_late_rows: input.sources.iter().map(|source| source.keeps_late_rows).collect(),
            channels: stages.iter().map(channels).collect(),
            state_schemas: stages.iter().map(|stage| Some(stage.stateful_operator()?.log_schema())).collect(),
            shape: shape(input, &stages),
            stages,
        }));
        // Some mistakes show only when expressions are compiled, and they must show before anything is written.
        let unlimited = MemoryBudget::new(u64::MAX);
        SourceRunner::compile(&query, &unlimited).await?;
        for (index, stage) in query.0.stages.iter().enumerate().skip(1) {
            ShardRunner::compile(&query, index, &unlimited).await?;
            stage.operator().map(|operator| LaneState::new(operator, input.shards, &unlimited)).transpose()?;
        }
        Ok(query)
    }

    pub fn shape(&self) -> &QueryShape {
        &self.0.shape
    }

    pub fn output_schema(&self) -> &SchemaRef {
        &self.0.stages[self.0.stages.len() - 1].branches[0].schema
    }

    /// The columns of a source that the query reads, in ascending order. There may be none.
    pub fn columns_read(&self, source: usize) -> &[usize] {
        &self.0.columns_read[source]
    }

    /// The schema of each channel that `stage` receives parcels on.
    pub fn channels(&self, stage: StageId) -> &[SchemaRef] {
        self.0.channels.get(stage.0 as usize).map_or(&[], Vec::as_slice)
    }

    /// The schema of the stage's deltas and snapshots, if it keeps state.
    pub fn state_schema(&self, stage: StageId) -> Option<&SchemaRef> {
        self.0.state_schemas.get(stage.0 as usize)?.as_ref()
    }

    /// Whether the stage passes rows on as they come, so that [`ShardRunner::run_part`] can keep its memory flat.
    pub fn runs_in_parts(&self, stage: StageId) -> bool {
        self.stage(stage).is_ok_and(|stage| match &stage.receiver {
            Receiver::Keyed(operator) => operator.emit == Emit::FirstRows,
            receiver => matches!(receiver, Receiver::InOrder(_)),
        })
    }

    /// A line for each stage.
    pub fn describe(&self) -> String {
        let mut text = String::new();
        for (index, stage) in self.0.stages.iter().enumerate() {
            let receives = match &stage.receiver {
                Receiver::Kafka => "read ranges".to_owned(),
                Receiver::Keyed(operator) if operator.keeps_state() => format!("{}, with state", operator.describe()),
                Receiver::Keyed(operator) => operator.describe(),
                Receiver::Gathered { .. } => "run the rest of the query in one lane".to_owned(),
                Receiver::InOrder(_) => "put each key's rows in order".to_owned(),
            };
            let sends = match &stage.sender {
                Sender::Output => "write the output",
                Sender::Keyed(operator) if operator.emit == Emit::FirstRows => "shuffle by key",
                Sender::Keyed(operator) if operator.keys.is_empty() => "pre-aggregate and gather",
                Sender::Keyed(_) => "pre-aggregate and shuffle by key",
                Sender::Gather => "gather",
                Sender::ByKafkaKey => "shuffle by Kafka key",
            };
            let _ = writeln!(text, "stage {index}: {receives}; {sends}");
        }
        text
    }

    /// For stage 0. A slot makes one and keeps it.
    pub async fn source_runner(&self, memory: &MemoryBudget) -> Result<SourceRunner> {
        Box::pin(SourceRunner::compile(self, memory)).await.map_err(at_run_time)
    }

    /// For a later stage. A slot makes one and keeps it.
    pub async fn shard_runner(&self, stage: StageId, memory: &MemoryBudget) -> Result<ShardRunner> {
        self.stage(stage)?;
        Box::pin(ShardRunner::compile(self, stage.0 as usize, memory)).await.map_err(at_run_time)
    }

    /// An empty state, if the stage keeps any.
    pub fn new_state(&self, stage: StageId, memory: &MemoryBudget) -> Result<Option<LaneState>> {
        let operator = self.stage(stage)?.stateful_operator();
        operator.map(|operator| LaneState::new(operator, self.0.shards, memory)).transpose().map_err(at_run_time)
    }

    fn stage(&self, stage: StageId) -> Result<&Stage> {
        self.0.stages.get(stage.0 as usize).ok_or_else(|| Error::bug(format!("the query has no stage {stage}")))
    }
}

impl fmt::Debug for Query {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Query").field(self.shape()).finish()
    }
}

fn columns_read(stage: &Stage, source: usize) -> Vec<usize> {
    let mut columns = BTreeSet::new();
    for branch in &stage.branches {
        any_node(&branch.plan, |node| {
            if let (LogicalPlan::TableScan(scan), Some(leaf)) = (node, Leaf::of(node))
                && leaf.input == Input::Source(source)
            {
                columns.extend(scan.projection.clone().unwrap_or_else(|| (0..leaf.schema.fields().len()).collect()));
            }
            false
        });
    }
    columns.into_iter().collect()
}

fn channels(stage: &Stage) -> Vec<SchemaRef> {
    match &stage.receiver {
        Receiver::Kafka => Vec::new(),
        Receiver::Keyed(operator) => vec![operator.parcel_schema()],
        Receiver::Gathered { channels, .. } => channels.clone(),
        Receiver::InOrder(schema) => vec![schema.clone()],
    }
}

fn shape(input: &QueryInput, stages: &[Stage]) -> QueryShape {
    let stage_shape = |stage: &Stage| StageShape {
        partitioning: match &stage.receiver {
            Receiver::Kafka => Partitioning::Ranges,
            Receiver::Keyed(operator) if operator.keys.is_empty() => Partitioning::Single,
            Receiver::Keyed(_) | Receiver::InOrder(_) => Partitioning::Keyed,
            Receiver::Gathered { .. } => Partitioning::Single,
        },
        state: stage.stateful_operator().map(|operator| operator.signature()),
        shuffled_by: match &stage.receiver {
            Receiver::Keyed(operator) if !operator.keeps_state() => {
                let signature = operator.signature();
                Some(signature.window.into_iter().chain(signature.keys).collect())
            }
            Receiver::InOrder(_) => Some(vec!["the Kafka key".to_owned()]),
            _ => None,
        },
    };
    let stateful = || stages.iter().filter_map(Stage::stateful_operator);
    QueryShape {
        fingerprint: fingerprint(input, stages),
        stages: stages.iter().map(stage_shape).collect(),
        topology: Topology::chain(stages.len()),
        waits_for_watermark: stateful().any(|operator| operator.emit == Emit::ClosedWindows),
        on_batch_time: stateful()
            .filter_map(|operator| operator.timing.as_ref()?.base)
            .any(|base| base == TimeBase::Batch),
        // Shuffled rows are merged in the order they were read, however their ranges were split.
        keeps_order: stages.len() == 1 && input.order == Order::Partition,
    }
}

fn fingerprint(input: &QueryInput, stages: &[Stage]) -> u64 {
    let mut text = format!("{:?}", (&input.sql, input.mode, input.order, input.shards, input.state_ttl));
    let sources = input.sources.iter().map(|source| (&source.name, &source.schema, source.event_time.as_ref()));
    let tables = input.tables.iter().map(|(name, schema)| (name, schema, None));
    let mut add_columns = |name: &dyn fmt::Debug, schema: &SchemaRef| {
        let columns =
            schema.fields().iter().map(|field| (field.name(), field.data_type().to_string(), field.is_nullable()));
        let _ = write!(text, "{name:?}{:?}", columns.collect::<Vec<_>>());
    };
    sources.chain(tables).for_each(|(name, schema, event_time)| add_columns(&(name, event_time), schema));
    for (index, stage) in stages.iter().enumerate() {
        let sent = stage.branches.iter().map(|branch| branch.schema.clone());
        channels(stage).into_iter().chain(sent).for_each(|schema| add_columns(&index, &schema));
    }
    xxh3_64(text.as_bytes())
}
