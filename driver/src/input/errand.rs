//! Questions to several servers at once, where one that is dead or slow must not hold up the others.

use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;
use tranche_common::{Error, Result};

/// The longest wait while nobody answers at all.
const BOUND: Duration = Duration::from_secs(5);

/// One question that is asked again and again. It goes on in the background when nobody waits for it.
pub(super) struct Errand<T> {
    task: Option<AbortOnDropHandle<Result<T>>>,
    answer: Option<T>,
    /// It failed or was late last time, so it is not waited for while there are others.
    is_troubled: bool,
    failure: Option<Error>,
}

impl<T> Default for Errand<T> {
    fn default() -> Self {
        Self { task: None, answer: None, is_troubled: false, failure: None }
    }
}

impl<T: Send + 'static> Errand<T> {
    /// Asks, unless the last question is still out.
    pub fn send(&mut self, question: impl Future<Output = Result<T>> + Send + 'static) {
        self.collect();
        self.task.get_or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(question)));
    }

    /// Drops the question that is out, and any answer that has not been taken.
    pub fn recall(&mut self) {
        self.collect();
        (self.task, self.answer) = (None, None);
    }

    pub fn take_answer(&mut self) -> Option<T> {
        self.collect();
        self.answer.take()
    }

    /// Why the last question that ended failed, if it did.
    pub fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    pub fn is_troubled(&self) -> bool {
        self.is_troubled
    }

    fn collect(&mut self) {
        if self.task.as_ref().is_some_and(AbortOnDropHandle::is_finished) {
            self.finish().now_or_never();
        }
    }

    /// Whether it was answered. Cancel-safe.
    async fn finish(&mut self) -> bool {
        let Some(task) = &mut self.task else { return false };
        let result = task.await.map_err(Error::bug).flatten();
        self.task = None;
        self.is_troubled = result.is_err();
        (self.answer, self.failure) = match result {
            Ok(answer) => (Some(answer), None),
            Err(error) => (None, Some(error)),
        };
        !self.is_troubled
    }
}

/// Waits for the errands that were well last time, or for all if none was. Once one has been answered, the others have
/// only `grace` more.
pub(super) async fn gather<T: Send + 'static>(mut errands: Vec<&mut Errand<T>>, grace: Duration) {
    if errands.iter().any(|errand| !errand.is_troubled) {
        errands.retain(|errand| !errand.is_troubled);
    }
    let mut deadline = Instant::now() + BOUND;
    let mut awaited = FuturesUnordered::new();
    for errand in &mut errands {
        awaited.push(errand.finish());
    }
    while let Ok(Some(was_answered)) = timeout_at(deadline, awaited.next()).await {
        if was_answered {
            deadline = deadline.min(Instant::now() + grace);
        }
    }
    drop(awaited);
    for errand in errands {
        errand.is_troubled |= errand.task.is_some();
    }
}

#[cfg(test)]
mod tests;
