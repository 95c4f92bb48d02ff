//! DataFusion's errors are used throughout this crate, and become Tranche's at its edge.

use std::fmt;

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use tranche_common::Error;
pub(crate) use tranche_syntax::{Refusal, refusal};

pub(crate) type SqlResult<T> = datafusion::error::Result<T>;

/// A planned batch keeps its version of a table, until a seek has it planned anew.
pub(crate) const CORRECT_THE_TABLE: &str =
    "correct the table, and give the batch its new rows with `tranche seek JOB.toml --to available --yes`";

/// The budget has refused some work, which may fit if it is cut smaller.
#[derive(Debug)]
pub(crate) struct OutOfMemory {
    pub error: Error,
    pub wanted: u64,
}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(out)
    }
}

impl std::error::Error for OutOfMemory {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.error)
    }
}

pub(crate) fn out_of_memory(error: Error, wanted: u64) -> DataFusionError {
    DataFusionError::External(Box::new(OutOfMemory { error, wanted }))
}

pub(crate) fn is_out_of_memory(error: &DataFusionError) -> bool {
    carried::<OutOfMemory>(error).is_some()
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
    let message = message.split("\nThis issue was likely caused").next().unwrap_or_default();
    message.trim_start_matches("Error during planning: ").trim_end().to_owned()
}

/// Whether two failures have one cause. DataFusion has no codes for the failures of functions, so only the text tells.
pub(crate) fn fail_alike(one: &DataFusionError, other: &DataFusionError) -> bool {
    cause(one) == cause(other)
}

fn is_unsupported(error: &DataFusionError) -> bool {
    match error.find_root() {
        DataFusionError::ArrowError(error, _) => matches!(**error, ArrowError::NotYetImplemented(_)),
        other => matches!(other, DataFusionError::NotImplemented(_) | DataFusionError::SchemaError(..)),
    }
}

/// Whether a failure can be the fault of a row's values, and not of the query, the engine or the process.
pub(crate) fn may_be_a_row(error: &DataFusionError) -> bool {
    use DataFusionError::{Internal, IoError, ResourcesExhausted};
    !matches!(error.find_root(), ResourcesExhausted(_) | IoError(_) | Internal(_))
        && !is_unsupported(error)
        && carried::<Error>(error).is_none()
}

/// A mistake in the query that showed only when it ran.
pub(crate) fn of_the_query(error: &DataFusionError) -> Error {
    Error::bad_job(format!("the query cannot run: {}", cause(error)))
        .remedy("correct sql; no record is at fault, so on_bad_record does not apply and none was given up")
}

/// A failure of a plan that reads only tables, for which no record of the stream is to blame.
pub(crate) fn of_a_table(error: DataFusionError) -> DataFusionError {
    if carried::<Error>(&error).is_some() || matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)) {
        return error;
    }
    carry(
        Error::fatal(format!("the query failed on the rows of a [table]: {}", cause(&error)))
            .remedy(format!("guard the expression with CASE, NULLIF or TRY_CAST; or {CORRECT_THE_TABLE}")),
    )
}

/// A failure while a batch runs that no single row can be blamed for.
pub(crate) fn at_run_time(error: DataFusionError) -> Error {
    if let Some(ours) = carried::<Error>(&error) {
        return ours.clone();
    }
    match error.find_root() {
        DataFusionError::ResourcesExhausted(reason) => Error::fatal(format!("the query ran out of memory: {reason}"))
            .remedy("raise --memory, or make batches smaller with max_batch_records; the checkpoint is whole"),
        DataFusionError::IoError(reason) => {
            Error::retry(format!("the rows of a sort fit neither in memory nor in the folder of --state-dir: {reason}"))
                .remedy("raise --memory, or point --state-dir or TMPDIR at a folder with room")
        }
        DataFusionError::Internal(reason) => Error::bug(format!("the query failed: {reason}")),
        _ if is_unsupported(&error) => of_the_query(&error),
        _ => Error::bad_record(format!("the query failed on this batch: {}", cause(&error))).remedy(
            "no single record is at fault, so on_bad_record does not apply; guard the expression with CASE, NULLIF \
             or TRY_CAST, or cast to a wider type",
        ),
    }
}
