//! The job file: its text as it travels ([`JobSpec`]), and its checked meaning ([`Job`]).
//!
//! This module knows no sink and no format. [`Connectors`] read their keys, with [`Section`] and [`Field`].

mod batch_settings;
mod connectors;
mod output_pins;
mod parse;
mod reader;
mod registry_tape;
mod secret;
mod settings;
mod sink;
mod source;
mod spec;
mod table;

pub use batch_settings::BatchSettings;
pub use connectors::{Connectors, EncodingScope, SinkScope, UncheckedConnectors};
pub use output_pins::OutputPins;
pub use parse::kafka::{read_client_settings, read_topic};
pub use parse::keys::key_groups;
pub use parse::outputs::sql_of;
pub use reader::{Field, KeyGroup, Section};
pub use registry_tape::{RegistryAnswers, RegistryTape};
pub use secret::{KafkaSettings, Secret};
pub use settings::{
    Backpressure, Dialect, Job, Locality, Mode, Order, OutputQuery, Pid, Rate, ReaderChoice, Registry, Schedule,
};
pub use sink::{AnySettings, Exclusive, Publishing, SinkSettings};
pub use source::{
    Changes, Encoding, Envelope, EpochUnit, EventTime, Metadata, OnBadRecord, OnDataLoss, OnLate, PartitionPosition,
    PerPartition, Position, Source, Subscription, Tombstones,
};
pub use spec::JobSpec;
pub use table::{JoinedTable, Notation, TableOrigin};
