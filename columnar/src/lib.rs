//! What the query, the sinks and the executor all do with Arrow batches: measure, trim, encode and spill them.

pub mod ipc;
mod size;
mod spill;
mod views;

pub use size::{batch_bytes, used_bytes};
pub use spill::{SpillFile, Spilled};
pub use views::{detach_views, trim};
