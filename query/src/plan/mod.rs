//! A query as a chain of stages. Each receives rows, runs them through plans that stream, and sends them on.

mod cut;
pub(crate) mod flow;
mod grouping;
pub(crate) mod lineage;
pub(crate) mod operator;
mod rules;
mod silence;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use tranche_common::job::Mode;

use self::operator::Operator;
use crate::QueryInput;
use crate::error::{SqlResult, refusal};
use crate::sql::{self, Hops};

#[derive(Debug)]
pub(crate) struct Stage {
    pub receiver: Receiver,
    /// One for each channel that the stage sends on, or one for the output.
    pub branches: Vec<Branch>,
    pub sender: Sender,
}

#[derive(Debug)]
pub(crate) struct Branch {
    /// Every node of it streams.
    pub plan: LogicalPlan,
    pub schema: SchemaRef,
}

#[derive(Debug)]
pub(crate) enum Receiver {
    Kafka,
    Keyed(Arc<Operator>),
    /// One lane runs this plan over all of the batch's rows.
    Gathered {
        plan: Box<LogicalPlan>,
        channels: Vec<SchemaRef>,
    },
    /// Rows pass on in the order in which they were read.
    InOrder(SchemaRef),
}

#[derive(Clone, Debug)]
pub(crate) enum Sender {
    Output,
    Keyed(Arc<Operator>),
    Gather,
    ByKafkaKey,
}

impl Stage {
    pub fn operator(&self) -> Option<&Arc<Operator>> {
        match &self.receiver {
            Receiver::Keyed(operator) => Some(operator),
            _ => None,
        }
    }

    pub fn stateful_operator(&self) -> Option<&Arc<Operator>> {
        self.operator().filter(|operator| operator.keeps_state())
    }
}

pub(crate) async fn stages(input: &QueryInput) -> SqlResult<(SessionState, Vec<Stage>)> {
    let has_closing_windows = matches!(input.mode, Mode::Append | Mode::Update);
    let attempts: &[Hops] = if has_closing_windows { &[Hops::Deferred, Hops::Expanded] } else { &[Hops::Expanded] };
    for &hops in attempts {
        let session = sql::session(input, hops)?;
        let plan = sql::analyze(&session, &input.sql).await?;
        if rules::defers_cleanly(&plan)? {
            let stages = cut::cut(input, &session, plan)?;
            return Ok((session, stages));
        }
    }
    Err(refusal(
        "session",
        "a session's bounds are not known until it closes, so before that they can only be keys of a GROUP BY",
        "GROUP BY window_start, window_end and the key, and use the bounds in SELECT, HAVING or an outer query",
    ))
}
