//! State files and table versions that a checkpoint names and no longer holds whole, and what to do about them.

use std::sync::Arc;

use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use tranche_common::{Error, Result};

use crate::tables;

const SHARED: &str = "If it is there, give every executor the driver's checkpoint: several hosts need shared storage";
const FOR_STATE: &str = "restore that file from a backup; or work the state out again from what Kafka still holds, \
    which repeats output: `tranche seek JOB.toml --to earliest --reset-state --yes`; or go on with no state, so that \
    totals begin again at zero and overwrite those in a keyed sink: \
    `tranche seek JOB.toml --to available --reset-state --yes`";
const FOR_TABLE: &str = "restore that file from a backup; or have the unfinished batch planned again, with the table \
    as it is now: `tranche seek JOB.toml --to available --yes`";

/// Reads the whole of the table version at `path`.
pub async fn verify_table_version(store: &Arc<dyn ObjectStore>, path: &str) -> Result<()> {
    let read = async {
        let bytes = store.get(&Path::from(path)).await?.bytes().await?;
        tables::read_snapshot(bytes).map(drop).ok_or_else(|| Error::fatal("the file is damaged"))
    };
    read.await.map_err(|error| explain_table(error.context(format_args!("cannot read the table version {path}"))))
}

/// Gives an error from reading a state file the remedy that fits it.
pub(crate) fn explain_state(error: Error) -> Error {
    explain(error, "is missing", FOR_STATE)
}

/// The same for a table version.
pub(crate) fn explain_table(error: Error) -> Error {
    explain(error, "not found", FOR_TABLE)
}

fn explain(error: Error, if_missing: &str, remedy: &str) -> Error {
    if error.message.contains("is damaged") {
        error.remedy(remedy)
    } else if error.message.contains(if_missing) {
        error.remedy(format!("{remedy}. {SHARED}"))
    } else {
        error
    }
}
