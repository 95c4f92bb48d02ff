//! What the HTTP routes read.

/// The driver and the executors of this process.
pub struct Monitors {
    pub driver: Option<tranche_driver::Monitor>,
    pub executors: Vec<tranche_executor::Monitor>,
}
