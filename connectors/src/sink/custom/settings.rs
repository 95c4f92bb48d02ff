//! The keys of a custom sink.

use std::collections::BTreeMap;

use tranche_common::Result;
use tranche_common::job::{Secret, Section};

pub(super) const KEYS: &[&str] = &["type", "name", "options"];
pub(super) const PYTHON_KEYS: &[&str] = &["type", "function", "options"];

#[derive(Debug, PartialEq, Eq)]
pub(super) struct CustomSettings {
    /// The name under which the program registered the sink.
    pub name: String,
    pub options: BTreeMap<String, Secret>,
}

impl CustomSettings {
    pub fn parse(section: &Section<'_>, name: String) -> Result<Self> {
        let options = section.optional("options", |options| {
            options
                .section()?
                .fields()
                .map(|option| Ok((option.key.to_owned(), Secret::new(option.scalar()?))))
                .collect()
        })?;

        Ok(Self { name, options: options.unwrap_or_default() })
    }
}
