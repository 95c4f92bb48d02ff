//! A small job, for stories and simulations to vary.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tranche_common::job::{Backpressure, OnDataLoss, Rate, Subscription};
use tranche_common::{
    Epoch, ExecutorId, JobId, Offset, OutputId, Partition, Partitioning, QueryShape, SinkKind, StageShape,
    StateSignature, Timestamp, TopicId, Topology,
};
use tranche_driver::core::{
    Checkpoint, Definition, ExecutorInfo, Goal, LogOffsets, Now, PartitionView, Position, Settings, Setup,
    SinkIdentity, Site, SourceSettings,
};
use uuid::Uuid;

pub const JOB: JobId = JobId(Uuid::from_u128(1));
pub const TOPIC: TopicId = TopicId(Uuid::from_u128(2));
pub const SHARDS: u32 = 8;
/// 2024-01-01T00:00:00Z.
pub const START: Timestamp = Timestamp(1_704_067_200_000_000);

pub fn at(steady: Duration) -> Now {
    Now { steady, wall: START.plus(steady) }
}

pub fn partition(index: i32) -> Partition {
    Partition { source: "t".into(), topic: "t".into(), index }
}

pub fn view(partition: Partition, earliest: i64, end: i64) -> PartitionView {
    PartitionView {
        partition,
        topic_id: Some(TOPIC),
        leader: None,
        offsets: Ok(LogOffsets { earliest: Offset(earliest), end: Offset(end), high_watermark: Offset(end) }),
        epoch_end: None,
        stop_at: None,
        open_transaction: None,
    }
}

pub fn executor(id: &str, slots: u32) -> ExecutorInfo {
    ExecutorInfo {
        id: ExecutorId(id.into()),
        site: Site { host_names: vec![format!("host-{id}")], rack: None },
        slots,
        shuffle_address: id.to_owned(),
        memory_limit: 1 << 30,
    }
}

/// Stage 1 keeps the state, if there is any.
pub fn shape(stages: usize, is_stateful: bool) -> QueryShape {
    let signature = || StateSignature {
        operator: "aggregate".to_owned(),
        window: None,
        keys: vec!["k".to_owned()],
        values: vec!["count(*)".to_owned()],
    };
    let stage = |stage| StageShape {
        shuffled_by: None,
        partitioning: if stage == 0 { Partitioning::Ranges } else { Partitioning::Keyed },
        state: (is_stateful && stage == 1).then(signature),
    };
    QueryShape {
        fingerprint: 1,
        stages: (0..stages).map(stage).collect(),
        topology: Topology::chain(stages),
        waits_for_watermark: false,
        on_batch_time: false,
        keeps_order: false,
        parts: BTreeMap::new(),
    }
}

pub fn sink(kind: SinkKind) -> SinkIdentity {
    SinkIdentity { kind, digest: 1 }
}

pub fn set_sink(setup: &mut Setup, output: OutputId, sink: Option<SinkIdentity>) {
    setup.definition.outputs.remove(&output);
    setup.definition.outputs.extend(sink.map(|sink| (output, sink)));
}

/// The first start of a job that copies topic `t` to a transactional sink, back to back and with no limits.
pub fn first_start(partitions: i32) -> Setup {
    let source = SourceSettings {
        subscription: Subscription::Topics(vec!["t".to_owned()]),
        event_time: None,
        on_data_loss: OnDataLoss::Fail,
        max_rates: BTreeMap::new(),
        hosts: BTreeMap::new(),
    };
    let definition = Definition {
        sql: "SELECT * FROM t".to_owned(),
        settings: None,
        shape: shape(1, false),
        pinned_schemas: BTreeMap::new(),
        outputs: BTreeMap::from([(OutputId::Sink, sink(SinkKind::Transactional))]),
    };
    let positions = (0..partitions).map(|index| Position::new(partition(index), Some(TOPIC), Offset(0))).collect();
    Setup {
        settings: Settings {
            rate: Rate { backpressure: Backpressure::Off, ..Rate::default() },
            sources: BTreeMap::from([("t".to_owned(), Arc::new(source))]),
            ..Settings::default()
        },
        epoch: Epoch(1),
        checkpoint: Checkpoint::first(JOB, SHARDS, definition.clone(), positions),
        definition,
        assigns_earlier_sql: false,
        goal: Goal::Stopped,
        min_executors: 1,
        reset_state: false,
        keep_state: false,
        has_created_job: true,
    }
}

pub fn source(setup: &mut Setup) -> &mut SourceSettings {
    Arc::make_mut(setup.settings.sources.get_mut("t").unwrap())
}
