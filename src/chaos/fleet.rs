//! The local cluster: an active driver, a waiting one, and executors. Each has a seat, which keeps its ports.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use tranche_common::{Error, ErrorKind, Result};
use tranche_driver::core::{Health, Status};
use tranche_executor::ExecutorStatus;

use super::commits::{Commit, ProgressFile};
use super::member::Member;

pub(super) const JOB_FILE: &str = "job.toml";
const DRIVERS: usize = 2;
const POLL: Duration = Duration::from_millis(2);
/// A job that takes longer than this over any one step is stuck.
const PATIENCE: Duration = Duration::from_secs(120);

pub(super) struct Fleet {
    /// The drivers' seats, then the executors'. A seat is empty from a kill until [`Self::mend`].
    seats: Vec<Option<Member>>,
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

impl Fleet {
    pub fn new(executors: usize, folder: &Path, mut variables: Vec<(&'static str, String)>) -> Result<Self> {
        let token = format!("{:032x}", rand::random::<u128>());
        variables.push(("TRANCHE_TOKEN", token.clone()));
        let mut http_addresses = free_addresses(2 * DRIVERS + executors)?;
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(2)).build();
        Ok(Self {
            seats: (0..DRIVERS + executors).map(|_| None).collect(),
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
        for seat in self.executor_seats().chain([0]) {
            self.fill(seat, &[])?;
        }
        self.wait_until("the first output", |fleet| fleet.commits.iter().any(|commit| commit.record.output_rows > 0))
            .await?;
        self.mend().await
    }

    pub fn executor_seats(&self) -> std::ops::Range<usize> {
        DRIVERS..self.seats.len()
    }

    /// The seat of the driver that committed under the highest epoch.
    pub fn active_driver(&self) -> usize {
        (0..DRIVERS).max_by_key(|&seat| self.progress[seat].as_ref().map(|file| file.epoch)).unwrap_or(0)
    }

    pub fn member(&self, seat: usize) -> Option<&Member> {
        self.seats[seat].as_ref()
    }

    pub async fn kill(&mut self, seat: usize) -> Result<()> {
        if let Some(mut member) = self.seats[seat].take() {
            member.kill().await;
        }
        if let Some(mut file) = self.progress.get_mut(seat).and_then(Option::take) {
            file.read_into(&mut self.commits)?;
        }
        Ok(())
    }

    pub async fn kill_all(&mut self) {
        for mut member in self.seats.iter_mut().filter_map(Option::take) {
            member.kill().await;
        }
    }

    pub fn fill(&mut self, seat: usize, flags: &[&str]) -> Result<()> {
        self.started += 1;
        let name = format!("{}-{}", if seat < DRIVERS { "driver" } else { "executor" }, self.started);
        let (progress, drivers) = (format!("{name}.progress"), self.driver_addresses.join(","));
        let arguments = if seat < DRIVERS {
            self.progress[seat] = Some(ProgressFile::create(&self.folder.join(&progress))?);
            vec!["driver", JOB_FILE, "--listen", &self.driver_addresses[seat], "--progress", &progress]
        } else {
            vec!["executor", "--driver", &drivers, "--id", &name, "--slots", "1"]
        };
        let arguments = [&arguments, flags].concat();
        let http = &self.http_addresses[seat];
        self.seats[seat] = Some(Member::start(name.clone(), http, &arguments, &self.variables, &self.folder)?);
        Ok(())
    }

    /// Fills the empty seats, and returns once every executor works for one driver and the other driver waits.
    pub async fn mend(&mut self) -> Result<()> {
        let started = Instant::now();
        loop {
            for seat in 0..self.seats.len() {
                if self.seats[seat].is_none() {
                    self.fill(seat, &[])?;
                }
            }
            if self.is_whole().await {
                return Ok(());
            }
            self.watch_for(10 * POLL).await?;
            check_patience(started, "the cluster to be whole again")?;
        }
    }

    /// Whether the executor has a lane that it has not finished.
    pub async fn is_busy(&self, seat: usize) -> bool {
        self.status::<ExecutorStatus>(seat).await.is_some_and(|status| status.open_lanes > 0)
    }

    pub async fn wait_until(&mut self, what: &str, mut is_done: impl FnMut(&Self) -> bool) -> Result<()> {
        let started = Instant::now();
        loop {
            self.observe().await?;
            if is_done(self) {
                return Ok(());
            }
            check_patience(started, what)?;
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
        self.fill(active, &["--drain"])?;
        self.wait_until("the job to drain", |fleet| fleet.seats[active].is_none()).await
    }

    /// Reads new commits, and empties the seat of a driver that drained the job or was replaced.
    async fn observe(&mut self) -> Result<()> {
        for file in self.progress.iter_mut().flatten() {
            file.read_into(&mut self.commits)?;
        }
        for seat in 0..self.seats.len() {
            let Some(member) = &mut self.seats[seat] else { continue };
            let Some(status) = member.exit_status() else { continue };
            let is_replaced = status.code() == Some(ErrorKind::Replaced.exit_status().into());
            if seat >= DRIVERS || !(status.success() || is_replaced) {
                return Err(member.obituary(status));
            }
            self.kill(seat).await?;
        }
        Ok(())
    }

    async fn is_whole(&self) -> bool {
        let active = self.active_driver();
        let Some(status) = self.status::<Status>(active).await else { return false };
        let has_joined =
            |member: &Member| status.executors.iter().any(|executor| executor.id.to_string() == member.name);
        self.executor_seats().all(|seat| self.member(seat).is_some_and(has_joined))
            && self.status::<Status>(1 - active).await.is_some_and(|status| status.health == Health::Standby)
    }

    async fn status<T: DeserializeOwned>(&self, seat: usize) -> Option<T> {
        let request = self.client.get(format!("http://{}/api/v1/status", self.member(seat)?.http));
        request.bearer_auth(&self.token).send().await.ok()?.json().await.ok()
    }
}

fn check_patience(started: Instant, what: &str) -> Result<()> {
    if started.elapsed() > PATIENCE {
        return Err(Error::fatal(format!("waited {} s for {what}", PATIENCE.as_secs())));
    }
    Ok(())
}

/// Below the ports that the kernel gives to outgoing connections, so that each stays free while its seat is empty.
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
