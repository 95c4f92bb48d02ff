//! From SQL to stages. Each stage receives rows, runs them through plans that stream, and sends them on.

mod changelog;
mod cut;
mod describe;
mod graph;
mod shape;
mod stages;
mod views;

use std::sync::Arc;

use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use tranche_common::job::Mode;
use tranche_common::{MemoryBudget, QueryOutline, QueryShape};

use self::cut::Pieces;
pub(crate) use self::stages::{Edge, RouteEnd, Spread, Stage, StageReceiver, Stages};
use self::views::SharedViews;
use crate::error::SqlResult;
use crate::input::{Functions, OutputInput};
use crate::sql::flow::columns_scanned;
use crate::sql::leaf::LeafInput;
use crate::sql::{self, Hops, changing, stream_joins};
use crate::state::KeyedStage;
use crate::{operators, rules};

/// All that runners are compiled from. It never changes.
pub(crate) struct QueryPlan {
    pub session: Arc<SessionState>,
    pub stages: Stages,
    pub shape: QueryShape,
    pub outline: QueryOutline,
    /// A line for each stage, and one more for its state.
    pub description: String,
    pub shards: u32,
    pub functions: Functions,
    /// By source.
    pub columns_read: Vec<Vec<usize>>,
    /// By source.
    pub keeps_late_rows: Vec<bool>,
}

impl QueryPlan {
    /// The outputs' inputs differ only in their SQL, mode and key. An error comes with the place of the one to blame.
    pub async fn new(outputs: &[OutputInput]) -> Result<Self, (usize, DataFusionError)> {
        let (input, has_several_outputs) = (&outputs[0].input, outputs.len() > 1);
        let views = SharedViews::of(outputs);
        let mut pieces = Pieces { nodes: Vec::new(), views, has_several_outputs, uses_ttl: false };
        let (mut sessions, mut parts) = (Vec::new(), Vec::new());
        for (place, output) in outputs.iter().enumerate() {
            let (session, part) = plan_output(output, &mut pieces).await.map_err(|error| (place, error))?;
            shape::check_one_watermark(outputs, &parts, &part).map_err(|error| (place, error))?;
            sessions.push(session);
            parts.push(part);
        }
        if input.state_ttl.is_some() && !pieces.uses_ttl {
            tracing::warn!(
                "state_ttl has no effect: the query has no state, the watermark ends it, or a changing result needs it all"
            );
        }
        // Only the session of `per-batch` can run every mode's plans: it leaves scalar subqueries in them.
        let session = sessions.swap_remove(outputs.iter().position(|of| of.input.mode == Mode::PerBatch).unwrap_or(0));
        let mut stages = match has_several_outputs {
            true => graph::together(&pieces.nodes, &parts),
            false => parts.remove(0),
        };
        pieces.views.share(&mut stages, &session).map_err(|error| (0, error))?;
        Ok(Self {
            session: Arc::new(session),
            shape: shape::of_job(outputs, &stages, &parts),
            outline: describe::outline(outputs, &stages),
            description: describe::describe(outputs, &stages),
            shards: input.shards,
            columns_read: (0..input.sources.len()).map(|source| columns_read(&stages, source)).collect(),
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

async fn plan_output(output: &OutputInput, pieces: &mut Pieces) -> SqlResult<(SessionState, Stages)> {
    let input = &output.input;
    let has_closing_windows = matches!(input.mode, Mode::Append | Mode::Update);
    let attempts: &[Hops] = if has_closing_windows { &[Hops::Deferred, Hops::Expanded] } else { &[Hops::Expanded] };
    for &hops in attempts {
        let session = sql::session(input, hops)?;
        let plan = sql::analyze(&session, input).await?;
        rules::times::check(&plan, input)?;
        let plan = changing::normalize(plan, input, &session)?;
        let plan = stream_joins::normalize(plan, input.mode)?;
        if rules::defers_cleanly(&plan, input.mode)? {
            let stages = cut::cut(output, &session, plan, pieces)?;
            return Ok((session, stages));
        }
    }
    Err(operators::deferred_bounds_refusal())
}

fn columns_read(stages: &Stages, source: usize) -> Vec<usize> {
    let routes =
        stages.source().routes.iter().flat_map(|route| [&route.branch.plan].into_iter().chain(&route.over_views));
    let plans = routes.chain(stages.views.values().map(|view| &view.plan));
    columns_scanned(plans, &LeafInput::Source(source)).unwrap_or_default()
}
