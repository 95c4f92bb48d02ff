//! Where a broker listens.

use std::fmt;
use std::sync::Arc;

use tranche_common::{Error, Result};

use crate::Broker;

const DEFAULT_PORT: u16 = 9092;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub host: Arc<str>,
    pub port: u16,
    /// The broker that advertises this address. A bootstrap address has none.
    pub broker: Option<i32>,
}

impl Address {
    /// Reads `bootstrap.servers`: `[PROTOCOL://]HOST[:PORT]`, between commas or spaces.
    pub fn parse_list(list: &str) -> Result<Vec<Self>> {
        let refuse = |why: String| {
            Error::bad_job(why).remedy("in [kafka], write \"bootstrap.servers\" = \"host-a:9092,host-b:9092\"")
        };
        let entries = list.split([',', ' ', '\n', '\t']).filter(|entry| !entry.is_empty());
        // An entry is not quoted, as it may be a URL with a password that was pasted here by mistake.
        let parse = |(index, entry)| {
            Self::parse(entry)
                .ok_or_else(|| refuse(format!("entry {} of bootstrap.servers is not HOST:PORT", index + 1)))
        };
        let addresses: Vec<_> = entries.enumerate().map(parse).collect::<Result<_>>()?;
        if addresses.is_empty() {
            return Err(refuse("bootstrap.servers names no broker".into()));
        }
        Ok(addresses)
    }

    pub fn show_list(addresses: &[Self]) -> String {
        addresses.iter().map(Self::to_string).collect::<Vec<_>>().join(",")
    }

    fn parse(entry: &str) -> Option<Self> {
        let entry = entry.split_once("://").map_or(entry, |(_, rest)| rest).trim_end_matches('/');
        let (host, port) = match entry.strip_prefix('[') {
            Some(bracketed) => match bracketed.split_once(']')? {
                (host, "") => (host, None),
                (host, rest) => (host, Some(rest.strip_prefix(':')?)),
            },
            None => entry.split_once(':').map_or((entry, None), |(host, port)| (host, Some(port))),
        };
        let port = port.map_or(Some(DEFAULT_PORT), |port| port.parse().ok())?;
        let is_host = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:%".contains(c));
        (is_host && port != 0).then(|| Self { host: host.into(), port, broker: None })
    }
}

impl From<&Broker> for Address {
    fn from(broker: &Broker) -> Self {
        Self { host: broker.host.as_str().into(), port: broker.port, broker: Some(broker.id) }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        if host.contains(':') { write!(out, "[{host}]:{port}") } else { write!(out, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests;
