//! One attempt of one lane.
//!
//! - The sink's marker is read before anything else, and only [`Verdict::Write`] lets the attempt write.
//! - Its state delta and dead letters are durable before its output is committed, or its shuffle is completed.
//! - It holds a slot only while it computes: not while it waits for upstream lanes or for a commit.
//! - However it ends, it leaves no transaction open if the sink can be reached.
//!
//! [`Verdict::Write`]: tranche_common::Verdict::Write

mod letters;
mod origin;
mod outlet;
mod pool;
mod rejects;
mod scanner;
mod stopwatch;
mod transaction;

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use tokio::sync::SemaphorePermit;
use tokio_util::sync::CancellationToken;
use tranche_common::{Error, LaneInput, LaneOrder, LaneOutcome, LaneReport, Result, ShardSet, Task, WriterId};
use tranche_connectors::sink::{Origin, Role};
use tranche_query::Tables;

pub use letters::Letters;
pub use outlet::{Outlet, Target};
pub use pool::Pool;
pub use scanner::Scanner;
use stopwatch::Phase;
use transaction::Transaction;
pub use transaction::Writers;

use crate::shuffle::{Claim, Outbox};
use crate::state::{self, Loan};
use crate::workshop::Workshop;

#[derive(Clone, Copy)]
pub struct Lane<'a> {
    pub workshop: &'a Workshop,
    pub writers: &'a Writers,
    pub order: &'a LaneOrder,
    /// Tells the driver that the lane has its slot.
    pub announce: &'a (dyn Fn() + Sync),
}

impl<'a> Lane<'a> {
    pub async fn run(self, cancelled: &CancellationToken) -> LaneOutcome {
        let mut outlet = self.outlet();
        let result = tokio::select! {
            biased;
            () = cancelled.cancelled() => Err(Error::fenced("the attempt was cancelled")),
            result = catch_panic(self.work(&mut outlet)) => result,
        };
        if let Err(error) = &result {
            tracing::debug!(id = ?self.order.id, %error, "lane failed");
            catch_panic(outlet.abort().map(Ok)).await.ok();
        }
        let (bad_records, warnings) = (outlet.rejects.samples, outlet.warnings.into_iter().collect());
        LaneOutcome { id: self.order.id, result, phases: outlet.watch.phases, bad_records, warnings }
    }

    fn outlet(self) -> Outlet<'a> {
        let Workshop { job_id, pipeline, facilities, .. } = self.workshop;
        let (order, id, stages) = (self.order, self.order.id, pipeline.stage_count());
        let transaction = |sink, role, writer| Transaction::new(sink, self.writers, (role, writer), *job_id, order);
        let target = if id.stage.0 + 1 == stages {
            Target::Sink(transaction(pipeline.sink(), Role::Output, WriterId::for_output(id.lane)))
        } else {
            let patience = pipeline.job().schedule.executor_timeout;
            Target::Shuffle(Outbox::open(&facilities.peers, *job_id, id, &order.destinations, patience))
        };
        let writer = WriterId::for_dead_letters(id.stage, id.lane, stages);
        let dead_letters = pipeline.dead_letter().map(|sink| transaction(sink, Role::DeadLetter, writer));
        Outlet::new(pipeline.job(), target, Letters::new(dead_letters, order))
    }

    async fn work(self, outlet: &mut Outlet<'a>) -> Result<LaneReport> {
        let Workshop { job_id, facilities, checkpoint, .. } = self.workshop;
        let order = self.order;
        self.workshop.states.evict_before(order.id.batch);
        let claim = (order.id.stage.0 > 0).then(|| facilities.inboxes.claim(*job_id, order.id)).transpose()?;
        let done = outlet.open(order.is_rerun).await?;
        outlet.watch.lap(Phase::Open);
        if let Some(report) = done {
            return Ok(report);
        }
        let tables = self.workshop.tables.get(checkpoint, &facilities.memory, &order.tables).await?;
        outlet.watch.lap(Phase::Open);
        match (&order.input, claim) {
            (LaneInput::Tasks(tasks), None) => self.read_ranges(tasks, &tables, outlet).await?,
            (LaneInput::Shards(shards), Some(claim)) => self.merge_shuffle(shards, claim, &tables, outlet).await?,
            _ => return Err(Error::bug(format!("the lane's input does not fit stage {}", order.id.stage))),
        }
        let shuffled_bytes = outlet.commit().await?;
        facilities.monitor.update(|status| status.shuffle_bytes_total += shuffled_bytes);
        Ok(std::mem::take(&mut outlet.report))
    }

    async fn read_ranges(self, tasks: &[Task], tables: &Tables, outlet: &mut Outlet<'a>) -> Result<()> {
        let Workshop { pipeline, facilities, scanners, .. } = self.workshop;
        let _slot = self.start(outlet).await?;
        let mut scanner = match scanners.take(self.order.id) {
            Some(scanner) => scanner,
            None => Scanner::new(pipeline, &facilities.memory).await?,
        };
        scanner.scan(pipeline, tasks, self.order.clock, tables, &self.destinations(), outlet).await?;
        scanners.give_back(self.order.id, scanner);
        Ok(())
    }

    async fn merge_shuffle(
        self,
        shards: &ShardSet,
        claim: Claim,
        tables: &Tables,
        outlet: &mut Outlet<'a>,
    ) -> Result<()> {
        let Workshop { pipeline, facilities, checkpoint, shard_runners, .. } = self.workshop;
        let (query, id) = (pipeline.query(), self.order.id);
        let mut loan = self.borrow_state(shards).await?;
        outlet.watch.lap(Phase::Open);
        let mut parcels = claim.receive(&self.order.upstream).await?;
        let slot = self.start(outlet).await?;
        let mut runner = match shard_runners.take(id) {
            Some(runner) => runner,
            None => query.shard_runner(id.stage, &facilities.memory).await?,
        };
        runner.begin(self.order.clock, tables, &self.destinations()).await?;
        outlet.watch.lap(Phase::Open);

        let origin = shards.iter().next().map_or(Origin::Mixed, Origin::Shard);
        let (mut state, mut changes) = (loan.as_mut().and_then(Loan::begin_change), Vec::new());
        let mut held = facilities.memory.reserve("the batch's changes to the state of DISTINCT");
        while query.runs_in_parts(id.stage)
            && let Some(part) = parcels.split_first_part()
        {
            let mut emitted = runner.run_part(part, state.as_deref_mut()).await?;
            outlet.watch.lap(Phase::Query);
            held.resize(held.bytes() + emitted.delta.iter().map(tranche_columnar::batch_bytes).sum::<usize>() as u64)?;
            changes.append(&mut emitted.delta);
            outlet.take_merged(emitted, origin).await?;
            outlet.watch.yield_if_due().await;
        }
        let mut emitted = runner.run(parcels, state).await?;
        shard_runners.give_back(id, runner);
        outlet.watch.lap(Phase::Query);
        changes.append(&mut emitted.delta);
        let write_output = outlet.take_merged(emitted, origin).inspect(|_| drop(slot));
        let (delta, ()) = futures::try_join!(state::write_delta(checkpoint, id, shards, &changes), write_output)?;
        outlet.report.state = loan.as_mut().map(|loan| loan.end_change(delta)).transpose()?;
        outlet.watch.lap(Phase::Commit);
        Ok(())
    }

    /// The committed state of a stateful stage. What is not in memory is read while the upstream lanes run.
    async fn borrow_state<'s>(self, shards: &'s ShardSet) -> Result<Option<Loan<'s>>>
    where
        'a: 's,
    {
        let Workshop { pipeline, facilities, checkpoint, states, .. } = self.workshop;
        let (query, stage) = (pipeline.query(), self.order.id.stage);
        if query.state_schema(stage).is_none() {
            return Ok(None);
        }
        let mut loan = states.borrow(self.order, shards);
        if !loan.is_current()
            && let Some(empty) = query.new_state(stage, &facilities.memory)?
        {
            let _slot = facilities.slots.acquire().await.map_err(Error::bug)?;
            loan.restore(checkpoint, empty).await?;
        }
        Ok(Some(loan))
    }

    /// Waits for a slot, and begins the transaction.
    async fn start(self, outlet: &mut Outlet<'a>) -> Result<SemaphorePermit<'a>> {
        let slot = self.workshop.facilities.slots.acquire().await.map_err(Error::bug)?;
        outlet.watch.lap(Phase::Wait);
        (self.announce)();
        outlet.begin().await?;
        Ok(slot)
    }

    fn destinations(self) -> Vec<ShardSet> {
        self.order.destinations.iter().map(|destination| destination.shards.clone()).collect()
    }
}

/// Whatever `work` had borrowed must be thrown away after an error, so a panic leaves nothing half changed in use.
pub async fn catch_panic<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
        Err(Error::bug(format!("a panic: {}", text.unwrap_or("no message")))
            .remedy("if it did not come from a function or sink of your own, report it with the executor's log"))
    })
}
