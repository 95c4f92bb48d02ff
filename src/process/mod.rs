//! What the operating system gives a Tranche process: its streams, signals, ports and memory.

pub mod allocator;
pub mod logging;
pub mod memory;
pub mod network;
pub mod output;
pub mod progress_bar;
pub mod signals;
