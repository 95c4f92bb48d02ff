//! The crate against real Apache Kafka. Whatever concerns a reader is checked on both.

mod access;
mod changes;
mod heap;
mod lookups;
mod mock;
mod produce;
mod ranges;
mod support;
mod transactions;
