//! The error for SQL that cannot run.

use std::fmt;

use datafusion::error::DataFusionError;

/// Why a query cannot run, and the nearest form that would.
#[derive(Debug)]
pub struct Refusal {
    pub reason: String,
    pub remedy: String,
    /// A word of the SQL to point at.
    pub near: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.reason)
    }
}

impl std::error::Error for Refusal {}

pub fn refusal(near: &str, reason: impl Into<String>, remedy: impl Into<String>) -> DataFusionError {
    let refusal = Refusal { reason: reason.into(), remedy: remedy.into(), near: near.to_owned() };
    DataFusionError::External(Box::new(refusal))
}
