//! Runs a core: gives it events and the time, and carries out its commands. Nothing in the loop waits for I/O.

use std::pin::pin;
use std::time::Duration;

use futures::future::{BoxFuture, Fuse, FusedFuture};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tranche_common::{BatchId, ErrorKind, Result};
use tranche_proto::to_executor::Message;

use crate::core::{Command, Event};
use crate::shell::executors::{EncodedAssignment, ExecutorRegistry, StreamEvents};
use crate::shell::kafka::GroupMirror;
use crate::shell::progress::{Monitor, ProgressWriter};
use crate::shell::services::Services;
use crate::shell::shared_core::SharedCore;

/// The limit on each step of a driver's exit, any of which may hang on a server that is away.
pub(crate) const SHUTDOWN_STEP_TIMEOUT: Duration = Duration::from_secs(2);
/// Applies where nobody is waiting for the exit. A new cluster takes seconds to accept its first offsets.
pub(crate) const MIRROR_FLUSH_TIMEOUT: Duration = Duration::from_secs(10);
const FAR_AWAY: Duration = Duration::from_secs(3600);

/// A driver's executors. `seek` runs the loop without any.
pub(crate) struct Executors {
    pub events: StreamEvents,
    pub registry: ExecutorRegistry,
    /// The job file's own SQL, which the registry may not be assigning yet.
    pub current_assignment: EncodedAssignment,
}

pub(crate) struct EventLoop<'a> {
    core: SharedCore,
    services: &'a Services,
    executors: Option<Executors>,
    monitor: Monitor,
    mirror: GroupMirror,
    progress: Option<ProgressWriter>,
    running: FuturesUnordered<BoxFuture<'a, Event>>,
    deleting: FuturesUnordered<BoxFuture<'a, ()>>,
    waiting_for_data: Fuse<BoxFuture<'a, Event>>,
    has_been_ready: bool,
}

impl<'a> EventLoop<'a> {
    pub fn new(
        core: SharedCore,
        services: &'a Services,
        executors: Option<Executors>,
        progress: Option<ProgressWriter>,
        monitor: Monitor,
    ) -> Self {
        monitor.follow(core.clone());
        Self {
            core,
            services,
            executors,
            monitor,
            mirror: services.mirror(),
            progress,
            running: FuturesUnordered::new(),
            deleting: FuturesUnordered::new(),
            waiting_for_data: Fuse::terminated(),
            has_been_ready: false,
        }
    }

    pub async fn run(mut self, shutdown: &CancellationToken) -> Result<()> {
        let result = self.run_until_stopped(shutdown).await;
        self.finish(result, if shutdown.is_cancelled() { SHUTDOWN_STEP_TIMEOUT } else { MIRROR_FLUSH_TIMEOUT }).await
    }

    async fn run_until_stopped(&mut self, shutdown: &CancellationToken) -> Result<()> {
        let leadership = self.services.leadership();
        let (mut replaced, mut shutdown) = (pin!(leadership.ended().fuse()), pin!(shutdown.cancelled().fuse()));
        let mut timer = pin!(tokio::time::sleep(FAR_AWAY));
        loop {
            if let Some(result) = self.drain() {
                return result;
            }
            let deadline = self.core.deadline();
            if let Some(deadline) = deadline.filter(|&deadline| deadline != timer.deadline()) {
                timer.as_mut().reset(deadline);
            }
            // The timer rounds up to a millisecond, which a deadline that has passed should not have to wait for.
            let due = async {
                match deadline {
                    Some(deadline) if deadline <= Instant::now() => tokio::task::yield_now().await,
                    Some(_) => timer.as_mut().await,
                    None => std::future::pending().await,
                }
            };
            let executors = &mut self.executors;
            let receive_from_executor = async {
                let executors = executors.as_mut()?;
                let (id, event) = executors.events.recv().await?;
                executors.registry.handle(id, event);
                Some(())
            };
            let event = tokio::select! {
                error = &mut replaced, if !replaced.is_terminated() => Event::Failed(error),
                () = &mut shutdown, if !shutdown.is_terminated() => Event::StopRequested,
                event = &mut self.waiting_for_data, if !self.waiting_for_data.is_terminated() => event,
                Some(event) = self.running.next() => event,
                Some(()) = self.deleting.next() => continue,
                Some(()) = receive_from_executor => continue,
                () = due => {
                    self.core.lock().handle_timeout(self.core.now());
                    continue;
                }
            };
            self.core.lock().handle(event, self.core.now());
        }
    }

    /// Carries out commands, and passes on what executors said, until neither is left or the core stops.
    fn drain(&mut self) -> Option<Result<()>> {
        loop {
            if !self.has_been_ready && self.core.lock().is_ready() {
                self.has_been_ready = true;
                self.mirror_positions();
                self.progress.iter_mut().for_each(ProgressWriter::write_inherited_line);
            }
            let command = self.core.lock().poll_command();
            match command {
                Some(Command::Stop(result)) => return Some(result),
                Some(command) => self.execute(command),
                None => match self.executors.as_mut().and_then(|executors| executors.registry.poll_event()) {
                    Some(event) => self.core.lock().handle(event, self.core.now()),
                    None => return None,
                },
            }
        }
    }

    fn execute(&mut self, command: Command) {
        let services = self.services;
        match (command, &mut self.executors) {
            (Command::PollOffsets { is_thorough }, _) => {
                let positions = is_thorough.then(|| self.core.lock().checkpoint().clone());
                self.running.push(services.poll_offsets(positions).boxed());
            }
            (Command::WaitForData(positions), _) => {
                self.waiting_for_data = services.wait_for_data(positions).boxed().fuse();
            }
            (Command::Append(checkpoint), _) => {
                let line = self
                    .progress
                    .as_mut()
                    .and_then(|progress| progress.line_for_journal(self.core.lock().unannounced(checkpoint.batch)));
                self.running.push(services.append(checkpoint, line).boxed());
            }
            (Command::Sink(output, request), _) => self.running.push(services.ask_sink(output, request).boxed()),
            (Command::LoadTable { name, path }, _) => self.running.push(services.load_table(name, path).boxed()),
            (Command::ListFiles, _) => self.running.push(services.list_files().boxed()),
            (Command::DeleteFiles(paths), _) => self.deleting.push(services.delete_files(paths).boxed()),
            (Command::Committed(record), _) => {
                self.mirror_positions();
                if let Some(progress) = &mut self.progress {
                    progress.record(record.clone());
                }
                self.monitor.record(record);
            }
            (Command::Order(executor, order), Some(executors)) => executors.registry.send_order(&executor, &order),
            (Command::EndShuffle(executor, end), Some(executors)) => {
                executors.registry.send(&executor, Message::ShuffleEnd, &end)
            }
            (Command::Release(executor, batch), Some(executors)) => {
                executors.registry.send(&executor, Message::Release, &batch)
            }
            (Command::Cancel(executor, lane), Some(executors)) => {
                executors.registry.send(&executor, Message::Cancel, &lane)
            }
            (Command::Compact(executor, order), Some(executors)) => {
                executors.registry.send(&executor, Message::Compact, &order)
            }
            (Command::MergeFiles(executor, order), Some(executors)) => {
                executors.registry.send(&executor, Message::MergeFiles, &order)
            }
            (Command::Dismiss { executor, reason }, Some(executors)) => executors.registry.dismiss(&executor, reason),
            (Command::AssignCurrentSql, Some(executors)) => {
                executors.registry.reassign(executors.current_assignment.clone())
            }
            (Command::Stop(_), _) | (_, None) => {}
        }
    }

    /// A job that has committed nothing leaves no trace in the group, so it can be deleted and started again.
    fn mirror_positions(&self) {
        let core = self.core.lock();
        if core.checkpoint().batch > BatchId(0) {
            self.mirror.update(core.checkpoint());
        }
    }

    async fn finish(self, mut result: Result<()>, mirror_timeout: Duration) -> Result<()> {
        if self.has_been_ready {
            self.mirror_positions();
        }
        let Self { services, executors, mirror, progress, running, deleting, .. } = self;
        drop(running);
        if let Some(executors) = executors {
            executors.registry.dismiss_all();
        }
        // A driver that was replaced may first have met some other error, such as a marker from the future.
        if result.is_err()
            && let Ok(Err(error)) = timeout(SHUTDOWN_STEP_TIMEOUT, services.leadership().confirm()).await
            && error.kind == ErrorKind::Replaced
        {
            result = Err(error);
        }
        let flush_progress = async {
            if let Some(progress) = progress {
                progress.flush().await;
            }
        };
        // Each of these first checks that no other driver has taken over.
        let tidying = timeout(SHUTDOWN_STEP_TIMEOUT, futures::future::join(flush_progress, deleting.collect::<()>()));
        if result.as_ref().is_err_and(|error| error.kind == ErrorKind::Replaced) {
            tidying.await.ok();
        } else {
            tokio::join!(tidying, mirror.flush(mirror_timeout)).0.ok();
        }
        result
    }
}
