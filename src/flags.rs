//! Flags that several commands share.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytesize::ByteSize;
use clap::Args;
use tranche_common::Error;
use tranche_driver::RunUntil;

#[derive(Args, Clone, Debug, Default)]
pub struct JobFlags {
    /// Commit all that exists at the start, emit the windows that this closes, then exit
    #[arg(long)]
    pub until_caught_up: bool,
    /// Catch up, then close every open window and finish the job for good
    #[arg(long)]
    pub drain: bool,
    /// Replace a live driver of this job, instead of waiting until it is gone
    #[arg(long)]
    pub take_over: bool,
    #[command(flatten)]
    pub overrides: OverrideFlags,
    /// Where to serve the page, /metrics, /healthz, /readyz and /api/v1 [default: 127.0.0.1:4040, or the next free port]
    #[arg(long, value_name = "ADDR")]
    pub http: Option<String>,
    /// Append a line of JSON to this file for each batch
    #[arg(long, value_name = "FILE")]
    pub progress: Option<PathBuf>,
}

impl JobFlags {
    pub fn until(&self) -> RunUntil {
        match (self.drain, self.until_caught_up) {
            (true, _) => RunUntil::Drained,
            (false, true) => RunUntil::CaughtUp,
            (false, false) => RunUntil::Stopped,
        }
    }
}

/// Permission to start a job that does not fit its checkpoint, consumer group or sink.
#[derive(Args, Clone, Copy, Debug, Default)]
pub struct OverrideFlags {
    /// Allow a first start although the consumer group or the sink carries another job's progress
    #[arg(long)]
    pub new: bool,
    /// Accept a query whose state does not fit the checkpoint, and start with none
    #[arg(long)]
    pub reset_state: bool,
    /// Accept such a query, keep all state that still fits, and start the rest empty
    #[arg(long, conflicts_with = "reset_state")]
    pub keep_state: bool,
}

#[derive(Args, Clone, Debug, Default)]
pub struct CapacityFlags {
    /// How many lanes an executor computes at once [default: one a core, as far as --memory allows]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1024))]
    pub slots: Option<u32>,
    /// The most memory that this process may use, like 512MB or 4GiB [default: its container's limit, or the machine's]
    #[arg(long, value_name = "SIZE", value_parser = memory_size)]
    pub memory: Option<ByteSize>,
    /// A folder on a local disk for what does not fit in memory. It is only a cache [default: the temporary folder]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
}

impl CapacityFlags {
    /// The slots of each of `executors` that share this process's cores.
    pub fn slots_each(&self, executors: u32) -> u32 {
        let cores = || std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        self.slots.unwrap_or_else(|| (cores().min(crate::process::memory::most_slots(self.memory)) / executors).max(1))
    }

    /// Creates the folder if it was named.
    pub fn state_dir(&self) -> tranche_common::Result<Arc<Path>> {
        let Some(folder) = &self.state_dir else { return Ok(std::env::temp_dir().into()) };
        std::fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder)).map_err(|error| {
            Error::bad_job(format!("cannot write in --state-dir {}: {error}", folder.display()))
                .remedy("give a folder that this process may write in, or leave the flag out")
        })?;
        Ok(folder.as_path().into())
    }
}

/// The token comes only from `TRANCHE_TOKEN`, because other users can see a process's flags.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Security (the token is read from TRANCHE_TOKEN)")]
pub struct SecurityFlags {
    /// Listen beyond loopback with no token
    #[arg(long)]
    pub insecure: bool,
    /// This process's certificate (PEM), for mutual TLS
    #[arg(long, value_name = "FILE", requires_all = ["tls_key", "tls_ca"])]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's private key (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// The authority that signs every peer's certificate (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_ca: Option<PathBuf>,
}

impl SecurityFlags {
    /// As another process would be given them.
    pub fn words(&self) -> Vec<String> {
        let files = [("cert", &self.tls_cert), ("key", &self.tls_key), ("ca", &self.tls_ca)];
        files
            .into_iter()
            .filter_map(|(flag, file)| Some(format!("--tls-{flag}={}", file.as_ref()?.display())))
            .collect()
    }
}

fn memory_size(text: &str) -> Result<ByteSize, String> {
    const LEAST: ByteSize = ByteSize::mb(16);
    match text.parse::<ByteSize>() {
        Ok(size) if size >= LEAST => Ok(size),
        Ok(_) => Err("the least is 16MB; give a unit, like 512MB".to_owned()),
        Err(_) => Err("write a size like 512MB or 4GiB".to_owned()),
    }
}

/// An address to dial.
pub fn peer_address(text: &str) -> Result<String, String> {
    let address = text.trim();
    tranche_proto::transport::check_address(address).map(|()| address.to_owned()).map_err(|error| error.to_string())
}
