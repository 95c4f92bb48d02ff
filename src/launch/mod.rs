//! Starts a driver in this process, alone or with executors. The commands and the Rust API share it.

mod driver;
mod executor_processes;
mod local_cluster;

pub use driver::DriverLaunch;
pub use executor_processes::ExecutorProcesses;
pub use local_cluster::LocalCluster;
