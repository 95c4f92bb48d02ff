//! Reads a job file with this crate's sinks and formats.

use tranche_common::Result;
use tranche_common::job::{
    self, Connectors, Encoding, EncodingScope, Job, JobSpec, KeyGroup, Section, SinkScope, SinkSettings,
};

use crate::decode::format;
use crate::sink;

/// Expands variables from this process's environment, and checks every key.
pub fn parse_job(spec: &JobSpec) -> Result<Job> {
    spec.parse(&BuiltIn)
}

/// Every key of a job file, by where it belongs.
pub fn job_keys() -> Vec<KeyGroup> {
    job::key_groups(&BuiltIn)
}

struct BuiltIn;

impl Connectors for BuiltIn {
    fn sink(&self, section: Section<'_>, scope: &SinkScope<'_>) -> Result<SinkSettings> {
        sink::parse(section, scope)
    }

    fn sink_keys(&self) -> Vec<KeyGroup> {
        sink::key_groups()
    }

    fn encoding(&self, section: &Section<'_>, scope: EncodingScope) -> Result<Encoding> {
        format::keys::parse(format::FORMATS, section, scope)
    }

    fn encoding_keys(&self) -> Vec<&'static str> {
        format::keys::all(format::FORMATS)
    }
}

#[cfg(test)]
pub(crate) mod tests;
