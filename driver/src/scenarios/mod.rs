//! Whole drivers and commands against real Kafka. The SQL engine, the sink and the executors are stand-ins.

mod looking;
mod reigning;
mod rig;
mod seeking;
mod starting;
