//! Host names and their addresses, so that an executor and a broker on one host are matched however each names it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::core::Site;

const RESOLVE_TIMEOUT: Duration = Duration::from_secs(1);
const LIFETIME: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub(crate) struct HostResolver {
    resolved: Arc<Mutex<HashMap<String, Resolved>>>,
}

struct Resolved {
    names: Vec<String>,
    at: Instant,
}

impl HostResolver {
    /// A host that does not resolve is known by its name alone.
    pub async fn locate(&self, host: &str, rack: Option<String>) -> Site {
        let cached =
            self.resolved.lock().get(host).filter(|old| old.at.elapsed() < LIFETIME).map(|old| old.names.clone());
        if let Some(host_names) = cached {
            return Site { host_names, rack };
        }
        let names = names_of(host).await;
        let mut resolved = self.resolved.lock();
        resolved.retain(|_, old| old.at.elapsed() < LIFETIME);
        resolved.insert(host.to_owned(), Resolved { names: names.clone(), at: Instant::now() });
        Site { host_names: names, rack }
    }
}

async fn names_of(host: &str) -> Vec<String> {
    let bare = host.trim_matches(['[', ']']);
    let addresses = tokio::time::timeout(RESOLVE_TIMEOUT, tokio::net::lookup_host((bare, 0))).await;
    let addresses = addresses.into_iter().flatten().flatten().map(|address| address.ip().to_canonical().to_string());
    let mut others: Vec<_> = addresses.chain([bare.trim_end_matches('.').to_ascii_lowercase()]).collect();
    // A resolver may rotate its answers, which must not look like a change.
    others.sort_unstable();
    others.dedup();
    others.retain(|name| name != host);
    std::iter::once(host.to_owned()).chain(others).collect()
}

#[cfg(test)]
mod tests;
