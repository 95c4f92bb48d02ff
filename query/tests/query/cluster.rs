//! A driver and its executors in miniature: lanes, shuffles and a log of state, all through Arrow IPC.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use futures::TryStreamExt;
use futures::executor::block_on;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tranche_columnar::SpillFile;
use tranche_common::job::Mode;
use tranche_common::{
    BatchClock, MemoryBudget, Partitioning, Result, ShardId, ShardSet, StageId, StateEdit, Timestamp,
};
use tranche_query::{
    Emitted, LaneState, LogFile, OutputRows, Query, QueryInput, Records, ShardRunner, ShuffledRows, SourceRunner,
    StateLog, Tables,
};

use crate::data::{Event, SECOND, decoded, input, lines, names};
use crate::files::{file_of, rows_of, through_ipc};

#[derive(Debug, Default)]
pub struct Outcome {
    pub lines: Vec<String>,
    pub rows: usize,
    skips_lines: bool,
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
    log: Vec<LogFile>,
}

pub struct Cluster {
    pub query: Query,
    pub memory: MemoryBudget,
    pub tables: Tables,
    /// The clock of the last batch.
    pub clock: BatchClock,
    pub chunk_rows: usize,
    /// While this is false, shards that are not in memory stay on disk.
    pub warms_up: bool,
    /// Rows whose shard was not in memory.
    pub misses: u64,
    pub bytes_read: u64,
    /// What a range of a compaction takes, unless that is left to chance.
    pub merge_target: Option<u64>,
    pub keeps_lines: bool,
    next_due: Option<Timestamp>,
    shards: u32,
    readers: u32,
    sources: Vec<SchemaRef>,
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
        let memory = MemoryBudget::new(limit);
        Self::with_budgets(input, lanes, memory.clone(), memory).await
    }

    /// Only operators are held to `limit`.
    pub async fn with_state_memory(input: QueryInput, lanes: u32, limit: u64) -> Self {
        Self::with_budgets(input, lanes, MemoryBudget::new(limit), MemoryBudget::new(u64::MAX)).await
    }

    async fn with_budgets(input: QueryInput, lanes: u32, memory: MemoryBudget, of_runners: MemoryBudget) -> Self {
        let (sql, shards) = (input.sql.clone(), input.shards);
        let sources = input.sources.iter().map(|source| source.schema.clone()).collect();
        let query = Query::plan(input).await.unwrap_or_else(|error| panic!("{sql}\nwas refused: {error}"));
        let mut stages = Vec::new();
        let topology = &query.shape().topology;
        for id in topology.stages().filter(|&id| !topology.reads_kafka(id)) {
            stages.push(Stage {
                id,
                runner: query.shard_runner(id, &of_runners, SpillFile::default()).await.unwrap(),
                lanes: Vec::new(),
                log: Vec::new(),
            });
        }
        let mut cluster = Self {
            source_runner: query.source_runner(&of_runners).await.unwrap(),
            tables: Tables::from([("names".to_owned(), Arc::new(vec![names()]))]),
            clock: BatchClock::default(),
            chunk_rows: 20,
            warms_up: true,
            misses: 0,
            next_due: None,
            bytes_read: 0,
            merge_target: None,
            keeps_lines: true,
            readers: lanes,
            dice: ChaCha8Rng::seed_from_u64(lanes.into()),
            query,
            memory,
            shards,
            sources,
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
                    state.assign(&shards, &held).unwrap();
                    if self.warms_up {
                        block_on(state.warm_up(&stage.log, BatchClock { closed: self.clock.watermark, ..self.clock }))
                            .unwrap();
                    }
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

    /// Goes on from the checkpoint of a query that has been edited into this one.
    pub fn keep_state_of(&mut self, mut other: Self) {
        self.clock = other.clock;
        for kept in StateEdit::between(other.query.shape(), self.query.shape()).kept {
            let mut log = std::mem::take(&mut other.stages.iter_mut().find(|of| of.id == kept.from).unwrap().log);
            for file in &mut log {
                file.edited.extend(kept.dropped_values.iter().chain(&kept.started_values).cloned());
            }
            self.stages.iter_mut().find(|of| of.id == kept.to).unwrap().log = log;
        }
        self.restart(self.readers);
    }

    /// Puts a snapshot in place of each log but its `older` first files.
    pub fn compact(&mut self, older: usize) {
        for stage in self.stages.iter_mut().filter(|stage| !self.query.state_schemas(stage.id).is_empty()) {
            let (inputs, all) = (stage.log.split_off(older.min(stage.log.len())), ShardSet::all(self.shards));
            let target = self.merge_target.unwrap_or(if self.dice.random() { 2000 } else { 1 << 20 });
            let mut scan =
                self.query.scan_state(stage.id, (inputs, all.clone()), self.clock, (&self.memory, target)).unwrap();
            let mut blocks = Vec::new();
            while let Some((shards, more)) = block_on(scan.next_blocks(stage.log.is_empty())).unwrap() {
                blocks.extend(more.into_iter().map(|block| (shards.clone(), block)));
            }
            stage.log.extend(file_of(&all, blocks));
        }
    }

    /// The rows that `sql` gives over the committed state.
    pub async fn query_state(&self, sql: &str) -> Result<Vec<String>> {
        let logs = self.stages.iter().map(|stage| (stage.id, stage.log.clone())).collect();
        let (_, rows) = self.query.query_state(sql, logs, self.clock, &self.memory).await?;
        Ok(lines(&rows.try_collect::<Vec<_>>().await?))
    }

    pub fn states(&self) -> impl Iterator<Item = &LaneState> {
        self.stages.iter().flat_map(|stage| &stage.lanes).filter_map(|lane| lane.state.as_ref())
    }

    /// The watermark for which a driver would start a batch.
    pub fn next_due(&self) -> Option<Timestamp> {
        self.next_due
    }

    pub fn keys(&self) -> u64 {
        self.states().map(LaneState::keys).sum()
    }

    pub fn log(&self, stage: StageId) -> Vec<RecordBatch> {
        rows_of(&self.stages.iter().find(|own| own.id == stage).unwrap().log)
    }

    pub fn logged_rows(&self) -> usize {
        self.stages.iter().flat_map(|stage| rows_of(&stage.log)).map(|logged| logged.num_rows()).sum()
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
        self.next_due = None;
        let mut outcome = Outcome { skips_lines: !self.keeps_lines, ..Outcome::default() };
        let mut inboxes = self.read(events, &mut outcome).await?;
        for index in 0..self.stages.len() {
            let destinations = self.destinations(self.stages[index].id);
            let stage = &mut self.stages[index];
            for lane in &mut stage.lanes {
                let mut parcels = inboxes.remove(&(stage.id, lane.shards.clone())).unwrap_or_default();
                parcels.sort_by_key(|&(sequence, ..)| sequence);
                let parcels = Vec::from_iter(parcels.into_iter().map(|(_, channel, batch)| {
                    assert_eq!(without_carries(&batch), self.query.channels(stage.id)[channel as usize]);
                    (channel, batch)
                }));
                let parcels: Arc<dyn ShuffledRows> = Arc::new(parcels);
                if let Some(state) = lane.state.as_mut().filter(|_| self.warms_up) {
                    state.warm_up(&stage.log, self.clock).await?;
                }
                stage.runner.begin(self.clock, &self.tables, &destinations).await?;
                let state = lane.state.as_mut().map(|state| (state, &stage.log as &dyn StateLog));
                let (mut run, mut blocks, mut has_more) = (stage.runner.run(&parcels, state)?, Vec::new(), true);
                while has_more {
                    let emitted = run.next_slice().await?;
                    let (schemas, mut logged) =
                        (self.query.state_schemas(stage.id), emitted.delta.iter().flat_map(|block| &block.batches));
                    assert!(logged.all(|delta| schemas.contains(&without_carries(delta))));
                    blocks.extend(emitted.delta.iter().map(|block| (lane.shards.clone(), block.clone())));
                    has_more = emitted.has_more;
                    outcome.add(&self.query, emitted, &[], &destinations, &mut inboxes);
                }
                drop(run);
                if let Some(state) = &mut lane.state {
                    let summaries = Vec::from_iter(blocks.iter().map(|(_, block)| block.summary));
                    let due = state.next_due(&stage.log, &summaries, self.clock).await?;
                    self.next_due = self.next_due.into_iter().chain(due).min();
                    self.misses += state.last_batch().misses;
                    self.bytes_read += state.last_batch().bytes_read;
                }
                stage.log.extend(file_of(&lane.shards, blocks));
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
                let batch = decoded(&chunk, &self.sources[*source], self.query.columns_read(*source));
                let mut has_more = true;
                while has_more {
                    let emitted = self.source_runner.push(*source, *sequence, &batch, &Chunk(&chunk))?;
                    has_more = emitted.has_more;
                    outcome.add(&self.query, emitted, &chunk, &destinations, &mut sent);
                }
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
        let has_its_schema = |rows: &OutputRows| rows.batch.schema_ref() == query.output_schema(rows.output);
        assert!(emitted.output.iter().all(|rows| rows.batch.num_rows() > 0 && has_its_schema(rows)));
        let output = Vec::from_iter(emitted.output.into_iter().map(|rows| rows.batch));
        self.largest_slice = self.largest_slice.max(output.iter().map(RecordBatch::num_rows).sum());
        self.rows += output.iter().map(RecordBatch::num_rows).sum::<usize>();
        self.lines.extend(lines(if self.skips_lines { &[] } else { &output }));
        self.late_rows += emitted.late_rows;
        self.late_ids.extend(emitted.late_origins.into_iter().map(|id| i64::from_le_bytes(id.try_into().unwrap())));
        let rejected = emitted.rejected.into_iter();
        self.rejected
            .extend(rejected.map(|rejected| (rejected.row.map(|row| chunk[row as usize].id), rejected.reason)));
        self.logged_rows +=
            emitted.delta.iter().flat_map(|block| &block.batches).map(RecordBatch::num_rows).sum::<usize>();
        for parcel in emitted.parcels {
            sent.entry(destinations[parcel.destination].clone()).or_default().push((
                parcel.sequence,
                parcel.channel,
                through_ipc(&parcel.batch),
            ));
        }
    }
}
