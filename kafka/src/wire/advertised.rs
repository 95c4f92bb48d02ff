//! Telling brokers that advertise the wrong addresses from brokers that are down.

use std::time::Duration;

use futures::FutureExt;
use futures::future::select_ok;
use tokio::time::{Instant, sleep, timeout};
use tranche_common::{Backoff, Error, Result};

use super::address::Address;
use super::socket::{MISADVERTISED, dial};

const TIMEOUT: Duration = Duration::from_secs(4);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_millis(200));
const MAX_NAMED: usize = 5;

/// Fails if `bootstrap` takes connections and none of `brokers` does. A kernel takes connections however busy its
/// broker is, and a broker that has just died leaves others that are up, so neither is mistaken for a wrong address.
pub(crate) async fn check_advertised(bootstrap: &[Address], brokers: &[Address]) -> Result<()> {
    let give_up = Instant::now() + TIMEOUT;
    let mut failures = 0;
    let cause = loop {
        match reach_any(brokers).await {
            Ok(()) => return Ok(()),
            Err(cause) if Instant::now() >= give_up => break cause,
            Err(_) => failures += 1,
        }
        sleep(BACKOFF.wait(failures)).await;
    };
    if reach_any(bootstrap).await.is_err() {
        return Ok(());
    }
    let name = |address: &Address| format!("broker {} at {address}", address.broker.unwrap_or_default());
    let named: Vec<_> = brokers.iter().take(MAX_NAMED).map(name).collect();
    let message = format!(
        "Kafka at {} answers, but no address that it advertises does ({}): {cause}",
        Address::show_list(bootstrap),
        named.join(", ")
    );
    Err(Error::outage(message).remedy(MISADVERTISED))
}

async fn reach_any(addresses: &[Address]) -> Result<(), String> {
    if addresses.is_empty() {
        return Ok(());
    }
    match timeout(
        CONNECT_TIMEOUT,
        select_ok(addresses.iter().map(|address| dial(address, CONNECT_TIMEOUT / 2).boxed())),
    )
    .await
    {
        Ok(outcome) => outcome.map(drop).map_err(|error| error.message),
        Err(_) => Err(format!("no answer in {CONNECT_TIMEOUT:?}")),
    }
}
