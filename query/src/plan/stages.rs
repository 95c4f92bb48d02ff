//! A query's stages, and the edges between them.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::LogicalPlan;
use tranche_common::{StageId, Topology};

use crate::operators::interface::Operator;

#[derive(Debug)]
pub(crate) struct Stages {
    /// By [`StageId`], each after its inputs.
    all: Vec<Stage>,
    /// The stage that writes to the sink.
    result: StageId,
    output_schema: SchemaRef,
}

#[derive(Debug)]
pub(crate) struct Stage {
    pub id: StageId,
    /// The stages that shuffle rows to this one. None if it reads Kafka.
    pub inputs: Vec<StageId>,
    pub receiver: StageReceiver,
    /// One for each channel that the stage sends on, or one for the output.
    pub branches: Vec<Branch>,
    pub sender: StageSender,
}

#[derive(Debug)]
pub(crate) struct Branch {
    /// Every node of this plan streams.
    pub plan: LogicalPlan,
    pub schema: SchemaRef,
}

#[derive(Debug)]
pub(crate) enum StageReceiver {
    Kafka,
    /// The operator's store, with a channel for each port.
    Operator(Arc<dyn Operator>),
    /// One lane runs this plan over all of the batch's rows.
    Gathered {
        plan: Box<LogicalPlan>,
        channels: Vec<SchemaRef>,
    },
    /// Rows pass on in the order in which they were read.
    InOrder(SchemaRef),
}

#[derive(Clone, Debug)]
pub(crate) enum StageSender {
    Output,
    /// The operator's writers, with a branch for each port.
    Operator(Arc<dyn Operator>),
    Gather,
    ByKafkaKey,
}

impl Stages {
    pub(super) fn new(all: Vec<Stage>, result: StageId, output_schema: SchemaRef) -> Self {
        Self { all, result, output_schema }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Stage> {
        self.all.iter()
    }

    pub fn get(&self, id: StageId) -> Option<&Stage> {
        self.all.get(id.index())
    }

    /// The one stage that reads Kafka.
    pub fn source(&self) -> &Stage {
        self.iter().find(|stage| stage.reads_kafka()).expect("a graph with no cycle has a stage with no input")
    }

    pub fn output_schema(&self) -> &SchemaRef {
        &self.output_schema
    }

    pub fn topology(&self) -> Topology {
        Topology::new(self.iter().map(|stage| stage.inputs.clone()).collect(), self.result)
    }
}

impl Stage {
    pub fn reads_kafka(&self) -> bool {
        self.inputs.is_empty()
    }

    pub fn operator(&self) -> Option<&Arc<dyn Operator>> {
        match &self.receiver {
            StageReceiver::Operator(operator) => Some(operator),
            _ => None,
        }
    }

    pub fn stateful_operator(&self) -> Option<&Arc<dyn Operator>> {
        self.operator().filter(|operator| operator.keeps_state())
    }

    /// The schema of each channel that the stage receives parcels on.
    pub fn channels(&self) -> Vec<SchemaRef> {
        match &self.receiver {
            StageReceiver::Kafka => Vec::new(),
            StageReceiver::Operator(operator) => {
                operator.ports().iter().map(|port| port.parcel.stored_schema()).collect()
            }
            StageReceiver::Gathered { channels, .. } => channels.clone(),
            StageReceiver::InOrder(schema) => vec![schema.clone()],
        }
    }

    pub fn runs_in_parts(&self) -> bool {
        match &self.receiver {
            StageReceiver::Operator(operator) => operator.runs_in_parts(),
            StageReceiver::InOrder(_) => true,
            StageReceiver::Kafka | StageReceiver::Gathered { .. } => false,
        }
    }
}
