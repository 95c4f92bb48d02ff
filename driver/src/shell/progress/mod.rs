//! What a running driver shows to the outside.

mod file;
mod monitor;

pub(crate) use self::file::{ProgressFile, ProgressWriter};
pub use self::monitor::Monitor;
