//! From SQL to stages. Each stage receives rows, runs them through plans that stream, and sends them on.

mod changelog;
mod cut;
mod describe;
mod graph;
mod shape;
mod stages;

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use tranche_common::job::Mode;
use tranche_common::{MemoryBudget, QueryOutline, QueryShape};

pub(crate) use self::describe::describe;
pub(crate) use self::stages::{Edge, Spread, Stage, StageReceiver, Stages};
use crate::error::SqlResult;
use crate::input::{Functions, QueryInput};
use crate::sql::flow::any_node;
use crate::sql::leaf::{Leaf, LeafInput};
use crate::sql::{self, Hops, changing, stream_joins};
use crate::state::KeyedStage;
use crate::{operators, rules};

/// All that runners are compiled from. It never changes.
pub(crate) struct QueryPlan {
    pub session: Arc<SessionState>,
    pub stages: Stages,
    pub shape: QueryShape,
    pub outline: QueryOutline,
    pub shards: u32,
    pub functions: Functions,
    /// By source.
    pub columns_read: Vec<Vec<usize>>,
    /// By source.
    pub keeps_late_rows: Vec<bool>,
}

impl QueryPlan {
    pub async fn new(input: &QueryInput) -> SqlResult<Self> {
        let (session, stages) = plan_stages(input).await?;
        Ok(Self {
            session: Arc::new(session),
            shape: shape::shape(input, &stages),
            outline: describe::outline(input, &stages),
            shards: input.shards,
            columns_read: (0..input.sources.len()).map(|source| columns_read(stages.source(), source)).collect(),
            keeps_late_rows: input.sources.iter().map(|source| source.keeps_late_rows).collect(),
            functions: input.functions.clone(),
            stages,
        })
    }

    /// Absent unless the stage's receiver is an operator.
    pub fn keyed_stage(&self, stage: &Stage, memory: &MemoryBudget) -> Option<KeyedStage> {
        let (operator, keeps_order) = (stage.operator()?.clone(), self.stages.must_repeat_order(stage.id));
        let holder = format!("the {}", operator.describe()).into();
        Some(KeyedStage { operator, holder, shard_count: self.shards, memory: memory.clone(), keeps_order })
    }
}

async fn plan_stages(input: &QueryInput) -> SqlResult<(SessionState, Stages)> {
    let has_closing_windows = matches!(input.mode, Mode::Append | Mode::Update);
    let attempts: &[Hops] = if has_closing_windows { &[Hops::Deferred, Hops::Expanded] } else { &[Hops::Expanded] };
    for &hops in attempts {
        let session = sql::session(input, hops)?;
        let plan = changing::normalize(sql::analyze(&session, &input.sql).await?, input, &session)?;
        let plan = stream_joins::normalize(plan, input.mode)?;
        if rules::defers_cleanly(&plan, input.mode)? {
            let stages = cut::cut(input, &session, plan)?;
            return Ok((session, stages));
        }
    }
    Err(operators::deferred_bounds_refusal())
}

fn columns_read(stage: &Stage, source: usize) -> Vec<usize> {
    let mut columns = BTreeSet::new();
    for route in &stage.routes {
        any_node(&route.branch.plan, |node| {
            if let (LogicalPlan::TableScan(scan), Some(leaf)) = (node, Leaf::of(node))
                && leaf.input == LeafInput::Source(source)
            {
                columns.extend(scan.projection.clone().unwrap_or_else(|| (0..leaf.schema.fields().len()).collect()));
            }
            false
        });
    }
    columns.into_iter().collect()
}
