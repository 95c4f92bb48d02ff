//! What both readers offer.

use async_trait::async_trait;
use tranche_common::{Result, Task};

use crate::Chunk;

/// Reads the ranges of one lane. Keep it from batch to batch: it holds connections and buffers.
#[async_trait]
pub trait RangeReader: Send {
    /// Forgets any earlier ranges, finished or not, and takes these. Does no I/O.
    fn start(&mut self, tasks: &[Task]);

    /// Replaces what `chunk` holds with the next records, or gives `false` once every range has reached `until`.
    ///
    /// The tasks and chunks of one partition come in order; those of different partitions interleave in any way. An
    /// empty range gives no chunk. Expired offsets, another topic id and a rewritten log are `LostInput`; a partition
    /// that cannot be read for a while is an `Outage`. After an error, or a call that was cancelled, `start` again.
    async fn next(&mut self, chunk: &mut Chunk) -> Result<bool>;
}
