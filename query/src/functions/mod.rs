//! The functions that Tranche adds to DataFusion's, or replaces.

pub(crate) mod checked;
pub(crate) mod clock;
pub(crate) mod exact;
pub(crate) mod fraction;
pub(crate) mod growing;
mod header;
mod json;
pub(crate) mod listing;
pub(crate) mod map;
pub(crate) mod parsing;
mod split;
pub(crate) mod to_char;

use datafusion::logical_expr::ScalarUDF;

pub(crate) fn built_in() -> impl Iterator<Item = ScalarUDF> {
    clock::functions().chain(added()).chain([split::string_to_array()])
}

/// Those that neither DataFusion nor Spark has.
pub(crate) fn added() -> impl Iterator<Item = ScalarUDF> {
    json::functions().chain(header::functions())
}
