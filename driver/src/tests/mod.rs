//! Whole drivers and commands against real Kafka. The SQL engine, the sink and the executors are fakes.

mod polling;
mod seeking;
mod starting;
mod support;
mod takeover;
