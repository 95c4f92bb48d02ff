//! What can be done with a checkpoint without running its job.

mod check;
mod offsets;
mod open;
mod required_files;
mod seek;
mod start_at;
mod state;

pub use self::check::{CheckOptions, Checked, check};
pub use self::offsets::{Offsets, offsets};
pub use self::required_files::RequiredFiles;
pub use self::seek::{Move, Seek, SeekOptions, SeekTarget, seek};
pub use self::start_at::start_at;
pub use self::state::{CommittedState, committed_state};
