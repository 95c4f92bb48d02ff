//! DataFusion's errors are the currency inside this crate. They become Tranche's at its edge.

use std::fmt;

use datafusion::error::DataFusionError;
use tranche_common::Error;

pub(crate) type SqlResult<T> = datafusion::error::Result<T>;

/// Why a query cannot run, and the nearest form that would.
#[derive(Debug)]
pub(crate) struct Refusal {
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

pub(crate) fn refusal(near: &str, reason: impl Into<String>, remedy: impl Into<String>) -> DataFusionError {
    let refusal = Refusal { reason: reason.into(), remedy: remedy.into(), near: near.to_owned() };
    DataFusionError::External(Box::new(refusal))
}

/// Carries one of our own errors through DataFusion unchanged.
pub(crate) fn carry(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

pub(crate) fn carried<T: std::error::Error + 'static>(error: &DataFusionError) -> Option<&T> {
    let mut causes = std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
    causes.find_map(|cause| cause.downcast_ref())
}

/// The innermost cause, without the library's prefixes.
pub(crate) fn cause(error: &DataFusionError) -> String {
    let message = error.find_root().message();
    message.trim_start_matches("Error during planning: ").trim_end().to_owned()
}

/// A failure while a batch runs that no single row can be blamed for.
pub(crate) fn at_run_time(error: DataFusionError) -> Error {
    if let Some(ours) = carried::<Error>(&error) {
        return ours.clone();
    }
    match error.find_root() {
        DataFusionError::ResourcesExhausted(reason) => Error::fatal(format!("the query ran out of memory: {reason}"))
            .remedy("raise --memory, or make batches smaller with max_batch_records; the checkpoint is whole"),
        DataFusionError::Internal(reason) => Error::bug(format!("the query failed: {reason}")),
        _ => Error::bad_record(format!("the query failed on this batch: {}", cause(&error))).remedy(
            "no single record is at fault, so on_bad_record does not apply; guard the expression with CASE, NULLIF \
             or TRY_CAST, or cast to a wider type",
        ),
    }
}
