//! A driver and its executors in miniature: lanes, shuffles and a log of state, all through Arrow IPC.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tranche_common::job::Mode;
use tranche_common::{BatchClock, MemoryBudget, Partitioning, Result, ShardId, ShardSet, StageId, Timestamp};
use tranche_query::{Emitted, LaneState, Query, QueryInput, Records, ShardRunner, SourceRunner, Tables};

use crate::data::{Event, SECOND, events_batch, input, lines, names};

#[derive(Debug, Default)]
pub struct Outcome {
    pub lines: Vec<String>,
    pub late_rows: u64,
    pub late_ids: Vec<i64>,
    /// The record's id where it is known, and the reason.
    pub rejected: Vec<(Option<i64>, String)>,
    pub logged_rows: usize,
    /// The most rows of output that a lane held at once.
    pub largest_slice: usize,
}

struct Lane {
    shards: ShardSet,
    state: Option<LaneState>,
}

struct Stage {
    id: StageId,
    runner: ShardRunner,
    lanes: Vec<Lane>,
    log: Vec<RecordBatch>,
}

pub struct Cluster {
    pub query: Query,
    pub memory: MemoryBudget,
    pub tables: Tables,
    /// The clock of the last batch.
    pub clock: BatchClock,
    pub chunk_rows: usize,
    shards: u32,
    readers: u32,
    source_runner: SourceRunner,
    stages: Vec<Stage>,
    dice: ChaCha8Rng,
}

struct Chunk<'a>(&'a [&'a Event]);

impl Records for Chunk<'_> {
    fn key(&self, row: u32) -> Option<&[u8]> {
        self.0[row as usize].k.as_deref().map(str::as_bytes)
    }

    fn origin(&self, row: u32) -> Vec<u8> {
        self.0[row as usize].id.to_le_bytes().to_vec()
    }
}

/// Parcels by stage and shards, each with its sequence and channel.
type Inboxes = BTreeMap<(StageId, ShardSet), Vec<(u32, u32, RecordBatch)>>;

fn through_ipc(batch: &RecordBatch) -> RecordBatch {
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref()).unwrap();
    writer.write(batch).unwrap();
    StreamReader::try_new(writer.into_inner().unwrap().as_slice(), None).unwrap().next().unwrap().unwrap()
}

fn without_carries(batch: &RecordBatch) -> SchemaRef {
    let fields = batch.schema_ref().fields().iter().filter(|field| !field.name().ends_with(" carry"));
    Arc::new(Schema::new(fields.cloned().collect::<Vec<_>>()))
}

impl Cluster {
    pub async fn of(mode: Mode, sql: &str) -> Self {
        Self::start(input(mode, sql), 2).await
    }

    pub async fn start(input: QueryInput, lanes: u32) -> Self {
        Self::with_memory(input, lanes, u64::MAX).await
    }

    pub async fn with_memory(input: QueryInput, lanes: u32, limit: u64) -> Self {
        let (sql, shards, memory) = (input.sql.clone(), input.shards, MemoryBudget::new(limit));
        let query = Query::plan(input).await.unwrap_or_else(|error| panic!("{sql}\nwas refused: {error}"));
        let mut stages = Vec::new();
        let topology = &query.shape().topology;
        for id in topology.stages().filter(|&id| !topology.reads_kafka(id)) {
            stages.push(Stage {
                id,
                runner: query.shard_runner(id, &memory).await.unwrap(),
                lanes: Vec::new(),
                log: Vec::new(),
            });
        }
        let mut cluster = Self {
            source_runner: query.source_runner(&memory).await.unwrap(),
            tables: Tables::from([("names".to_owned(), Arc::new(vec![names()]))]),
            clock: BatchClock::default(),
            chunk_rows: 20,
            readers: lanes,
            dice: ChaCha8Rng::seed_from_u64(lanes.into()),
            query,
            memory,
            shards,
            stages,
        };
        cluster.resize(lanes);
        cluster
    }

    /// Deals the shards out afresh. A lane keeps those that it had and loads the others.
    pub fn resize(&mut self, lanes: u32) {
        self.readers = lanes;
        for stage in &mut self.stages {
            let is_single = self.query.shape().stage(stage.id).partitioning == Partitioning::Single;
            let lanes = if is_single { 1 } else { lanes };
            let owners: Vec<u32> = (0..self.shards).map(|_| self.dice.random_range(0..lanes)).collect();
            let mut old = std::mem::take(&mut stage.lanes).into_iter();
            for lane in 0..lanes {
                let shards: ShardSet =
                    (0..self.shards).filter(|&shard| owners[shard as usize] == lane).map(ShardId).collect();
                let empty = || Lane {
                    shards: ShardSet::default(),
                    state: self.query.new_state(stage.id, &self.memory).unwrap(),
                };
                let Lane { shards: held, mut state } = old.next().unwrap_or_else(empty);
                if let Some(state) = &mut state {
                    state.retain(&shards).unwrap();
                    let missing = shards.without(&held);
                    stage.log.iter().for_each(|logged| state.replay(logged, &missing, self.clock.watermark).unwrap());
                }
                stage.lanes.push(Lane { shards, state });
            }
        }
    }

    /// Loses all that is in memory.
    pub fn restart(&mut self, lanes: u32) {
        self.stages.iter_mut().for_each(|stage| stage.lanes.clear());
        self.resize(lanes);
    }

    /// Carries on from the checkpoint of another query.
    pub fn resume_from(&mut self, other: Self) {
        assert_eq!(self.query.shape().state_differences(other.query.shape()), [""; 0]);
        self.clock = other.clock;
        self.stages.iter_mut().zip(other.stages).for_each(|(ours, theirs)| ours.log = theirs.log);
        self.restart(self.readers);
    }

    /// Puts a snapshot in place of each log but its `older` first batches.
    pub fn compact(&mut self, older: usize) {
        for stage in &mut self.stages {
            let Some(mut state) = self.query.new_state(stage.id, &self.memory).unwrap() else { continue };
            for logged in stage.log.split_off(older.min(stage.log.len())) {
                state.replay(&logged, &ShardSet::all(self.shards), self.clock.watermark).unwrap();
            }
            let snapshot = state.into_snapshot(self.clock, stage.log.is_empty()).unwrap();
            stage.log.extend(snapshot.iter().map(through_ipc));
        }
    }

    pub fn states(&self) -> impl Iterator<Item = &LaneState> {
        self.stages.iter().flat_map(|stage| &stage.lanes).filter_map(|lane| lane.state.as_ref())
    }

    /// The watermark for which a driver would start a batch.
    pub fn next_due(&self) -> Option<Timestamp> {
        self.states().filter_map(LaneState::next_due).min()
    }

    pub fn keys(&self) -> u64 {
        self.states().map(LaneState::keys).sum()
    }

    pub fn log(&self, stage: StageId) -> &[RecordBatch] {
        &self.stages.iter().find(|own| own.id == stage).unwrap().log
    }

    pub fn logged_rows(&self) -> usize {
        self.stages.iter().flat_map(|stage| &stage.log).map(RecordBatch::num_rows).sum()
    }

    /// A batch one second after the last, with the same watermark.
    pub async fn send(&mut self, events: &[Event]) -> Outcome {
        self.batch(events, self.clock.time.0 + SECOND, self.clock.watermark).await.unwrap()
    }

    /// A batch one second after the last, whose watermark is at `second`.
    pub async fn send_until(&mut self, events: &[Event], second: i64) -> Outcome {
        self.batch(events, self.clock.time.0 + SECOND, Some(Timestamp(second * SECOND))).await.unwrap()
    }

    pub async fn drain(&mut self) -> Outcome {
        self.batch(&[], self.clock.time.0, Some(Timestamp::MAX)).await.unwrap()
    }

    pub async fn batch(&mut self, events: &[Event], time: i64, watermark: Option<Timestamp>) -> Result<Outcome> {
        self.clock = BatchClock { time: Timestamp(time), watermark, closed: self.clock.watermark };
        let mut outcome = Outcome::default();
        let mut inboxes = self.read(events, &mut outcome).await?;
        for index in 0..self.stages.len() {
            let destinations = self.destinations(self.stages[index].id);
            let stage = &mut self.stages[index];
            for lane in &mut stage.lanes {
                let mut parcels = inboxes.remove(&(stage.id, lane.shards.clone())).unwrap_or_default();
                parcels.sort_by_key(|&(sequence, ..)| sequence);
                let early =
                    if self.query.runs_in_parts(stage.id) { self.dice.random_range(0..=parcels.len()) } else { 0 };
                let mut parcels = parcels.into_iter().map(|(_, channel, batch)| {
                    assert_eq!(without_carries(&batch), self.query.channels(stage.id)[channel as usize]);
                    Ok((channel, batch))
                });
                stage.runner.begin(self.clock, &self.tables, &destinations).await?;
                let mut parts = Vec::new();
                if early > 0 {
                    parts.push(stage.runner.run_part(parcels.by_ref().take(early), lane.state.as_mut()).await?);
                }
                parts.push(stage.runner.run(parcels, lane.state.as_mut()).await?);
                while parts.last().unwrap().has_more {
                    parts.push(stage.runner.resume(lane.state.as_mut())?);
                }
                for emitted in parts {
                    let schemas = self.query.state_schemas(stage.id);
                    assert!(emitted.delta.iter().all(|delta| schemas.contains(&without_carries(delta))));
                    stage.log.extend(emitted.delta.iter().map(through_ipc));
                    outcome.add(&self.query, emitted, &[], &destinations, &mut inboxes);
                }
            }
        }
        Ok(outcome)
    }

    /// The stages and shards of the lanes that `sender` feeds.
    fn destinations(&self, sender: StageId) -> Vec<(StageId, ShardSet)> {
        let consumers =
            self.stages.iter().filter(|stage| self.query.shape().topology.inputs(stage.id).contains(&sender));
        consumers.flat_map(|stage| stage.lanes.iter().map(|lane| (stage.id, lane.shards.clone()))).collect()
    }

    /// Reads Kafka: a task for each partition, whose chunks come in order but among those of the lane's other tasks.
    async fn read(&mut self, events: &[Event], outcome: &mut Outcome) -> Result<Inboxes> {
        let mut tasks: BTreeMap<(usize, u32), VecDeque<&Event>> = BTreeMap::new();
        events.iter().for_each(|event| tasks.entry((event.source, event.partition)).or_default().push_back(event));
        let mut lanes: BTreeMap<u32, Vec<_>> = BTreeMap::new();
        for (sequence, ((source, _), task)) in (0..).zip(tasks) {
            lanes.entry(self.dice.random_range(0..self.readers)).or_default().push((sequence, source, task));
        }
        let topology = &self.query.shape().topology;
        let reader = topology.stages().find(|&stage| topology.reads_kafka(stage)).unwrap();
        let (destinations, mut sent) = (self.destinations(reader), Inboxes::new());
        for mut tasks in lanes.into_values() {
            self.source_runner.begin(self.clock, &self.tables, &destinations).await?;
            while !tasks.is_empty() {
                let chosen = self.dice.random_range(0..tasks.len());
                let (sequence, source, task) = &mut tasks[chosen];
                let rows = self.dice.random_range(self.chunk_rows.div_ceil(4)..=self.chunk_rows).min(task.len());
                let chunk: Vec<&Event> = task.drain(..rows).collect();
                let batch = events_batch(&chunk).project(self.query.columns_read(*source)).unwrap();
                let emitted = self.source_runner.push(*source, *sequence, &batch, &Chunk(&chunk))?;
                outcome.add(&self.query, emitted, &chunk, &destinations, &mut sent);
                tasks.retain(|(.., task)| !task.is_empty());
            }
            outcome.add(&self.query, self.source_runner.finish()?, &[], &destinations, &mut sent);
        }
        Ok(sent)
    }
}

impl Outcome {
    fn add(
        &mut self,
        query: &Query,
        emitted: Emitted,
        chunk: &[&Event],
        destinations: &[(StageId, ShardSet)],
        sent: &mut Inboxes,
    ) {
        self.largest_slice = self.largest_slice.max(emitted.output.iter().map(RecordBatch::num_rows).sum());
        assert!(emitted.output.iter().all(|batch| batch.num_rows() > 0 && batch.schema_ref() == query.output_schema()));
        self.lines.extend(lines(&emitted.output));
        self.late_rows += emitted.late_rows;
        self.late_ids.extend(emitted.late_origins.into_iter().map(|id| i64::from_le_bytes(id.try_into().unwrap())));
        let rejected = emitted.rejected.into_iter();
        self.rejected
            .extend(rejected.map(|rejected| (rejected.row.map(|row| chunk[row as usize].id), rejected.reason)));
        self.logged_rows += emitted.delta.iter().map(RecordBatch::num_rows).sum::<usize>();
        for parcel in emitted.parcels {
            sent.entry(destinations[parcel.destination].clone()).or_default().push((
                parcel.sequence,
                parcel.channel,
                through_ipc(&parcel.batch),
            ));
        }
    }
}
