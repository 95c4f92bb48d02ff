//! How a test cluster is set up.

use std::collections::BTreeMap;

/// Settings of a broker or of a client, by Kafka's or librdkafka's names.
pub type Properties = BTreeMap<String, String>;

pub fn properties(pairs: &[(&str, &str)]) -> Properties {
    pairs.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect()
}

#[derive(Clone, Debug)]
pub struct KafkaOptions {
    /// One broker listens on each. They are numbered from 1, and broker N is in rack `rN`.
    pub hosts: Vec<String>,
    /// Adds a listener for each [`crate::Access`].
    pub is_secured: bool,
    /// Overrides, for every node.
    pub settings: Properties,
}

impl Default for KafkaOptions {
    fn default() -> Self {
        Self { hosts: vec!["127.0.0.1".into()], is_secured: false, settings: Properties::new() }
    }
}
