//! The Rust API.

pub mod engine;
pub mod job;
pub mod sink;
