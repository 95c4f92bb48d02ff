//! The keys that every staged sink has.

use bytesize::ByteSize;
use tranche_common::Result;
use tranche_common::job::{AnySettings, Exclusive, Field, Mode, Publishing, Section, SinkScope, SinkSettings};
use tranche_common::store::Location;

use super::format::FileFormat;

const DEFAULT_FILE_SIZE: ByteSize = ByteSize::mb(128);
/// A store must copy a file within one request's time-out.
const MAX_FILE_SIZE: ByteSize = ByteSize::gib(1);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FileSettings {
    pub format: FileFormat,
    pub partition_by: Vec<String>,
    pub file_bytes: u64,
    /// Present if files wait over several batches, and are merged.
    pub publishing: Option<Publishing>,
    pub add_columns: bool,
}

/// Of a sink that has a `path`.
#[derive(Debug, PartialEq)]
pub(crate) struct StagedSettings {
    pub path: Location,
    pub files: FileSettings,
}

impl FileSettings {
    pub fn parse(section: &Section<'_>, scope: &SinkScope<'_>, format: FileFormat) -> Result<Self> {
        if matches!(scope.mode, Mode::Update | Mode::Complete) {
            let remedy = "use mode \"append\", \"changelog\" or \"per-batch\", or a kafka or postgres sink";
            section.refuse(&["type"], "can only add rows, but this `mode` replaces them", remedy)?;
        }
        let columns = |columns: &Field<'_>| {
            if columns.list(Field::text)?.is_empty() { Ok(Vec::new()) } else { columns.set(Field::text) }
        };
        let file_bytes = section.optional("file_size", |size| size.size(ByteSize::kb(1)..=MAX_FILE_SIZE))?;
        let file_bytes = file_bytes.unwrap_or(DEFAULT_FILE_SIZE.0);
        let every = section.optional("publish_every", Field::duration)?.filter(|every| !every.is_zero());
        Ok(Self {
            format,
            partition_by: section.optional("partition_by", columns)?.unwrap_or_default(),
            file_bytes,
            publishing: every.map(|every| Publishing { every, file_bytes }),
            add_columns: section.optional("add_columns", Field::boolean)?.unwrap_or(false),
        })
    }
}

impl StagedSettings {
    /// `formats` are those that the key `format` may name. The first is the default.
    pub fn parse(section: &Section<'_>, scope: &SinkScope<'_>, formats: &[(&str, FileFormat)]) -> Result<Self> {
        let files = FileSettings::parse(section, scope, section.choice("format", formats)?)?;
        Ok(Self { path: section.require("path", "path = \"FOLDER\"")?.location()?, files })
    }

    /// `of_type` wraps these as the settings of their type of sink.
    pub fn into_sink(self, of_type: impl FnOnce(Self) -> SinkSettings) -> SinkSettings {
        let exclusive = Some(Exclusive { key: "path", place: AnySettings::new(self.path.clone()) });
        SinkSettings { exclusive, publishing: self.files.publishing, ..of_type(self) }
    }
}
