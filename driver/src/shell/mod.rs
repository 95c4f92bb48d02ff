//! Runs a core: gives it events and the time, and carries out its commands. Nothing here decides anything about a
//! batch, and nothing in the loop waits for I/O.

mod progress_file;
mod services;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, Fuse, FusedFuture};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tranche_common::{BatchId, ErrorKind, Result, Timestamp};
use tranche_proto::to_executor::Message;

pub(crate) use self::progress_file::{ProgressFile, ProgressWriter};
pub(crate) use self::services::Services;
use crate::Monitor;
use crate::core::{Command, Core, Event, Now, Setup};
use crate::executors::{Calls, Offer, Roster};
use crate::input::{self, Mirror};

/// For each of the last things that a driver does, any of which may hang on a server that is away.
pub(crate) const PARTING_BOUND: Duration = Duration::from_secs(2);
/// Where nobody is waiting for the exit. A new cluster takes seconds to accept its first offsets.
pub(crate) const MIRROR_BOUND: Duration = Duration::from_secs(10);
const FAR_AWAY: Duration = Duration::from_secs(3600);

/// A core and its steady clock. The monitor asks it for its status between two events.
#[derive(Clone)]
pub(crate) struct SharedCore {
    core: Arc<Mutex<Core>>,
    origin: Instant,
}

/// What a driver has, and `seek` has not.
pub(crate) struct Crew {
    pub calls: Calls,
    pub roster: Roster,
    /// The job file's own SQL, which the roster may not be offering yet.
    pub current_offer: Offer,
}

pub(crate) struct Shell<'a> {
    core: SharedCore,
    services: &'a Services,
    crew: Option<Crew>,
    monitor: Monitor,
    mirror: Mirror,
    progress: Option<ProgressWriter>,
    running: FuturesUnordered<BoxFuture<'a, Event>>,
    deleting: FuturesUnordered<BoxFuture<'a, ()>>,
    waiting_for_data: Fuse<BoxFuture<'a, ()>>,
    has_been_ready: bool,
}

impl SharedCore {
    pub fn new(setup: Setup) -> Result<Self> {
        let core = Core::new(setup, Now { steady: Duration::ZERO, wall: Timestamp::now() })?;
        Ok(Self { core: Arc::new(Mutex::new(core)), origin: Instant::now() })
    }

    pub fn lock(&self) -> MutexGuard<'_, Core> {
        self.core.lock()
    }

    pub fn now(&self) -> Now {
        Now { steady: self.origin.elapsed(), wall: Timestamp::now() }
    }
}

impl<'a> Shell<'a> {
    pub fn new(
        core: SharedCore,
        services: &'a Services,
        crew: Option<Crew>,
        progress: Option<ProgressWriter>,
        monitor: Monitor,
    ) -> Self {
        monitor.follow(core.clone());
        Self {
            core,
            services,
            crew,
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
        self.finish(result, if shutdown.is_cancelled() { PARTING_BOUND } else { MIRROR_BOUND }).await
    }

    async fn run_until_stopped(&mut self, shutdown: &CancellationToken) -> Result<()> {
        let tenure = &self.services.tenure;
        let (mut replaced, mut shutdown) = (pin!(tenure.ended().fuse()), pin!(shutdown.cancelled().fuse()));
        let mut timer = pin!(tokio::time::sleep(FAR_AWAY));
        loop {
            if let Some(result) = self.drain() {
                return result;
            }
            let deadline = self.core.lock().poll_deadline().and_then(|due| self.core.origin.checked_add(due));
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
            let crew = &mut self.crew;
            let hear_executor = async {
                let crew = crew.as_mut()?;
                let (id, call) = crew.calls.recv().await?;
                crew.roster.handle(id, call);
                Some(())
            };
            let event = tokio::select! {
                error = &mut replaced, if !replaced.is_terminated() => Event::Failed(error),
                () = &mut shutdown, if !shutdown.is_terminated() => Event::StopRequested,
                () = &mut self.waiting_for_data, if !self.waiting_for_data.is_terminated() => Event::DataArrived,
                Some(event) = self.running.next() => event,
                Some(()) = self.deleting.next() => continue,
                Some(()) = hear_executor => continue,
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
                self.show_positions();
                self.progress.iter_mut().for_each(ProgressWriter::write_what_is_owed);
            }
            let command = self.core.lock().poll_command();
            match command {
                Some(Command::Stop(result)) => return Some(result),
                Some(command) => self.carry_out(command),
                None => match self.crew.as_mut().and_then(|crew| crew.roster.poll_event()) {
                    Some(event) => self.core.lock().handle(event, self.core.now()),
                    None => return None,
                },
            }
        }
    }

    fn carry_out(&mut self, command: Command) {
        let services = self.services;
        match (command, &mut self.crew) {
            (Command::Look { is_thorough }, _) => {
                let positions = is_thorough.then(|| self.core.lock().checkpoint().clone());
                self.running.push(services.look(positions).boxed());
            }
            (Command::WaitForData(positions), _) => {
                self.waiting_for_data = input::wait_for_data(&services.inputs, positions).boxed().fuse();
            }
            (Command::Append(checkpoint), _) => {
                let line = self
                    .progress
                    .as_mut()
                    .and_then(|progress| progress.line_for_journal(self.core.lock().unannounced()));
                self.running.push(services.append(checkpoint, line).boxed());
            }
            (Command::Sink(role, request), _) => self.running.push(services.ask_sink(role, request).boxed()),
            (Command::LoadTable { name, path }, _) => self.running.push(services.load_table(name, path).boxed()),
            (Command::ListFiles, _) => self.running.push(services.list_files().boxed()),
            (Command::DeleteFiles(paths), _) => self.deleting.push(services.delete_files(paths).boxed()),
            (Command::Committed(record), _) => {
                self.show_positions();
                if let Some(progress) = &mut self.progress {
                    progress.record(record.clone());
                }
                self.monitor.record(record);
            }
            (Command::Order(executor, order), Some(crew)) => crew.roster.send(&executor, Message::Order, &order),
            (Command::Cancel(executor, lane), Some(crew)) => crew.roster.send(&executor, Message::Cancel, &lane),
            (Command::Compact(executor, order), Some(crew)) => crew.roster.send(&executor, Message::Compact, &order),
            (Command::Dismiss { executor, reason }, Some(crew)) => crew.roster.dismiss(&executor, reason),
            (Command::AssignCurrentSql, Some(crew)) => crew.roster.reassign(crew.current_offer.clone()),
            (Command::Stop(_), _) | (_, None) => {}
        }
    }

    /// A job that has committed nothing leaves no trace in the group, so it can be deleted and started again.
    fn show_positions(&self) {
        let core = self.core.lock();
        if core.checkpoint().batch > BatchId(0) {
            self.mirror.show(core.checkpoint());
        }
    }

    async fn finish(self, mut result: Result<()>, mirror_bound: Duration) -> Result<()> {
        if self.has_been_ready {
            self.show_positions();
        }
        let Self { services, crew, mirror, progress, running, deleting, .. } = self;
        drop(running);
        if let Some(crew) = crew {
            crew.roster.dismiss_all();
        }
        // A driver that was replaced may first have met some other error, such as a marker from the future.
        if result.is_err()
            && let Ok(Err(error)) = timeout(PARTING_BOUND, services.tenure.confirm()).await
            && error.kind == ErrorKind::Replaced
        {
            result = Err(error);
        }
        let flush_progress = async {
            if let Some(progress) = progress {
                progress.flush().await;
            }
        };
        // Each of these first checks that the reign has lasted.
        let tidying = timeout(PARTING_BOUND, futures::future::join(flush_progress, deleting.collect::<()>()));
        if result.as_ref().is_err_and(|error| error.kind == ErrorKind::Replaced) {
            tidying.await.ok();
        } else {
            tokio::join!(tidying, mirror.flush(mirror_bound)).0.ok();
        }
        result
    }
}
