//! The local cluster: an active driver, a waiting one, and executors. Each node keeps its ports across restarts.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tranche_common::{Error, ErrorKind, Result};
use tranche_driver::{Health, Status};

use super::commits::{Commit, ProgressFile};
use super::process::ChildProcess;

pub(super) const JOB_FILE: &str = "job.toml";
const DRIVERS: usize = 2;
const POLL: Duration = Duration::from_millis(2);
/// A job that takes longer than this over any one step is stuck.
const STEP_TIMEOUT: Duration = Duration::from_secs(120);

/// What chaos reads of an executor's `/api/v1/status`. The executor's own type would make this crate wait for
/// the query engine to build.
#[derive(Deserialize)]
struct ExecutorStatus {
    open_lanes: u64,
}

pub(super) struct ChaosCluster {
    /// The drivers, then the executors. A node has no process from a kill until [`Self::restore`].
    nodes: Vec<Option<ChildProcess>>,
    progress: [Option<ProgressFile>; DRIVERS],
    /// Since the last call of [`Self::forget_commits`].
    pub commits: Vec<Commit>,
    driver_addresses: Vec<String>,
    http_addresses: Vec<String>,
    started: usize,
    /// Keeps this cluster and any other on the same host out of each other's way.
    token: String,
    variables: Vec<(&'static str, String)>,
    client: reqwest::Client,
    folder: PathBuf,
}

impl ChaosCluster {
    pub fn new(executors: usize, folder: &Path, mut variables: Vec<(&'static str, String)>) -> Result<Self> {
        let token = format!("{:032x}", rand::random::<u128>());
        variables.push(("TRANCHE_TOKEN", token.clone()));
        let mut http_addresses = free_addresses(2 * DRIVERS + executors)?;
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(2)).build();
        Ok(Self {
            nodes: (0..DRIVERS + executors).map(|_| None).collect(),
            progress: [None, None],
            commits: Vec::new(),
            driver_addresses: http_addresses.split_off(DRIVERS + executors),
            http_addresses,
            started: 0,
            token,
            variables,
            client: client.map_err(Error::bug)?,
            folder: folder.to_owned(),
        })
    }

    /// Starts the cluster. One driver creates the job before the other comes to wait for it.
    pub async fn start(&mut self) -> Result<()> {
        for node in self.executor_nodes().chain([0]) {
            self.start_node(node, &[])?;
        }
        self.wait_until("the first output", |cluster| {
            cluster.commits.iter().any(|commit| commit.record.output_rows > 0)
        })
        .await?;
        self.restore().await
    }

    /// Returns once the job has read this many records since [`Self::start`]. Each commit is a step.
    pub async fn wait_for_rows(&mut self, rows: u64) -> Result<()> {
        while self.commits.iter().map(|commit| commit.record.input_rows).sum::<u64>() < rows {
            let known = self.commits.len();
            self.wait_until("the backlog", |cluster| cluster.commits.len() > known).await?;
        }
        Ok(())
    }

    pub fn executor_nodes(&self) -> std::ops::Range<usize> {
        DRIVERS..self.nodes.len()
    }

    /// The node of the driver that committed under the highest epoch.
    pub fn active_driver(&self) -> usize {
        (0..DRIVERS).max_by_key(|&node| self.progress[node].as_ref().map(|file| file.epoch)).unwrap_or(0)
    }

    pub fn process(&self, node: usize) -> Option<&ChildProcess> {
        self.nodes[node].as_ref()
    }

    pub async fn kill(&mut self, node: usize) -> Result<()> {
        if let Some(mut process) = self.nodes[node].take() {
            process.kill().await;
        }
        if let Some(mut file) = self.progress.get_mut(node).and_then(Option::take) {
            file.read_into(&mut self.commits)?;
        }
        Ok(())
    }

    pub async fn kill_all(&mut self) {
        for mut process in self.nodes.iter_mut().filter_map(Option::take) {
            process.kill().await;
        }
    }

    pub fn start_node(&mut self, node: usize, flags: &[&str]) -> Result<()> {
        self.started += 1;
        let name = format!("{}-{}", if node < DRIVERS { "driver" } else { "executor" }, self.started);
        let (progress, drivers) = (format!("{name}.progress"), self.driver_addresses.join(","));
        let arguments = if node < DRIVERS {
            self.progress[node] = Some(ProgressFile::create(&self.folder.join(&progress))?);
            vec!["driver", JOB_FILE, "--listen", &self.driver_addresses[node], "--progress", &progress]
        } else {
            vec!["executor", "--driver", &drivers, "--id", &name, "--slots", "1"]
        };
        let arguments = [&arguments, flags].concat();
        let http = &self.http_addresses[node];
        self.nodes[node] = Some(ChildProcess::start(name.clone(), http, &arguments, &self.variables, &self.folder)?);
        Ok(())
    }

    /// Restarts the killed nodes, and returns once every executor works for one driver and the other driver waits.
    pub async fn restore(&mut self) -> Result<()> {
        let started = Instant::now();
        loop {
            for node in 0..self.nodes.len() {
                if self.nodes[node].is_none() {
                    self.start_node(node, &[])?;
                }
            }
            if self.is_healthy().await {
                return Ok(());
            }
            self.watch_for(10 * POLL).await?;
            check_timeout(started, "the cluster to be whole again")?;
        }
    }

    /// Whether the executor has a lane that it has not finished.
    pub async fn is_busy(&self, node: usize) -> bool {
        self.status::<ExecutorStatus>(node).await.is_some_and(|status| status.open_lanes > 0)
    }

    pub async fn wait_until(&mut self, what: &str, mut is_done: impl FnMut(&Self) -> bool) -> Result<()> {
        let started = Instant::now();
        loop {
            self.observe().await?;
            if is_done(self) {
                return Ok(());
            }
            check_timeout(started, what)?;
            tokio::time::sleep(POLL).await;
        }
    }

    /// Sleeps, and keeps up with the commits meanwhile.
    pub async fn watch_for(&mut self, span: Duration) -> Result<()> {
        let started = Instant::now();
        self.wait_until("time to pass", |_| started.elapsed() >= span).await
    }

    /// Keeps only the last commit that had output, from which the next gap is measured.
    pub fn forget_commits(&mut self) {
        let last = self.commits.iter().rposition(|commit| commit.record.output_rows > 0);
        self.commits.drain(..last.unwrap_or(0));
    }

    /// Replaces the drivers with one that reads all that is left, closes every window, and exits.
    pub async fn drain(&mut self) -> Result<()> {
        let active = self.active_driver();
        self.kill(1 - active).await?;
        self.kill(active).await?;
        self.start_node(active, &["--drain"])?;
        self.wait_until("the job to drain", |cluster| cluster.nodes[active].is_none()).await
    }

    /// Reads new commits, and clears the node of a driver that drained the job or was replaced.
    async fn observe(&mut self) -> Result<()> {
        for file in self.progress.iter_mut().flatten() {
            file.read_into(&mut self.commits)?;
        }
        for node in 0..self.nodes.len() {
            let Some(process) = &mut self.nodes[node] else { continue };
            let Some(status) = process.exit_status() else { continue };
            let is_replaced = status.code() == Some(ErrorKind::Replaced.exit_status().into());
            if node >= DRIVERS || !(status.success() || is_replaced) {
                return Err(process.unexpected_exit(status));
            }
            self.kill(node).await?;
        }
        Ok(())
    }

    async fn is_healthy(&self) -> bool {
        let active = self.active_driver();
        let Some(status) = self.status::<Status>(active).await else { return false };
        let has_joined =
            |process: &ChildProcess| status.executors.iter().any(|executor| executor.id.to_string() == process.name);
        self.executor_nodes().all(|node| self.process(node).is_some_and(has_joined))
            && self.status::<Status>(1 - active).await.is_some_and(|status| status.health == Health::Standby)
    }

    async fn status<T: DeserializeOwned>(&self, node: usize) -> Option<T> {
        let request = self.client.get(format!("http://{}/api/v1/status", self.process(node)?.http));
        request.bearer_auth(&self.token).send().await.ok()?.json().await.ok()
    }
}

fn check_timeout(started: Instant, what: &str) -> Result<()> {
    if started.elapsed() > STEP_TIMEOUT {
        return Err(Error::fatal(format!("waited {} s for {what}", STEP_TIMEOUT.as_secs())));
    }
    Ok(())
}

/// Below the ports that the kernel gives to outgoing connections, so that each stays free while its node is down.
fn free_addresses(count: usize) -> Result<Vec<String>> {
    let mut addresses = BTreeSet::new();
    for _ in 0..1000 {
        let address = format!("127.0.0.1:{}", rand::random_range(10_000..22_000));
        addresses.extend(TcpListener::bind(&address).is_ok().then_some(address));
        if addresses.len() == count {
            return Ok(addresses.into_iter().collect());
        }
    }
    Err(Error::fatal("cannot find free ports on 127.0.0.1").remedy("check that the loopback interface is up"))
}
