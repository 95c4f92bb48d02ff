//! `[sink]` and `[dead_letter]`.

use std::collections::BTreeMap;

use super::{KafkaSettings, Secret};
use crate::store::Location;

#[derive(Clone, Debug, PartialEq)]
pub enum Sink {
    Console {
        format: ConsoleFormat,
    },
    Discard,
    Kafka(KafkaSink),
    Postgres {
        url: Secret,
        table: String,
        key: Vec<String>,
    },
    Files {
        path: Location,
        format: FileFormat,
        partition_by: Vec<String>,
    },
    Delta {
        path: Location,
        partition_by: Vec<String>,
    },
    /// A sink that the program registered under `name`, with its `[sink.options]`.
    Custom {
        name: String,
        options: BTreeMap<String, Secret>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KafkaSink {
    /// Absent if the query's `_to_topic` names the topic of every row.
    pub topic: Option<String>,
    pub format: KafkaSinkFormat,
    /// The column whose value becomes the record's key.
    pub key: Option<String>,
    pub guarantee: Guarantee,
    /// A dead-letter sink's default differs from the main sink's.
    pub marker_topic: String,
    /// `[kafka]` with this sink's overrides.
    pub kafka: KafkaSettings,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ConsoleFormat {
    #[default]
    Table,
    Json,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum KafkaSinkFormat {
    #[default]
    Json,
    Text,
    Bytes,
    Avro {
        subject: String,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Guarantee {
    #[default]
    ExactlyOnce,
    AtLeastOnce,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FileFormat {
    #[default]
    Parquet,
    Json,
    Csv,
}
