//! What a job file and the decoder need to know of a format, short of reading a record.

use tranche_common::Result;
use tranche_common::job::{EncodingScope, Field, Section};

pub(crate) struct FormatSpec {
    /// The value of `format` in a job file.
    pub name: &'static str,
    pub is_only_for_keys: bool,
    /// Every other format refuses these.
    pub own_keys: &'static [OwnKey],
    /// Refuses a `schema` or `schema_file` that the format has no use for, and requires one that it needs.
    pub check_schema_keys: CheckSchemaKeys,
    /// What a registry calls the format's schemas, if records can name one by id.
    pub schema_type: Option<&'static str>,
    /// The column `value` of a payload that is one bare value is NOT NULL.
    pub is_never_null: bool,
    /// `base64_scale` may name the format's numeric columns.
    pub has_base64_decimals: bool,
    /// A schema id in a record's headers matters even with no registry.
    pub always_reads_id_headers: bool,
}

type CheckSchemaKeys = fn(&Section<'_>, EncodingScope) -> Result<()>;

pub(crate) struct OwnKey {
    pub name: &'static str,
    /// Completes "is only for".
    pub only_for: &'static str,
    /// Gives the text that `Encoding::options` then holds.
    pub read: fn(&Field<'_>) -> Result<String>,
}

impl FormatSpec {
    /// A format with no keys of its own and no registry.
    pub const fn new(name: &'static str, check_schema_keys: CheckSchemaKeys) -> Self {
        Self {
            name,
            is_only_for_keys: false,
            own_keys: &[],
            check_schema_keys,
            schema_type: None,
            is_never_null: false,
            has_base64_decimals: false,
            always_reads_id_headers: false,
        }
    }
}
