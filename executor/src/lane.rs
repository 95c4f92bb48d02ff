//! One attempt of one lane.
//!
//! - The sinks' markers are read before anything else, and only [`Verdict::Write`] lets the attempt write to one.
//! - The attempt's state delta and dead letters are durable before it commits its results or ends its shuffle.
//! - An early order leaves no trace before its release: nothing in a sink, and no state that a later batch would use.
//! - The attempt holds a slot only while it computes: not while it waits for upstream lanes or for a commit.
//! - However the attempt ends, it leaves no transaction open if the sink can be reached.
//!
//! [`Verdict::Write`]: tranche_common::Verdict::Write

use std::sync::Arc;

use futures::FutureExt;
use tokio::sync::SemaphorePermit;
use tokio_util::sync::CancellationToken;
use tranche_columnar::SpillFile;
use tranche_common::{
    Content, Error, ErrorKind, LaneInput, LaneOrder, LaneOutcome, LaneReport, OutputId, Result, ShardSet, StateChange,
    Task, TaskReport,
};
use tranche_connectors::sink::Origin;
use tranche_query::{ShuffledRows, Tables};

use crate::job_context::JobContext;
use crate::output::{DeadLetterWriter, LaneOutput, RejectHandler, ResultWriter, Targets, Transaction, WriterCache};
use crate::panics::catch_panic;
use crate::release::Releases;
use crate::scanner::Scanner;
use crate::shuffle::{InboxGuard, ShuffleOutbox};
use crate::state::{DeltaWriter, LastRun, StateGuard};
use crate::stopwatch::Phase;

#[derive(Clone, Copy)]
pub struct Lane<'a> {
    pub context: &'a JobContext,
    pub writers: &'a WriterCache,
    pub releases: &'a Releases,
    pub order: &'a LaneOrder,
    /// Tells the driver that the lane has its slot.
    pub announce_start: &'a (dyn Fn() + Sync),
}

impl<'a> Lane<'a> {
    pub async fn run(self, cancelled: &CancellationToken) -> LaneOutcome {
        let mut output = self.output();
        let result = tokio::select! {
            biased;
            () = cancelled.cancelled() => Err(Error::fenced("the attempt was cancelled")),
            result = catch_panic(self.work(&mut output)) => result,
        };
        if let Err(error) = &result {
            tracing::debug!(id = ?self.order.id, %error, "lane failed");
            catch_panic(output.abort().map(Ok)).await.ok();
        }
        output.into_diagnostics().into_outcome(self.order.id, result)
    }

    /// A transaction for each output that the lane has yet to write, and an outbox if the stage feeds another.
    fn output(self) -> LaneOutput<'a> {
        let JobContext { job_id, runtime, resources, .. } = self.context;
        let (order, stage, topology, job) = (self.order, self.order.id.stage, runtime.topology(), runtime.job());
        let is_ahead = |output: &OutputId| order.committed_ahead.get(output).is_some_and(|ahead| ahead.is_whole_lane);
        let outputs = topology.outputs_of(stage, Content::Results).filter(|output| !is_ahead(output));
        let sinks = Vec::from_iter(outputs.filter_map(|output| self.transaction(output)));

        let letters = DeadLetterWriter::new(OutputId::DeadLetter, self.transaction(OutputId::DeadLetter), order);
        let writer = |sink: Transaction<'a>| {
            let name = job.name_of(sink.output());
            ResultWriter::new(sink, name, topology.has_several_results())
        };
        let shuffle = topology.consumers(stage).next().map(|_| {
            ShuffleOutbox::open(&resources.peers, *job_id, order.id, &order.destinations, job.schedule.executor_timeout)
        });
        let targets = Targets { results: sinks.into_iter().map(writer).collect(), shuffle };
        LaneOutput::new(targets, RejectHandler::new(job, letters))
    }

    fn markers_finish(self) -> bool {
        let runtime = &self.context.runtime;
        let kind_of = |output| Some(runtime.sinks().get(&output)?.committer().kind());
        runtime.topology().markers_finish(self.order.id.stage, kind_of)
    }

    /// Absent if the job gives `output` no sink.
    fn transaction(self, output: OutputId) -> Option<Transaction<'a>> {
        let JobContext { job_id, runtime, .. } = self.context;
        let sink = runtime.sinks().get(&output)?;
        let writer = runtime.topology().output(output).writer(self.order.id.key())?;
        Some(Transaction::new(sink, self.writers, (output, writer), *job_id, self.order, self.releases))
    }

    async fn work(self, output: &mut LaneOutput<'a>) -> Result<LaneReport> {
        let JobContext { job_id, runtime, resources, checkpoint, .. } = self.context;
        let order = self.order;
        self.context.states.evict_before(order.id.batch);
        let reads_shuffle = !runtime.topology().reads_kafka(order.id.stage);
        let inbox = reads_shuffle.then(|| resources.inboxes.claim(*job_id, order.id)).transpose()?;
        let done = output.open(order.is_rerun, self.markers_finish()).await?;
        output.lap(Phase::Open);
        if let Some(report) = done {
            return Ok(report);
        }
        let tables = self.context.tables.get(&checkpoint.store, &resources.memory, &order.tables).await?;
        output.lap(Phase::Open);
        let mut report = LaneReport::default();
        match (&order.input, inbox) {
            (LaneInput::Tasks(tasks), None) => report.tasks = self.read_ranges(tasks, &tables, output).await?,
            (LaneInput::Shards(shards), Some(inbox)) => {
                report.state = self.merge_shuffle(shards, inbox, &tables, output).await?;
            }
            _ => return Err(Error::bug(format!("the lane's input does not fit stage {}", order.id.stage))),
        }
        let shuffled_bytes =
            output.commit(&mut report, runtime.topology().has_several_results() || !self.markers_finish()).await?;
        resources.monitor.update(|status| status.shuffle_bytes_total += shuffled_bytes);
        Ok(report)
    }

    async fn read_ranges(
        self,
        tasks: &[Task],
        tables: &Tables,
        output: &mut LaneOutput<'a>,
    ) -> Result<Vec<TaskReport>> {
        let JobContext { runtime, resources, scanners, .. } = self.context;
        let key = self.order.id.key();
        let _slot = self.start(output).await?;
        let mut scanner = match scanners.take(key) {
            Some(scanner) => scanner,
            None => {
                let (fetch_bytes, rack) = (resources.lane_input_bytes, resources.rack.as_deref());
                Scanner::new(runtime, key.stage, &resources.memory, fetch_bytes, rack).await?
            }
        };
        let reports =
            scanner.scan(runtime, tasks, self.order.clock, tables, &self.order.destination_shards(), output).await?;
        scanners.give_back(key, scanner);
        Ok(reports)
    }

    async fn merge_shuffle(
        self,
        shards: &ShardSet,
        inbox: InboxGuard,
        tables: &Tables,
        output: &mut LaneOutput<'a>,
    ) -> Result<Option<StateChange>> {
        let JobContext { runtime, resources, checkpoint, shard_runners, states, .. } = self.context;
        let (query, id) = (runtime.query(), self.order.id);
        let mut guard = (!query.state_schemas(id.stage).is_empty()).then(|| states.check_out(self.order, shards));
        // Some of what is not in memory is read while the upstream lanes run.
        self.restore(guard.as_mut()).await?;
        output.lap(Phase::Open);
        let parcels = inbox.receive(self.order.upstream).await?;
        let (input_bytes, parcels) = (parcels.bytes(), Arc::new(parcels) as Arc<dyn ShuffledRows>);
        let mut repeated = None;
        if let Some(guard) = guard.as_mut().filter(|guard| guard.has_run()) {
            repeated = guard.repeat(parcels.as_ref()).map(Vec::into_iter);
            self.restore(repeated.is_none().then_some(guard)).await?;
        }
        let slot = self.start(output).await?;
        let spill = SpillFile::in_folder(resources.state_dir.clone());
        let mut runner = match shard_runners.take(id.key()) {
            Some(runner) => runner,
            None => query.shard_runner(id.stage, &resources.memory, spill).await?,
        };
        runner.begin(self.order.clock, tables, &self.order.destination_shards()).await?;
        output.lap(Phase::Open);

        let origin = shards.iter().next().map_or(Origin::Mixed, Origin::Shard);
        let mut delta = DeltaWriter::new(checkpoint, id, shards);
        let mut kept = guard.as_ref().filter(|guard| guard.holds_shards()).and_then(|_| {
            LastRun::begin(self.order, (&parcels, input_bytes), &resources.memory, resources.lane_input_bytes)
        });
        let mut run = runner.run(&parcels, guard.as_mut().and_then(StateGuard::begin_change))?;
        let (last, blocks) = loop {
            let mut emitted = match &mut repeated {
                Some(slices) => slices.next().ok_or_else(|| Error::bug("a lane's last run has no end"))?,
                None => run.next_slice().await.inspect_err(|error| {
                    // A key may have found no room beside the state of other lanes.
                    if error.kind == ErrorKind::Retry {
                        states.evict_idle();
                    }
                })?,
            };
            kept = kept.and_then(|kept| kept.with(&emitted));
            output.lap(Phase::Query);
            let blocks = std::mem::take(&mut emitted.delta);
            if !emitted.has_more {
                break (emitted, blocks);
            }
            delta.add(blocks).await?;
            output.take_merged(emitted, origin).await?;
            output.yield_if_due().await;
        };
        drop(run);
        drop(parcels);
        shard_runners.give_back(id.key(), runner);
        if let Some((guard, kept)) = guard.as_mut().zip(kept) {
            guard.keep(kept);
        }
        let write_output = output.take_merged(last, origin).inspect(|_| drop(slot));
        let ((delta, summaries), ()) = futures::try_join!(delta.finish(blocks), write_output)?;
        let load = 1000 * input_bytes / resources.lane_input_bytes;
        let change = match &mut guard {
            Some(guard) => {
                // Another driver may give this batch another plan, and state is known only by the batch.
                self.releases.wait(self.order).await;
                Some(guard.end_change(delta, &summaries, load).await?)
            }
            None => None,
        };
        output.lap(Phase::Commit);
        Ok(change)
    }

    /// Brings a stateful stage's memory to the committed state that the order starts from.
    async fn restore(self, guard: Option<&mut StateGuard<'_>>) -> Result<()> {
        let JobContext { runtime, resources, .. } = self.context;
        let Some(guard) = guard.filter(|guard| !guard.is_ready()) else { return Ok(()) };
        let _slot = resources.slots.acquire().await.map_err(Error::bug)?;
        let empty = || runtime.query().new_state(self.order.id.stage, &resources.memory);
        guard.restore(|| empty()?.ok_or_else(|| Error::bug("the stage keeps no state"))).await
    }

    /// Waits for a slot, and begins the transaction.
    async fn start(self, output: &mut LaneOutput<'a>) -> Result<SemaphorePermit<'a>> {
        let slot = self.context.resources.slots.acquire().await.map_err(Error::bug)?;
        output.lap(Phase::Wait);
        (self.announce_start)();
        output.begin().await?;
        Ok(slot)
    }
}
