//! What both producers offer.

use std::time::Duration;

use async_trait::async_trait;
use tranche_common::Result;

use super::records::Records;

pub(super) const ABORT_TIMEOUT: Duration = Duration::from_secs(2);

/// An idempotent producer: `begin`, any number of `send`s, then `commit` or `abort`.
///
/// A producer rides out a leader that moves. An error is `Fenced` if another producer has taken the transactional id,
/// an `Outage` if the brokers stayed away for the whole delivery time-out, and `Fatal` if someone must act. After an
/// error, or a call that was cancelled, only `abort` may be called.
#[async_trait]
pub trait Producer: Send {
    fn begin(&mut self) -> Result<()>;

    /// Each partition's records are stored in the order given. Waits while the buffer is full.
    async fn send(&mut self, records: &Records) -> Result<()>;

    /// Returns once every in-sync replica has every record.
    async fn flush(&mut self) -> Result<()>;

    /// Flushes, and commits the transaction if there is one.
    async fn commit(&mut self) -> Result<()>;

    /// Ends the transaction if that takes no more than a moment. If not, the id's next holder ends it.
    async fn abort(&mut self);

    /// False after any disconnect or time-out, even if the commit succeeded: a request that was only delayed could
    /// end the next transaction.
    fn is_reusable(&self) -> bool;
}
