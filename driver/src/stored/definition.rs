//! A job's definition as the journal holds it. These types are frozen: see [`tranche_common::stored`].

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tranche_common::stored::Form;
use tranche_common::{OutputId, QueryShape, StageId, Topology, stored_form};

use crate::core;

#[derive(Serialize, Deserialize)]
pub(super) struct Definition {
    sql: String,
    shape: Shape,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pinned_schemas: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sink: Option<SinkIdentity>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    named_sinks: Vec<(OutputId, SinkIdentity)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    dead_letter: Option<SinkIdentity>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    settings: Option<BatchSettings>,
}

impl Form<core::Definition> for Definition {
    fn of(core::Definition { sql, shape, pinned_schemas, settings, outputs }: &core::Definition) -> Self {
        let named = outputs.iter().filter(|(output, _)| matches!(output, OutputId::Named(_)));
        Self {
            sql: sql.clone(),
            shape: Form::of(shape),
            pinned_schemas: pinned_schemas.clone(),
            sink: outputs.get(&OutputId::Sink).map(Form::of),
            named_sinks: named.map(|(&output, sink)| (output, Form::of(sink))).collect(),
            dead_letter: outputs.get(&OutputId::DeadLetter).map(Form::of),
            settings: Form::of(settings),
        }
    }

    fn restore(self) -> core::Definition {
        let mut outputs =
            BTreeMap::from_iter(self.named_sinks.into_iter().map(|(output, sink)| (output, sink.restore())));
        outputs.extend(self.sink.map(|sink| (OutputId::Sink, sink.restore())));
        outputs.extend(self.dead_letter.map(|sink| (OutputId::DeadLetter, sink.restore())));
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
    /// The stage that writes each output. Empty if there is only the sink, which the last stage writes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    results: Vec<(OutputId, StageId)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    parts: Vec<(OutputId, Part)>,
}

stored_form! {
    struct Part for tranche_common::QueryPart {
        shape: Shape,
        stages: Vec<StageId>,
    }
}

/// Whether the topology is one that formats up to 4 can hold.
pub(super) fn has_only_the_sink(topology: &Topology) -> bool {
    topology.results().eq(topology.stages().next_back().map(|last| (OutputId::Sink, last)))
}

impl Form<QueryShape> for Shape {
    fn of(working: &QueryShape) -> Self {
        let QueryShape {
            fingerprint,
            ref stages,
            ref topology,
            waits_for_watermark,
            on_batch_time,
            keeps_order,
            ref parts,
        } = *working;
        let inputs = topology.stages().filter(|_| !topology.is_chain()).map(|stage| topology.inputs(stage).to_vec());
        Self {
            fingerprint,
            stages: Form::of(stages),
            waits_for_watermark,
            on_batch_time,
            keeps_order,
            inputs: inputs.collect(),
            results: topology.results().filter(|_| !has_only_the_sink(topology)).collect(),
            parts: parts.iter().map(|(&output, part)| (output, Form::of(part))).collect(),
        }
    }

    fn restore(self) -> QueryShape {
        let Self {
            fingerprint,
            stages,
            waits_for_watermark,
            on_batch_time,
            keeps_order,
            mut inputs,
            mut results,
            parts,
        } = self;
        let chain = Topology::chain(stages.len());
        if inputs.is_empty() {
            inputs.extend(chain.stages().map(|stage| chain.inputs(stage).to_vec()));
        }
        if results.is_empty() {
            results.extend(chain.results());
        }
        let topology = Topology::with_results(inputs, results);
        let parts = parts.into_iter().map(|(output, part)| (output, part.restore())).collect();
        QueryShape {
            fingerprint,
            stages: stages.restore(),
            topology,
            waits_for_watermark,
            on_batch_time,
            keeps_order,
            parts,
        }
    }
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
