//! The parts of a job file that belong to a sink or a format, and so are read by the crate that has those.

use super::reader::{Field, KeyGroup, Section};
use super::secret::KafkaSettings;
use super::settings::{Mode, Order};
use super::sink::{AnySettings, SinkSettings};
use super::source::Encoding;
use crate::{OutputId, Result};

/// No method does I/O, and each refuses a mistake at its line.
pub trait Connectors {
    /// Reads a `[sink]`, a `[dead_letter]` or an `[output.NAME]`.
    fn sink(&self, section: Section<'_>, scope: &SinkScope<'_>) -> Result<SinkSettings>;

    fn sink_keys(&self) -> Vec<KeyGroup>;

    /// Reads the [`Self::encoding_keys`] of a `[source.NAME]`, or of its `key`.
    fn encoding(&self, section: &Section<'_>, scope: EncodingScope) -> Result<Encoding>;

    /// `format`, and the keys that any format takes.
    fn encoding_keys(&self) -> Vec<&'static str>;
}

/// What a sink's section must agree with in the rest of the file.
#[derive(Clone, Copy)]
pub struct SinkScope<'a> {
    pub job_name: &'a str,
    pub output: OutputId,
    /// The section's keys that are not the sink's.
    pub other_keys: &'static [&'static str],
    pub kafka: &'a KafkaSettings,
    /// The mode of this output's rows. Dead letters are appended, whatever the job's mode.
    pub mode: Mode,
    pub order: Order,
    pub has_registry: bool,
}

#[derive(Clone, Copy)]
pub struct EncodingScope {
    /// The encoding is of the records' keys, and not of their values.
    pub is_key: bool,
    pub has_registry: bool,
}

/// Takes any sink and any format on trust. It is for tests of code that links no connector: none can run such a job.
pub struct UncheckedConnectors;

impl Connectors for UncheckedConnectors {
    fn sink(&self, _section: Section<'_>, _scope: &SinkScope<'_>) -> Result<SinkSettings> {
        Ok(SinkSettings {
            type_name: "unchecked",
            own: AnySettings::new(()),
            exclusive: None,
            key: Vec::new(),
            publishing: None,
            takes_any_repeat: false,
        })
    }

    fn sink_keys(&self) -> Vec<KeyGroup> {
        Vec::new()
    }

    fn encoding(&self, section: &Section<'_>, _scope: EncodingScope) -> Result<Encoding> {
        Ok(Encoding { format: "unchecked", schema: section.optional("schema", Field::text)?, ..Encoding::default() })
    }

    fn encoding_keys(&self) -> Vec<&'static str> {
        vec!["format", "schema"]
    }
}
