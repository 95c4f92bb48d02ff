//! What the driver and `tranche check` are told of a plan.

use std::fmt::{self, Write};

use arrow::datatypes::SchemaRef;
use tranche_common::job::Order;
use tranche_common::{Partitioning, QueryShape, StageShape};
use xxhash_rust::xxh3::xxh3_64;

use super::stages::{Stage, StageReceiver, StageSender, Stages};
use crate::input::QueryInput;
use crate::sql::lineage::TimeBase;

pub(super) fn shape(input: &QueryInput, stages: &Stages) -> QueryShape {
    let timings = || stages.iter().filter_map(|stage| stage.stateful_operator()?.timing());
    let topology = stages.topology();
    QueryShape {
        fingerprint: fingerprint(input, stages),
        stages: stages.iter().map(stage_shape).collect(),
        waits_for_watermark: timings().any(|timing| timing.waits_for_watermark),
        on_batch_time: timings().any(|timing| timing.base == Some(TimeBase::Batch)),
        // Shuffled rows are merged in the order they were read, however their ranges were split.
        keeps_order: !topology.has_shuffle() && input.order == Order::Partition,
        topology,
    }
}

fn stage_shape(stage: &Stage) -> StageShape {
    let stateless = |partitioning, shuffled_by| StageShape { partitioning, state: None, shuffled_by };
    match &stage.receiver {
        StageReceiver::Kafka => stateless(Partitioning::Ranges, None),
        StageReceiver::Gathered { .. } => stateless(Partitioning::Single, None),
        StageReceiver::InOrder(_) => stateless(Partitioning::Keyed, Some(vec!["the Kafka key".to_owned()])),
        StageReceiver::Operator(operator) => {
            let signature = operator.signature();
            let partitioning = if signature.keys.is_empty() { Partitioning::Single } else { Partitioning::Keyed };
            if operator.keeps_state() {
                StageShape { partitioning, state: Some(signature), shuffled_by: None }
            } else {
                stateless(partitioning, Some(signature.window.into_iter().chain(signature.keys).collect()))
            }
        }
    }
}

fn fingerprint(input: &QueryInput, stages: &Stages) -> u64 {
    let mut text = format!("{:?}", (&input.sql, input.mode, input.order, input.shards, input.state_ttl));
    let sources = input.sources.iter().map(|source| (&source.name, &source.schema, source.event_time.as_ref()));
    let tables = input.tables.iter().map(|(name, schema)| (name, schema, None));
    let mut add_columns = |name: &dyn fmt::Debug, schema: &SchemaRef| {
        let columns =
            schema.fields().iter().map(|field| (field.name(), field.data_type().to_string(), field.is_nullable()));
        let _ = write!(text, "{name:?}{:?}", columns.collect::<Vec<_>>());
    };
    sources.chain(tables).for_each(|(name, schema, event_time)| add_columns(&(name, event_time), schema));
    for stage in stages.iter() {
        let sent = stage.branches.iter().map(|branch| branch.schema.clone());
        stage.channels().into_iter().chain(sent).for_each(|schema| add_columns(&stage.id.index(), &schema));
    }
    xxh3_64(text.as_bytes())
}

/// A line for each stage.
pub(crate) fn describe(stages: &Stages) -> String {
    let mut text = String::new();
    for stage in stages.iter() {
        let receives = match &stage.receiver {
            StageReceiver::Kafka => "read ranges".to_owned(),
            StageReceiver::Operator(operator) if operator.keeps_state() => {
                format!("{}, with state", operator.describe())
            }
            StageReceiver::Operator(operator) => operator.describe(),
            StageReceiver::Gathered { .. } => "run the rest of the query in one lane".to_owned(),
            StageReceiver::InOrder(_) => "put each key's rows in order".to_owned(),
        };
        let sends = match &stage.sender {
            StageSender::Output => "write the output",
            StageSender::Operator(operator) => operator.describe_shuffle(),
            StageSender::Gather => "gather",
            StageSender::ByKafkaKey => "shuffle by Kafka key",
        };
        let _ = writeln!(text, "stage {}: {receives}; {sends}", stage.id);
    }
    text
}
