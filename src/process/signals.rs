//! SIGTERM and Ctrl-C.

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tranche_common::{Error, Result};

/// Cancelled by the first signal. A second Ctrl-C ends the process at once, which is as safe as any crash.
pub fn shutdown() -> Result<CancellationToken> {
    let listen = |kind| signal(kind).map_err(|error| Error::fatal(format!("cannot listen for signals: {error}")));
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let token = CancellationToken::new();
    let trigger = token.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => tracing::info!("stopping after the current batch"),
            _ = interrupt.recv() => tracing::info!("stopping after the current batch; Ctrl-C again stops at once"),
        }
        trigger.cancel();
        interrupt.recv().await;
        std::process::exit(1);
    });
    Ok(token)
}
