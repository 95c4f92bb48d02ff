//! The calls into `delta_kernel`. They block, so each has a thread, which a process that exits does not wait for.

use std::num::NonZero;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use delta_kernel::{Engine, KernelError, Snapshot, SnapshotRef};
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor;
use serde_json::Value;
use tokio::sync::oneshot;
use tracing::warn;
use tranche_common::{Error, Result};

use crate::sink::staged::folder::Folder;

/// The store is rooted at the table. This scheme makes the kernel sort listings, which not every store does.
const ROOT: &str = "file:///";
/// The kernel's own default is 1,000, about all that a process may have open.
const FILES_AT_ONCE: NonZero<usize> = NonZero::new(16).unwrap();

pub(super) struct TableSnapshot {
    pub version: u64,
    /// Zero if there is no checkpoint.
    pub checkpointed: u64,
    pub transaction: Option<i64>,
    /// As the log has it, and so is `metadata`.
    pub protocol: Value,
    pub metadata: Value,
}

pub(super) async fn load(folder: Arc<Folder>, application_id: String) -> Result<TableSnapshot> {
    let loading = on_a_thread(move || {
        with_snapshot(&folder, |snapshot, engine| {
            let configuration = snapshot.table_configuration();
            Ok(TableSnapshot {
                version: snapshot.version(),
                checkpointed: snapshot.log_segment().checkpoint_version.unwrap_or(0),
                transaction: snapshot.get_app_id_version(&application_id, engine)?,
                protocol: serde_json::to_value(configuration.protocol())?,
                metadata: serde_json::to_value(configuration.metadata())?,
            })
        })
    });
    loading.await.map_err(|_| Error::bug("reading a Delta log ended without an answer"))?
}

/// Starts a checkpoint, and answers with how long it took. A failure only makes readers slower.
pub(super) fn checkpoint(folder: Arc<Folder>) -> oneshot::Receiver<Duration> {
    on_a_thread(move || {
        let began = Instant::now();
        if let Err(error) = with_snapshot(&folder, |snapshot, engine| snapshot.checkpoint(engine, None)) {
            warn!(error = error.message, "cannot write a checkpoint of the Delta log");
        }
        began.elapsed()
    })
}

fn on_a_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> oneshot::Receiver<T> {
    let (sender, receiver) = oneshot::channel();
    std::thread::spawn(move || drop(sender.send(work())));
    receiver
}

fn with_snapshot<T>(
    folder: &Folder,
    work: impl FnOnce(&SnapshotRef, &dyn Engine) -> Result<T, KernelError>,
) -> Result<T> {
    // The store's connections live on the runtime that opened them, so it is never dropped.
    static EXECUTOR: OnceLock<Result<Arc<TokioMultiThreadExecutor>>> = OnceLock::new();
    let start = || TokioMultiThreadExecutor::new_owned_runtime(Some(1), None).map(Arc::new).map_err(Error::fatal);
    let executor = EXECUTOR.get_or_init(start).clone()?;
    let engine = DefaultEngineBuilder::new(folder.store()?.clone()).with_task_executor(executor);
    let engine = engine.with_buffer_size(FILES_AT_ONCE).build();
    let outcome = Snapshot::builder_for(ROOT).build(&engine).and_then(|snapshot| work(&snapshot, &engine));
    outcome.map_err(|error| classify(error, folder))
}

fn classify(error: KernelError, folder: &Folder) -> Error {
    let text = error.to_string().replace(ROOT, "");
    let message = format!("cannot read the Delta log of {folder}: {text}");
    match error {
        KernelError::Backtraced { source, .. } => classify(*source, folder),
        KernelError::ObjectStore(error) => folder.error(error),
        // Another writer's clean-up can delete a file between the listing and the read.
        KernelError::FileNotFound(_) | KernelError::IOError(_) | KernelError::Reqwest(_) => Error::outage(message),
        KernelError::Parquet(parquet::errors::ParquetError::External(_))
        | KernelError::Arrow(arrow::error::ArrowError::IoError(..) | arrow::error::ArrowError::ExternalError(_)) => {
            Error::outage(message)
        }
        _ => Error::fatal(message).remedy("restore the table's _delta_log, or write to another `path`"),
    }
}
