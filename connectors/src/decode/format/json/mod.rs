//! JSON. `records` reads it from Kafka, with the `reader` that joined tables use too.

pub(crate) mod connect;
mod layout;
mod reader;
mod records;
pub(crate) mod scan;
mod schema;
mod shape;

pub(crate) use reader::JsonReader;
pub(super) use reader::push_value;
pub(in crate::decode) use records::JsonRecords;
pub(crate) use records::NAME;
