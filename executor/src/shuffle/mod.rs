//! Moves rows from the lanes of a stage to the lanes of the stages that it feeds.
//!
//! - A receiving lane sees one complete attempt of each upstream lane, or nothing of that lane.
//! - A receiving lane sees rows ordered by sequence, then sending lane, then the order sent, however they arrived.
//! - No stream is opened to a lane that there are no rows for. The driver tells that lane not to wait.
//! - Receiving needs no slot and no order, and never waits for the receiving lane.

mod delivery;
mod inbox;
mod outbox;
mod service;
#[cfg(test)]
mod tests;

pub use inbox::{InboxGuard, Inboxes};
pub use outbox::{Peers, ShuffleOutbox};
pub use service::serve;
