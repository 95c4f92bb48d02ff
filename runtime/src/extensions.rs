//! The functions and sinks that a program adds to the engine.

use std::collections::BTreeMap;
use std::sync::Arc;

use tranche_connectors::sink::SinkFactory;
use tranche_query::Functions;

use crate::Interpreter;

/// What a program adds to the engine. Every process of a job needs the same.
#[derive(Clone, Default)]
pub struct Extensions {
    pub functions: Functions,
    /// By the name that a job file gives.
    pub sinks: BTreeMap<String, SinkFactory>,
    pub python: Option<Arc<dyn Interpreter>>,
}
