//! A stage that reads Kafka: fetch, decode and query one chunk at a time, so that memory does not grow with a range.

use tranche_common::{BatchClock, Content, MemoryBudget, Result, ShardSet, StageId, Task, TaskReport, Timestamp};
use tranche_connectors::Decoder;
use tranche_connectors::sink::Origin;
use tranche_kafka::{Chunk, RangeReader};
use tranche_query::{Emitted, SourceRunner, Tables};
use tranche_runtime::JobRuntime;

use crate::output::LaneOutput;
use crate::source_chunk::SourceChunk;
use crate::stopwatch::Phase;

/// The connections, buffers and plan that a slot keeps from batch to batch.
pub struct Scanner {
    /// One for each of the runtime's clusters.
    readers: Vec<Box<dyn RangeReader>>,
    /// One for each of the runtime's sources.
    decoders: Vec<Decoder>,
    runner: SourceRunner,
    chunk: Chunk,
}

/// A task, with the number of its source.
#[derive(Clone, Copy)]
struct SourceTask<'a> {
    task: &'a Task,
    source: usize,
}

impl Scanner {
    /// A reader may hold `fetch_bytes` of records.
    pub async fn new(
        runtime: &JobRuntime,
        stage: StageId,
        memory: &MemoryBudget,
        fetch_bytes: u64,
        rack: Option<&str>,
    ) -> Result<Self> {
        let query = runtime.query();
        let mut runner = query.source_runner(memory).await?;
        // A row that the sink refuses must be traced to its record.
        if runtime.topology().outputs_of(stage, Content::Results).next().is_some() {
            runner.set_tracks_rows(true);
        }
        let sources = runtime.sources().iter().enumerate();
        let decoders = sources.map(|(number, source)| source.format.decoder(query.columns_read(number))).collect();
        Ok(Self {
            readers: runtime.clusters().iter().map(|cluster| cluster.reader_for(fetch_bytes, rack)).collect(),
            decoders,
            runner,
            chunk: Chunk::default(),
        })
    }

    /// Runs `tasks` into `output`, and returns a report for each.
    pub async fn scan(
        &mut self,
        runtime: &JobRuntime,
        tasks: &[Task],
        clock: BatchClock,
        tables: &Tables,
        destinations: &[(StageId, ShardSet)],
        output: &mut LaneOutput<'_>,
    ) -> Result<Vec<TaskReport>> {
        let source_tasks = tasks.iter().map(|task| SourceTask::of(task, runtime)).collect::<Result<Vec<_>>>()?;
        self.runner.begin(clock, tables, destinations).await?;
        let mut reports = vec![TaskReport::default(); tasks.len()];
        output.lap(Phase::Open);

        let cluster_of = |place: usize| runtime.sources()[source_tasks[place].source].cluster;
        let mut first = 0;
        while first < tasks.len() {
            let cluster = cluster_of(first);
            let end = (first..tasks.len()).find(|&place| cluster_of(place) != cluster).unwrap_or(tasks.len());
            self.readers[cluster].start(&tasks[first..end]);
            while self.readers[cluster].next(&mut self.chunk).await? {
                output.lap(Phase::Fetch);
                let place = first + self.chunk.task;
                self.process_chunk(runtime, source_tasks[place], &mut reports[place], clock.time, output).await?;
                output.yield_if_due().await;
            }
            output.lap(Phase::Fetch);
            first = end;
        }

        let emitted = self.runner.finish()?;
        output.lap(Phase::Query);
        output.take_merged(emitted, Origin::Mixed).await?;
        Ok(reports)
    }

    async fn process_chunk(
        &mut self,
        runtime: &JobRuntime,
        SourceTask { task, source }: SourceTask<'_>,
        report: &mut TaskReport,
        batch_time: Timestamp,
        output: &mut LaneOutput<'_>,
    ) -> Result<()> {
        let chunk = &self.chunk;
        report.leader_epoch = chunk.leader_epoch;
        let Some(last) = chunk.records.last() else { return Ok(()) };
        report.rows += chunk.records.len() as u64;
        report.last_record_time = (last.timestamp_ms >= 0).then(|| Timestamp::from_millis(last.timestamp_ms));

        let mut decoded = self.decoders[source].decode(&task.partition, chunk, batch_time).await?;
        report.max_event_time = report.max_event_time.max(decoded.max_event_time);
        let earlier = report.recent_event_time.filter(|_| chunk.records.len() < TaskReport::RECENT_RECORDS);
        report.recent_event_time = earlier.into_iter().chain(decoded.recent_event_time).min();
        output.add_warnings(decoded.warnings.drain(..));
        output.rejects().leave_out_rejected(&mut decoded, &task.partition, chunk)?;
        let input = SourceChunk { source: &runtime.sources()[source].settings, task, chunk, records: &decoded.records };
        for bad in decoded.bad {
            output.rejects().bad_record(&input, bad.record, bad.reason)?;
        }
        output.lap(Phase::Decode);

        loop {
            let emitted = match decoded.batch.num_rows() {
                0 => Emitted::default(),
                _ => self.runner.push(source, task.sequence, &decoded.batch, &input)?,
            };
            output.lap(Phase::Query);
            let has_more = emitted.has_more;
            output.take_read(emitted, &input).await?;
            if !has_more {
                return Ok(());
            }
            output.yield_if_due().await;
        }
    }
}

impl<'a> SourceTask<'a> {
    fn of(task: &'a Task, runtime: &JobRuntime) -> Result<Self> {
        Ok(Self { task, source: runtime.source_of(&task.partition)? })
    }
}
