//! Turns a panic in a lane or a compaction into an error that the driver hears of.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use tranche_common::{Error, Result};

/// Whatever `work` had borrowed must be thrown away after an error, so a panic leaves nothing half changed in use.
pub async fn catch_panic<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
        Err(Error::bug(format!("a panic: {}", text.unwrap_or("no message")))
            .remedy("if it did not come from a function or sink of your own, report it with the executor's log"))
    })
}
