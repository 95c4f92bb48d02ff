//! Sinks on real servers. What they wrote is read back with librdkafka and `psql`.

mod commits;
mod fixture;
mod kafka;
mod postgres;
mod postgres_changes;
mod postgres_tables;
mod staged;
