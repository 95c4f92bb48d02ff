//! The properties that the direct client heeds, under librdkafka's names.

use std::time::Duration;

use kafka_protocol::protocol::StrBytes;
use tranche_common::Result;
use tranche_common::job::KafkaSettings;

use super::address::Address;
use super::sasl::SignIn;
use super::text::text;
use super::tls::{self, Tls};
use crate::properties::{is, number};

const TIMEOUT: Duration = Duration::from_secs(10);
/// TCP sends a lost first packet again after a second.
const REACH_TIMEOUT: Duration = Duration::from_millis(1500);
const FETCH_WAIT: Duration = Duration::from_millis(500);

pub(crate) struct WireConfig {
    pub bootstrap: Vec<Address>,
    pub client_id: StrBytes,
    pub(super) tls: Option<Tls>,
    pub(super) sasl: Option<SignIn>,
    /// `socket.connection.setup.timeout.ms`: for connecting, with TLS and SASL.
    pub setup_timeout: Duration,
    /// How long a host that can be reached may take to accept a connection.
    pub reach_timeout: Duration,
    /// `socket.timeout.ms`: how long a broker may be silent while an answer is due.
    pub timeout: Duration,
    /// `receive.message.max.bytes`: the limit on a response, and on a record batch once it is decompressed.
    pub max_response_bytes: usize,
    /// `fetch.max.bytes`.
    pub fetch_bytes: usize,
    /// `max.partition.fetch.bytes`.
    pub partition_fetch_bytes: usize,
    /// `fetch.wait.max.ms`.
    pub fetch_wait: Duration,
    pub read_committed: bool,
}

impl WireConfig {
    /// Names a setting that only librdkafka can honour, if there is one.
    pub fn lacks(settings: &KafkaSettings) -> Option<String> {
        let (uses_tls, uses_sasl) = protocol(settings);
        if let Some(lacking) = SignIn::lacks(settings).filter(|_| uses_sasl) {
            return Some(lacking);
        }
        let is_lacking = |name: &&String| match name.as_str() {
            "plugin.library.paths" => true,
            "broker.address.family" => !is(settings, name, "any"),
            name => uses_tls && name.starts_with("ssl.") && !tls::PROPERTIES.contains(&name),
        };
        settings.0.keys().find(is_lacking).cloned()
    }

    pub fn new(settings: &KafkaSettings) -> Result<Self> {
        let (uses_tls, uses_sasl) = protocol(settings);
        let millis = |name| number(settings, &[name]).map(|millis| Duration::from_millis(millis as u64));
        let setup_timeout = millis("socket.connection.setup.timeout.ms");
        let max_response_bytes = number(settings, &["receive.message.max.bytes"]).unwrap_or(100_000_000);
        let fetch_bytes = number(settings, &["fetch.max.bytes"]).unwrap_or(4 << 20).min(max_response_bytes / 2).max(1);
        let partition_fetch_bytes = number(settings, &["max.partition.fetch.bytes", "fetch.message.max.bytes"]);
        Ok(Self {
            bootstrap: Address::parse_list(settings.bootstrap())?,
            client_id: text(settings.get("client.id").unwrap_or("tranche")),
            tls: uses_tls.then(|| Tls::new(settings)).transpose()?,
            sasl: uses_sasl.then(|| SignIn::new(settings)).transpose()?,
            setup_timeout: setup_timeout.unwrap_or(TIMEOUT),
            reach_timeout: setup_timeout.map_or(REACH_TIMEOUT, |timeout| timeout / 2),
            timeout: millis("socket.timeout.ms")
                .unwrap_or(TIMEOUT.max(millis("request.timeout.ms").unwrap_or_default())),
            fetch_wait: millis("fetch.wait.max.ms").unwrap_or(FETCH_WAIT),
            max_response_bytes,
            fetch_bytes,
            partition_fetch_bytes: partition_fetch_bytes.map_or(fetch_bytes, |bytes| bytes.min(fetch_bytes)),
            read_committed: !is(settings, "isolation.level", "read_uncommitted"),
        })
    }

    /// Names a broker in an error, with all that is needed to see that it advertises the wrong address.
    pub fn describe(&self, address: &Address) -> String {
        match address.broker {
            Some(id) => format!("Kafka broker {id}, advertised as {address} (bootstrap {})", self.bootstrap_list()),
            None => format!("Kafka at {address}"),
        }
    }

    pub fn bootstrap_list(&self) -> String {
        Address::show_list(&self.bootstrap)
    }
}

/// Whether TLS and SASL are in use.
fn protocol(settings: &KafkaSettings) -> (bool, bool) {
    let is = |word| is(settings, "security.protocol", word);
    (is("ssl") || is("sasl_ssl"), is("sasl_plaintext") || is("sasl_ssl"))
}
