//! Requests to several servers at once, where one that is dead or slow must not hold up the others.

use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;
use tranche_common::{Error, Result};

/// The longest wait while nobody answers at all.
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);

/// A request that is sent again and again. It goes on in the background when nobody waits for its reply.
pub(super) struct BackgroundRequest<T> {
    task: Option<AbortOnDropHandle<Result<T>>>,
    reply: Option<T>,
    /// The last request failed or was late, so the next is not waited for while other servers are healthy.
    is_unhealthy: bool,
    failure: Option<Error>,
}

impl<T> Default for BackgroundRequest<T> {
    fn default() -> Self {
        Self { task: None, reply: None, is_unhealthy: false, failure: None }
    }
}

impl<T: Send + 'static> BackgroundRequest<T> {
    /// Sends `request`, unless the last one is still in flight.
    pub fn send(&mut self, request: impl Future<Output = Result<T>> + Send + 'static) {
        self.collect();
        self.task.get_or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(request)));
    }

    /// Drops the request in flight, and any reply that has not been taken.
    pub fn cancel(&mut self) {
        self.collect();
        (self.task, self.reply) = (None, None);
    }

    pub fn take_reply(&mut self) -> Option<T> {
        self.collect();
        self.reply.take()
    }

    /// Why the last request that ended failed, if it did.
    pub fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    pub fn is_unhealthy(&self) -> bool {
        self.is_unhealthy
    }

    fn collect(&mut self) {
        if self.task.as_ref().is_some_and(AbortOnDropHandle::is_finished) {
            self.finish().now_or_never();
        }
    }

    /// Whether the request succeeded. Cancel-safe.
    async fn finish(&mut self) -> bool {
        let Some(task) = &mut self.task else { return false };
        let result = task.await.map_err(Error::bug).flatten();
        self.task = None;
        self.is_unhealthy = result.is_err();
        (self.reply, self.failure) = match result {
            Ok(reply) => (Some(reply), None),
            Err(error) => (None, Some(error)),
        };
        !self.is_unhealthy
    }
}

/// Waits for the requests that were healthy last time, or for all if none was. Once one has been answered, the others have
/// only `grace` more.
pub(super) async fn wait_for_replies<T: Send + 'static>(mut requests: Vec<&mut BackgroundRequest<T>>, grace: Duration) {
    if requests.iter().any(|request| !request.is_unhealthy) {
        requests.retain(|request| !request.is_unhealthy);
    }
    let mut deadline = Instant::now() + REPLY_TIMEOUT;
    let mut awaited = FuturesUnordered::new();
    for request in &mut requests {
        awaited.push(request.finish());
    }
    while let Ok(Some(was_answered)) = timeout_at(deadline, awaited.next()).await {
        if was_answered {
            deadline = deadline.min(Instant::now() + grace);
        }
    }
    drop(awaited);
    for request in requests {
        request.is_unhealthy |= request.task.is_some();
    }
}

#[cfg(test)]
mod tests;
