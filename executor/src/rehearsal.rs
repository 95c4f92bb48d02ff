//! Runs a job's decoders, query and state in this process, with no driver, checkpoint or sink.
//!
//! Each stage has one lane. The state and all that comes out stay in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::future::BoxFuture;
use tranche_columnar::SpillFile;
use tranche_common::job::OnBadRecord;
use tranche_common::{
    BatchClock, Error, MemoryBudget, Offset, OutputId, Partition, Result, ShardSet, StageId, Task, Timestamp,
};
use tranche_connectors::Decoder;
use tranche_kafka::Chunk;
use tranche_query::{Emitted, LaneState, LogFile, Parcel, ShardRunner, ShuffledRows, SourceRunner, StateLog, Tables};
use tranche_runtime::{JobRuntime, decode_table_snapshot};

use crate::remedies::BAD_RECORD;
use crate::source_chunk::{self, SourceChunk};

/// A task, and the records that it reads.
pub struct TaskInput {
    pub task: Task,
    pub chunks: Vec<Chunk>,
}

/// Says where a record is, for a message.
pub type NameRecord<'a> = &'a (dyn Fn(&Partition, Offset) -> String + Sync);

/// What the batches so far have given.
#[derive(Default)]
pub struct Outcome {
    pub rows: BTreeMap<OutputId, Vec<RecordBatch>>,
    /// A sentence for each bad record or row that `on_bad_record` let pass. Under `fail` the first one is an error.
    pub bad: Vec<String>,
    pub late_rows: u64,
    /// The late records of the sources that keep theirs.
    pub late_records: BTreeSet<(Partition, Offset)>,
    pub warnings: BTreeSet<String>,
    /// The newest event time of each partition.
    pub event_times: BTreeMap<Partition, Timestamp>,
    /// Some stage has logged a change to its state.
    pub has_state: bool,
}

pub struct Rehearsal<'a> {
    runtime: &'a JobRuntime,
    name_record: NameRecord<'a>,
    tables: Tables,
    /// One for each of the runtime's sources.
    decoders: Vec<Decoder>,
    reader: SourceRunner,
    shard_lanes: BTreeMap<StageId, (ShardRunner, Option<LaneState>)>,
    pub outcome: Outcome,
}

impl<'a> Rehearsal<'a> {
    /// Reads the joined tables, and starts with no state.
    pub fn new(runtime: &'a JobRuntime, name_record: NameRecord<'a>) -> BoxFuture<'a, Result<Self>> {
        Box::pin(async move {
            let (query, topology, memory) = (runtime.query(), runtime.topology(), MemoryBudget::new(u64::MAX));
            let mut shard_lanes = BTreeMap::new();
            for stage in topology.stages().filter(|&stage| !topology.reads_kafka(stage)) {
                let runner = query.shard_runner(stage, &memory, SpillFile::default()).await?;
                shard_lanes.insert(stage, (runner, query.new_state(stage, &memory)?));
            }
            let sources = runtime.sources().iter().enumerate();
            let decoders = sources.map(|(number, source)| source.format.decoder(query.columns_read(number))).collect();
            let (tables, reader) = (load_tables(runtime).await?, query.source_runner(&memory).await?);
            Ok(Self { runtime, name_record, tables, decoders, reader, shard_lanes, outcome: Outcome::default() })
        })
    }

    /// `input` is in order of `sequence`. After an error the rehearsal is of no further use.
    pub fn run_batch<'b>(&'b mut self, clock: BatchClock, input: &'b [TaskInput]) -> BoxFuture<'b, Result<()>> {
        Box::pin(async move {
            let (topology, shards) = (self.runtime.topology(), ShardSet::all(self.runtime.job().shards));
            let mut shuffled = BTreeMap::<StageId, Vec<Parcel>>::new();
            for stage in topology.stages() {
                let destinations = Vec::from_iter(topology.consumers(stage).map(|next| (next, shards.clone())));
                let parcels = match topology.reads_kafka(stage) {
                    true => self.read(clock, input, &destinations).await?,
                    false => {
                        self.merge(stage, clock, shuffled.remove(&stage).unwrap_or_default(), &destinations).await?
                    }
                };
                for parcel in parcels {
                    shuffled.entry(destinations[parcel.destination].0).or_default().push(parcel);
                }
            }
            Ok(())
        })
    }

    async fn read(
        &mut self,
        clock: BatchClock,
        input: &[TaskInput],
        destinations: &[(StageId, ShardSet)],
    ) -> Result<Vec<Parcel>> {
        let mut parcels = Vec::new();
        // A driver gives this stage no lane in a batch that only closes windows.
        if input.is_empty() {
            return Ok(parcels);
        }
        self.reader.begin(clock, &self.tables, destinations).await?;
        for TaskInput { task, chunks } in input {
            for chunk in chunks.iter().filter(|chunk| !chunk.records.is_empty()) {
                self.read_chunk(task, chunk, clock.time, &mut parcels).await?;
            }
        }
        self.outcome.take(self.reader.finish()?, self.runtime, &mut parcels)?;
        Ok(parcels)
    }

    async fn read_chunk(
        &mut self,
        task: &Task,
        chunk: &Chunk,
        now: Timestamp,
        parcels: &mut Vec<Parcel>,
    ) -> Result<()> {
        let number = self.runtime.source_of(&task.partition)?;
        let source = &self.runtime.sources()[number].settings;
        let decoded = self.decoders[number].decode(&task.partition, chunk, now).await?;
        if let Some(time) = decoded.max_event_time {
            let newest = self.outcome.event_times.entry(task.partition.clone()).or_insert(time);
            *newest = time.max(*newest);
        }
        self.outcome.warnings.extend(decoded.warnings);
        let mut bad = BTreeMap::from_iter(decoded.bad.into_iter().map(|bad| (bad.record, bad.reason)));
        let records = SourceChunk { source, task, chunk, records: &decoded.records };
        let mut has_more = decoded.batch.num_rows() > 0;
        while has_more {
            let mut emitted = self.reader.push(number, task.sequence, &decoded.batch, &records)?;
            has_more = emitted.has_more;
            for rejected in emitted.rejected.extract_if(.., |rejected| rejected.row.is_some()) {
                let record = decoded.records[rejected.row.unwrap_or_default() as usize];
                bad.entry(record).or_insert(rejected.reason);
            }
            self.outcome.take(emitted, self.runtime, parcels)?;
        }
        for (record, reason) in bad {
            let place = (self.name_record)(&task.partition, chunk.records[record as usize].offset);
            self.outcome
                .reject(format!("bad record at {place}: {reason}"), source.on_bad_record == OnBadRecord::Fail)?;
        }
        Ok(())
    }

    async fn merge(
        &mut self,
        stage: StageId,
        clock: BatchClock,
        mut received: Vec<Parcel>,
        destinations: &[(StageId, ShardSet)],
    ) -> Result<Vec<Parcel>> {
        let (runner, state) = self.shard_lanes.get_mut(&stage).ok_or_else(|| Error::bug("a stage has no runner"))?;
        let (shards, no_log) = (ShardSet::all(self.runtime.job().shards), Vec::<LogFile>::new());
        if let Some(state) = state {
            // With no log to read a shard back from, one that had left memory would start again empty.
            if !state.on_disk().is_empty() {
                return Err(Error::bug("a rehearsal's state has left memory"));
            }
            state.assign(&shards, &shards)?;
            state.warm_up(&no_log, clock).await?;
        }
        received.sort_by_key(|parcel| parcel.sequence);
        let received = Vec::from_iter(received.into_iter().map(|parcel| (parcel.channel, parcel.batch)));
        let received: Arc<dyn ShuffledRows> = Arc::new(received);
        runner.begin(clock, &self.tables, destinations).await?;
        let mut run = runner.run(&received, state.as_mut().map(|state| (state, &no_log as &dyn StateLog)))?;
        let (mut parcels, mut has_more) = (Vec::new(), true);
        while has_more {
            let emitted = run.next_slice().await?;
            has_more = emitted.has_more;
            self.outcome.take(emitted, self.runtime, &mut parcels)?;
        }
        Ok(parcels)
    }
}

impl Outcome {
    /// The rejected rows of `emitted` come from no one record, or even one source, so the strictest source decides.
    fn take(&mut self, emitted: Emitted, runtime: &JobRuntime, parcels: &mut Vec<Parcel>) -> Result<()> {
        let fails = runtime.job().sources.values().any(|source| source.on_bad_record == OnBadRecord::Fail);
        for rejected in emitted.rejected {
            self.reject(format!("bad row after a shuffle: {}", rejected.reason), fails)?;
        }
        for rows in emitted.output {
            self.rows.entry(rows.output).or_default().push(rows.batch);
        }
        for packed in emitted.late_origins {
            let (partition, chunk) =
                source_chunk::unpack(packed).ok_or_else(|| Error::bug("a late row's origin is cut"))?;
            self.late_records.insert((partition, chunk.records[0].offset));
        }
        self.late_rows += emitted.late_rows;
        self.has_state |= !emitted.delta.is_empty();
        parcels.extend(emitted.parcels);
        Ok(())
    }

    fn reject(&mut self, sentence: String, fails: bool) -> Result<()> {
        if fails {
            return Err(Error::bad_record(sentence).remedy(BAD_RECORD));
        }
        self.bad.push(sentence);
        Ok(())
    }
}

impl TaskInput {
    /// Reads `tasks` from their brokers.
    pub fn fetch(runtime: &JobRuntime, tasks: Vec<Task>) -> BoxFuture<'_, Result<Vec<Self>>> {
        Box::pin(async move {
            let mut all = Vec::new();
            for tasks in tasks.chunk_by(|one, next| one.partition.source == next.partition.source) {
                let first = all.len();
                all.extend(tasks.iter().map(|task| Self { task: task.clone(), chunks: Vec::new() }));
                let cluster = runtime.sources()[runtime.source_of(&tasks[0].partition)?].cluster;
                let (mut reader, mut chunk) = (runtime.clusters()[cluster].reader(), Chunk::default());
                reader.start(tasks);
                while reader.next(&mut chunk).await? {
                    all[first + chunk.task].chunks.push(std::mem::take(&mut chunk));
                }
            }
            Ok(all)
        })
    }
}

async fn load_tables(runtime: &JobRuntime) -> Result<Tables> {
    let mut tables = Tables::new();
    for name in runtime.job().tables.keys() {
        let rows = decode_table_snapshot(runtime.snapshot_table(name).await?);
        tables.insert(name.clone(), rows.ok_or_else(|| Error::bug(format!("table {name} does not read back")))?);
    }
    Ok(tables)
}
