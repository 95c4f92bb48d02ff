//! A query's stages, and the edges between them.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::logical_expr::LogicalPlan;
use tranche_common::{OutputId, StageId, StateSignature, Topology};

use crate::error::SqlResult;
use crate::operators::interface::Operator;
use crate::sql::leaf::LeafInput;
use crate::sql::trace::lineage;

#[derive(Debug)]
pub(crate) struct Stages {
    /// By [`StageId`], each after its inputs.
    all: Vec<Stage>,
    /// By the number in [`LeafInput::View`].
    pub views: BTreeMap<usize, SharedView>,
}

/// A view that streams, and that several routes start from.
#[derive(Debug)]
pub(crate) struct SharedView {
    pub plan: LogicalPlan,
    /// Those of the view's columns that `plan` gives, in ascending order.
    pub columns: Vec<usize>,
}

#[derive(Debug)]
pub(crate) struct Stage {
    pub id: StageId,
    /// The stages that shuffle rows to this one. None if it reads Kafka.
    pub inputs: Vec<StageId>,
    pub receiver: StageReceiver,
    /// The number in the [`LeafInput::Stage`] that stands for what the receiver gives. Absent for Kafka.
    pub node: Option<usize>,
    /// Present if the receiver is an operator.
    pub signature: Option<StateSignature>,
    pub routes: Vec<Route>,
}

/// One use of the rows that a stage receives. The branch may also read other stages, each of which runs its own part.
#[derive(Debug)]
pub(crate) struct Route {
    pub branch: Branch,
    /// A plan with the same result as the branch's, that starts from shared views.
    pub over_views: Option<LogicalPlan>,
    pub end: RouteEnd,
}

#[derive(Clone, Debug)]
pub(crate) enum RouteEnd {
    Shuffle(Edge),
    Output(OutputId),
}

impl Route {
    pub(super) fn new(branch: Branch, end: RouteEnd) -> Self {
        Self { branch, over_views: None, end }
    }

    pub fn edge(&self) -> Option<&Edge> {
        if let RouteEnd::Shuffle(edge) = &self.end { Some(edge) } else { None }
    }

    pub fn output(&self) -> Option<OutputId> {
        if let RouteEnd::Output(output) = self.end { Some(output) } else { None }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Branch {
    /// Every node of this plan streams.
    pub plan: LogicalPlan,
    pub schema: SchemaRef,
}

/// A channel of a later stage.
#[derive(Clone, Debug)]
pub(crate) struct Edge {
    pub stage: StageId,
    pub channel: u32,
    pub receiver: StageReceiver,
}

#[derive(Clone, Debug)]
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
    InOrder {
        schema: SchemaRef,
        spread: Spread,
    },
}

/// What decides the shard of a row that only passes on.
#[derive(Clone, Debug)]
pub(crate) enum Spread {
    ByKafkaKey,
    ByValues { columns: Vec<usize>, meanings: Vec<String> },
}

impl Spread {
    /// A float's last digit may differ between attempts, and a row must not change lanes with it.
    pub(super) fn by_values(branch: &Branch) -> SqlResult<Self> {
        let is_exact = |column: &DataType| !column.is_floating() && !column.is_nested();
        let fields = branch.schema.fields();
        let columns: Vec<usize> = (0..fields.len()).filter(|&column| is_exact(fields[column].data_type())).collect();
        let lineage = lineage(&branch.plan)?;
        let meanings = columns.iter().map(|&column| lineage[column].meaning.text()).collect::<SqlResult<_>>()?;
        Ok(Self::ByValues { columns, meanings })
    }
}

impl StageReceiver {
    pub fn operator(&self) -> Option<&Arc<dyn Operator>> {
        match self {
            Self::Operator(operator) => Some(operator),
            _ => None,
        }
    }
}

impl Stages {
    pub(super) fn new(all: Vec<Stage>) -> Self {
        Self { all, views: BTreeMap::new() }
    }

    pub(super) fn routes_mut(&mut self) -> impl Iterator<Item = &mut Route> {
        self.all.iter_mut().flat_map(|stage| &mut stage.routes)
    }

    /// Each output, with the stage that writes it and the branch that gives its rows.
    pub fn results(&self) -> impl Iterator<Item = (OutputId, StageId, &Branch)> {
        self.iter()
            .flat_map(|stage| stage.routes.iter().filter_map(|route| Some((route.output()?, stage.id, &route.branch))))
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

    /// Whether each attempt of `stage` must send its rows in the same order. A later stage picks rows by their order, and
    /// the lanes after that one may commit the picks of different attempts.
    pub fn must_repeat_order(&self, stage: StageId) -> bool {
        let mut is_needed = vec![false; self.all.len()];
        for later in self.all.iter().rev() {
            let picks = match &later.receiver {
                StageReceiver::Operator(operator) => operator.picks_by_order(),
                other => matches!(other, StageReceiver::Gathered { .. }),
            };
            if is_needed[later.id.index()] || (picks && !later.is_last()) {
                later.inputs.iter().for_each(|input| is_needed[input.index()] = true);
            }
        }
        is_needed[stage.index()]
    }

    pub fn topology(&self) -> Topology {
        let results = self.results().map(|(output, stage, _)| (output, stage));
        Topology::with_results(self.iter().map(|stage| stage.inputs.clone()).collect(), results)
    }
}

impl Stage {
    pub(super) fn of_kafka() -> Self {
        let (id, receiver) = (StageId(0), StageReceiver::Kafka);
        Self { id, inputs: Vec::new(), receiver, node: None, signature: None, routes: Vec::new() }
    }

    /// Whether the rows of this leaf are those that the stage receives.
    pub fn gives(&self, leaf: &LeafInput) -> bool {
        match leaf {
            LeafInput::Source(_) => self.reads_kafka(),
            LeafInput::Stage(node) => self.node == Some(*node),
            LeafInput::Table(_) | LeafInput::Channel(_) | LeafInput::View(_) => false,
        }
    }

    /// Whether all that a lane makes is committed at once, so that no two attempts' rows are ever mixed.
    pub fn is_last(&self) -> bool {
        matches!(&self.routes[..], [only] if only.output().is_some())
    }

    pub fn reads_kafka(&self) -> bool {
        self.inputs.is_empty()
    }

    pub fn operator(&self) -> Option<&Arc<dyn Operator>> {
        self.receiver.operator()
    }

    pub fn gives_weights(&self) -> bool {
        self.operator().is_some_and(|operator| operator.gives_weights())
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
            StageReceiver::InOrder { schema, .. } => vec![schema.clone()],
        }
    }
}
