//! The functions and sinks that a program adds to the engine.

use std::collections::BTreeMap;
use std::sync::Arc;

use tranche_common::{Error, Result, job};
use tranche_connectors::sink::{self, Sink, SinkContext};
use tranche_query::Functions;

/// Makes a sink of a program's own, with no I/O.
pub type SinkFactory = Arc<dyn Fn(SinkContext<'_>) -> Result<Arc<dyn Sink>> + Send + Sync>;

/// What a program adds to the engine. Every process of a job needs the same.
#[derive(Clone, Default)]
pub struct Extensions {
    pub functions: Functions,
    /// By the name that a job file gives.
    pub sinks: BTreeMap<String, SinkFactory>,
}

impl Extensions {
    /// Makes a built-in sink, or one of the program's.
    pub(crate) fn build_sink(&self, context: SinkContext<'_>) -> Result<Arc<dyn Sink>> {
        let job::Sink::Custom { name, .. } = context.config else { return sink::build(context) };
        let factory = self.sinks.get(name).ok_or_else(|| {
            Error::bad_job(format!("this program has no sink named {name}"))
                .remedy("run the program that registers it, as the driver and as every executor")
        })?;
        factory(context)
    }
}
