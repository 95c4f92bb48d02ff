//! State between batches. The checkpoint's files are the truth, and memory is only a cache of them.

mod cache;
mod compaction;
mod file;
mod leftovers;
mod log;

pub use cache::{StateCache, StateGuard};
pub use compaction::{compact, merge_allowance};
pub use leftovers::sweep_leftovers;
pub use log::{verify_state_file, write_delta};
