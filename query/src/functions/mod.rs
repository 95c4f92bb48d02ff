//! The functions that Tranche adds to DataFusion's, or replaces.

pub(crate) mod clock;
mod json;
mod split;

use datafusion::logical_expr::ScalarUDF;

pub(crate) fn built_in() -> impl Iterator<Item = ScalarUDF> {
    clock::functions().chain(json::functions()).chain([split::string_to_array()])
}
