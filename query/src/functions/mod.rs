//! The functions that Tranche adds to DataFusion's, or replaces.

pub(crate) mod checked;
pub(crate) mod clock;
pub(crate) mod exact;
pub(crate) mod fraction;
pub(crate) mod growing;
mod header;
mod json;
pub(crate) mod map;
pub(crate) mod parsing;
mod split;
pub(crate) mod to_char;

use datafusion::logical_expr::ScalarUDF;

pub(crate) fn built_in() -> impl Iterator<Item = ScalarUDF> {
    clock::functions().chain(json::functions()).chain(header::functions()).chain([split::string_to_array()])
}
