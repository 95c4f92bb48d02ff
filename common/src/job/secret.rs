//! Settings that may hold secrets, and so cannot be printed.

use std::collections::BTreeMap;
use std::fmt;

/// librdkafka's properties, with a source's or sink's overrides applied.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct KafkaSettings(pub BTreeMap<String, String>);

impl KafkaSettings {
    pub fn for_bootstrap(servers: &str) -> Self {
        Self(BTreeMap::from([("bootstrap.servers".to_owned(), servers.to_owned())]))
    }

    pub fn get(&self, property: &str) -> Option<&str> {
        self.0.get(property).map(String::as_str)
    }

    pub fn bootstrap(&self) -> &str {
        self.get("bootstrap.servers").or(self.get("metadata.broker.list")).unwrap_or_default()
    }
}

impl fmt::Debug for KafkaSettings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_set().entries(self.0.keys()).finish()
    }
}

/// A password, or a URL that may hold one.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("<secret>")
    }
}
