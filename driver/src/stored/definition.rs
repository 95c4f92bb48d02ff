//! A job's definition as the journal holds it. These types are frozen: see [`tranche_common::stored`].

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tranche_common::stored::Form;
use tranche_common::{OutputId, QueryShape, StageId, Topology, stored_form};

use crate::core;

/// The stored forms have a field for each of these outputs, and can hold no other.
pub(super) fn is_storable(output: OutputId) -> bool {
    [OutputId::SINK, OutputId::DEAD_LETTER].contains(&output)
}

#[derive(Serialize, Deserialize)]
pub(super) struct Definition {
    sql: String,
    shape: Shape,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pinned_schemas: BTreeMap<String, String>,
    sink: SinkIdentity,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    dead_letter: Option<SinkIdentity>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    settings: Option<BatchSettings>,
}

impl Form<core::Definition> for Definition {
    fn of(core::Definition { sql, shape, pinned_schemas, settings, outputs }: &core::Definition) -> Self {
        let sink = outputs.get(&OutputId::SINK).filter(|_| outputs.keys().all(|&output| is_storable(output)));
        Self {
            sql: sql.clone(),
            shape: Form::of(shape),
            pinned_schemas: pinned_schemas.clone(),
            sink: Form::of(sink.expect("no stored form can hold this job's outputs")),
            dead_letter: outputs.get(&OutputId::DEAD_LETTER).map(Form::of),
            settings: Form::of(settings),
        }
    }

    fn restore(self) -> core::Definition {
        let mut outputs = BTreeMap::from([(OutputId::SINK, self.sink.restore())]);
        outputs.extend(self.dead_letter.map(|sink| (OutputId::DEAD_LETTER, sink.restore())));
        core::Definition {
            sql: self.sql,
            shape: self.shape.restore(),
            pinned_schemas: self.pinned_schemas,
            settings: self.settings.restore(),
            outputs,
        }
    }
}

stored_form! {
    struct BatchSettings for tranche_common::job::BatchSettings {
        text: String,
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        tables: BTreeMap<String, String>,
    }
}

/// The last stage writes the results.
#[derive(Serialize, Deserialize)]
struct Shape {
    fingerprint: u64,
    stages: Vec<Stage>,
    waits_for_watermark: bool,
    on_batch_time: bool,
    keeps_order: bool,
    /// For each stage, those that feed it. Empty for a chain.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    inputs: Vec<Vec<StageId>>,
}

impl Form<QueryShape> for Shape {
    fn of(working: &QueryShape) -> Self {
        let QueryShape { fingerprint, ref stages, ref topology, waits_for_watermark, on_batch_time, keeps_order } =
            *working;
        let inputs = topology.stages().filter(|_| !topology.is_chain()).map(|stage| topology.inputs(stage).to_vec());
        let inputs: Vec<_> = inputs.collect();
        assert!(
            *topology == topology_of(stages.len(), inputs.clone()),
            "no stored form can hold this query's topology"
        );
        Self { fingerprint, stages: Form::of(stages), waits_for_watermark, on_batch_time, keeps_order, inputs }
    }

    fn restore(self) -> QueryShape {
        let Self { fingerprint, stages, waits_for_watermark, on_batch_time, keeps_order, inputs } = self;
        let topology = topology_of(stages.len(), inputs);
        QueryShape { fingerprint, stages: stages.restore(), topology, waits_for_watermark, on_batch_time, keeps_order }
    }
}

fn topology_of(stages: usize, inputs: Vec<Vec<StageId>>) -> Topology {
    if inputs.is_empty() { Topology::chain(stages) } else { Topology::new(inputs, StageId(stages as u32 - 1)) }
}

stored_form! {
    struct Stage for tranche_common::StageShape {
        partitioning: Partitioning,
        state: Option<Signature>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        shuffled_by: Option<Vec<String>>,
    }
}

stored_form! {
    enum Partitioning for tranche_common::Partitioning {
        Ranges = "ranges",
        Keyed = "keyed",
        Single = "single",
    }
}

stored_form! {
    struct Signature for tranche_common::StateSignature {
        operator: String,
        window: Option<String>,
        keys: Vec<String>,
        values: Vec<String>,
    }
}

stored_form! {
    struct SinkIdentity for core::SinkIdentity {
        kind: SinkKind,
        digest: u64,
    }
}

stored_form! {
    enum SinkKind for tranche_common::SinkKind {
        Transactional = "transactional",
        Staged = "staged",
        AtLeastOnce = "at_least_once",
        Discard = "discard",
    }
}
