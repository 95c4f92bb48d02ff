//! Formats and joined tables, through the crate's public API.
//!
//! The binary records in `fixtures/` come from other people's serializers: see `fixtures/generate.py`.

mod avro;
mod avro_resolution;
mod columns;
mod csv;
mod debezium;
mod encode;
mod field_cases;
mod infer;
mod json;
mod json_against_serde;
mod json_as_it_comes;
mod json_in_runs;
mod json_schema;
mod kept_columns;
mod protobuf;
mod protobuf_known;
mod registry;
mod registry_stub;
mod source;
mod support;
mod table_values;
mod tables;
mod warnings;
