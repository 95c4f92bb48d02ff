//! `tranche executor`.

use tranche_common::{ExecutorId, Result};
use tranche_executor::{Executor, ExecutorOptions};

use crate::flags::{CapacityFlags, SecurityFlags, peer_address};
use crate::http;
use crate::planner::RuntimePlanner;
use crate::process::network::{self, ANY_LOOPBACK_PORT, Network};
use crate::process::{memory, signals};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tranche executor --driver 127.0.0.1:7077
  TRANCHE_TOKEN=... tranche executor --driver host-a:7077,host-b:7077 --listen 0.0.0.0:7078 --memory 4GB")]
pub struct Args {
    /// Every driver that may be the active one. The executor keeps dialling until one answers
    #[arg(long, value_name = "ADDR[,ADDR]", required = true, value_delimiter = ',', value_parser = peer_address)]
    driver: Vec<String>,
    /// The executor's name in status and progress records [default: HOST-PID]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    id: Option<String>,
    /// The name or address that is matched with brokers' hosts [default: this host's name]
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// The name that is matched with brokers' racks
    #[arg(long, value_name = "NAME")]
    rack: Option<String>,
    #[command(flatten)]
    capacity: CapacityFlags,
    /// Where other executors send shuffled rows
    #[arg(long, value_name = "ADDR", default_value = ANY_LOOPBACK_PORT)]
    listen: String,
    /// The address that other executors dial [default: --listen, with this host's name for 0.0.0.0]
    #[arg(long, value_name = "ADDR")]
    advertise: Option<String>,
    /// Where to serve /metrics, /healthz and /readyz [default: nowhere]
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
    #[command(flatten)]
    security: SecurityFlags,
}

pub async fn execute(args: Args, planner: RuntimePlanner) -> Result<()> {
    let shutdown = signals::shutdown()?;
    let network = Network::new(&args.security)?;
    let listener = network.listen("--listen", &args.listen).await?;
    let slots = args.capacity.slots_each(1);
    let id = args.id.unwrap_or_else(|| format!("{}-{}", network::host_name(), std::process::id()));
    let executor = Executor::new(ExecutorOptions {
        drivers: args.driver,
        id: ExecutorId(id.into()),
        host: args.host.unwrap_or_else(network::host_name),
        rack: args.rack,
        slots,
        advertise: network::advertised(&listener, args.advertise.as_deref())?,
        listener,
        memory: memory::budget(args.capacity.memory, slots),
        state_dir: args.capacity.state_dir()?,
        security: network.security.clone(),
        extensions: planner.extensions,
    });
    let monitors = http::Monitors { driver: None, executors: vec![executor.monitor()] };
    let _server = match &args.http {
        Some(address) => Some(http::serve(network.listen_for_http(Some(address)).await?, &network.security, monitors)?),
        None => None,
    };
    executor.run(shutdown).await
}
