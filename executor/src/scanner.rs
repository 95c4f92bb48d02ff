//! Stage 0: fetch, decode and query one chunk at a time, so that memory does not grow with a range.

use tranche_common::{BatchClock, Error, MemoryBudget, Result, ShardSet, Task, TaskReport, Timestamp};
use tranche_connectors::Decoder;
use tranche_connectors::sink::Origin;
use tranche_kafka::{Chunk, Cluster, RangeReader};
use tranche_query::{Emitted, SourceRunner, Tables};

use super::origin::Input;
use super::outlet::Outlet;
use super::stopwatch::Phase;
use crate::Pipeline;

/// The connections, buffers and plan that a slot keeps from batch to batch.
pub struct Scanner {
    /// One for each of the pipeline's clusters.
    readers: Vec<Box<dyn RangeReader>>,
    /// One for each of its sources.
    decoders: Vec<Decoder>,
    runner: SourceRunner,
    chunk: Chunk,
}

/// A task, with the number of its source.
#[derive(Clone, Copy)]
struct Reading<'a> {
    task: &'a Task,
    source: usize,
}

impl Scanner {
    pub async fn new(pipeline: &Pipeline, memory: &MemoryBudget) -> Result<Self> {
        let query = pipeline.query();
        let mut runner = query.source_runner(memory).await?;
        if pipeline.stage_count() == 1 {
            runner.set_tracks_rows(true);
        }
        let sources = pipeline.sources.iter().enumerate();
        let decoders = sources.map(|(number, source)| source.format.decoder(query.columns_read(number))).collect();
        Ok(Self {
            readers: pipeline.clusters.iter().map(Cluster::reader).collect(),
            decoders,
            runner,
            chunk: Chunk::default(),
        })
    }

    /// Runs `tasks` into `outlet`, and gives it their reports.
    pub async fn scan(
        &mut self,
        pipeline: &Pipeline,
        tasks: &[Task],
        clock: BatchClock,
        tables: &Tables,
        destinations: &[ShardSet],
        outlet: &mut Outlet<'_>,
    ) -> Result<()> {
        let readings = tasks.iter().map(|task| Reading::of(task, pipeline)).collect::<Result<Vec<_>>>()?;
        self.runner.begin(clock, tables, destinations).await?;
        outlet.report.tasks = vec![TaskReport::default(); tasks.len()];
        outlet.watch.lap(Phase::Open);

        let cluster_of = |place: usize| pipeline.sources[readings[place].source].cluster;
        let mut first = 0;
        while first < tasks.len() {
            let cluster = cluster_of(first);
            let end = (first..tasks.len()).find(|&place| cluster_of(place) != cluster).unwrap_or(tasks.len());
            self.readers[cluster].start(&tasks[first..end]);
            while self.readers[cluster].next(&mut self.chunk).await? {
                outlet.watch.lap(Phase::Fetch);
                let place = first + self.chunk.task;
                self.process_chunk(pipeline, readings[place], place, clock.time, outlet).await?;
                outlet.watch.yield_if_due().await;
            }
            outlet.watch.lap(Phase::Fetch);
            first = end;
        }

        let emitted = self.runner.finish()?;
        outlet.watch.lap(Phase::Query);
        outlet.take_merged(emitted, Origin::Mixed).await
    }

    async fn process_chunk(
        &mut self,
        pipeline: &Pipeline,
        Reading { task, source }: Reading<'_>,
        place: usize,
        batch_time: Timestamp,
        outlet: &mut Outlet<'_>,
    ) -> Result<()> {
        let (chunk, report) = (&self.chunk, &mut outlet.report.tasks[place]);
        report.leader_epoch = chunk.leader_epoch;
        let Some(last) = chunk.records.last() else { return Ok(()) };
        report.rows += chunk.records.len() as u64;
        report.last_record_time = (last.timestamp_ms >= 0).then(|| Timestamp::from_millis(last.timestamp_ms));

        let mut decoded = self.decoders[source].decode(&task.partition, chunk, batch_time).await?;
        report.max_event_time = report.max_event_time.max(decoded.max_event_time);
        outlet.warnings.extend(decoded.warnings.drain(..));
        outlet.rejects.leave_out_lettered(&mut decoded, &task.partition, chunk)?;
        let input = Input { source: &pipeline.sources[source].settings, task, chunk, records: &decoded.records };
        for bad in decoded.bad {
            outlet.rejects.bad_record(&input, bad.record, bad.reason)?;
        }
        outlet.watch.lap(Phase::Decode);

        let emitted = match decoded.batch.num_rows() {
            0 => Emitted::default(),
            _ => self.runner.push(source, task.sequence, &decoded.batch, &input)?,
        };
        outlet.watch.lap(Phase::Query);
        outlet.take_read(emitted, &input).await
    }
}

impl<'a> Reading<'a> {
    fn of(task: &'a Task, pipeline: &Pipeline) -> Result<Self> {
        let name = &*task.partition.source;
        let source = pipeline.sources.iter().position(|source| source.settings.name == name);
        Ok(Self { task, source: source.ok_or_else(|| Error::bug(format!("the job has no source {name}")))? })
    }
}
