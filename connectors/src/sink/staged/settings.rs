//! The keys that every staged sink has.

use tranche_common::Result;
use tranche_common::job::{AnySettings, Exclusive, Field, Mode, Section, SinkScope};
use tranche_common::store::Location;

use super::format::FileFormat;

#[derive(Debug, PartialEq)]
pub(crate) struct StagedSettings {
    pub path: Location,
    pub partition_by: Vec<String>,
    pub format: FileFormat,
}

impl StagedSettings {
    /// `formats` are those that the key `format` may name. The first is the default.
    pub fn parse(section: &Section<'_>, scope: &SinkScope<'_>, formats: &[(&str, FileFormat)]) -> Result<Self> {
        if matches!(scope.mode, Mode::Update | Mode::Complete) {
            let remedy = "use mode \"append\", \"changelog\" or \"per-batch\", or a kafka or postgres sink";
            section.refuse(&["type"], "can only add rows, but this `mode` replaces them", remedy)?;
        }
        let columns = |columns: &Field<'_>| {
            if columns.list(Field::text)?.is_empty() { Ok(Vec::new()) } else { columns.set(Field::text) }
        };
        Ok(Self {
            path: section.require("path", "path = \"FOLDER\"")?.location()?,
            partition_by: section.optional("partition_by", columns)?.unwrap_or_default(),
            format: section.choice("format", formats)?,
        })
    }

    pub fn exclusive(&self) -> Exclusive {
        Exclusive { key: "path", place: AnySettings::new(self.path.clone()) }
    }
}
