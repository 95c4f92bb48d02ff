//! State between batches. The checkpoint's files are the truth, and memory is only a cache of them.

mod cache;
mod compaction;
mod file;
mod last_run;
mod leftovers;
mod local_copy;
mod log;
mod reader;

pub use cache::{StateCache, StateGuard};
pub use compaction::{compact, merge_allowance};
pub use last_run::LastRun;
pub use leftovers::sweep_leftovers;
pub use log::{DeltaWriter, open_state_files, verify_state_file};
pub use reader::StateSource;
