//! A driver with its HTTP server and its progress bar.

use std::sync::Arc;

use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tranche_common::Result;
use tranche_common::job::JobSpec;
use tranche_driver::{Driver, DriverOptions};

use crate::flags::JobFlags;
use crate::http;
use crate::planner::RuntimePlanner;
use crate::process::network::{HttpPort, Network};
use crate::process::progress_bar;

/// A driver that is ready to start, its ports bound.
pub struct DriverLaunch {
    pub spec: JobSpec,
    pub flags: JobFlags,
    pub network: Network,
    pub listener: TcpListener,
    pub advertise: String,
    pub http: Option<HttpPort>,
    pub planner: RuntimePlanner,
}

impl DriverLaunch {
    /// `executors` are those of this process, whose metrics are served with the driver's.
    pub async fn run(
        self,
        min_executors: usize,
        executors: Vec<tranche_executor::Monitor>,
        shutdown: CancellationToken,
    ) -> Result<()> {
        let options = DriverOptions {
            spec: self.spec,
            listener: self.listener,
            advertise: self.advertise,
            security: self.network.security.clone(),
            min_executors,
            until: self.flags.until(),
            take_over: self.flags.take_over,
            new: self.flags.overrides.new,
            reset_state: self.flags.overrides.reset_state,
            keep_state: self.flags.overrides.keep_state,
            progress: self.flags.progress,
        };
        let driver = Driver::new(options, Arc::new(self.planner));
        let monitors = http::Monitors { driver: Some(driver.monitor()), executors };
        let _server = self.http.map(|listener| http::serve(listener, &self.network.security, monitors)).transpose()?;
        let _bar = progress_bar::follow(driver.monitor());
        driver.run(shutdown).await
    }
}
