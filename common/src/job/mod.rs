//! The job file: its text as it travels ([`JobSpec`]), and its checked meaning ([`Job`]).

mod kafka;
mod parse;
mod settings;
mod sink;
mod source;
mod spec;
mod table;

pub use kafka::{KafkaSettings, Secret};
pub use parse::{BatchSettings, KEYS};
pub use settings::{Backpressure, Job, Locality, Mode, Order, Pid, Rate, ReaderChoice, Registry, Schedule};
pub use sink::{ConsoleFormat, FileFormat, Guarantee, KafkaSink, KafkaSinkFormat, Sink};
pub use source::{
    Encoding, EpochUnit, EventTime, Format, Metadata, OnBadRecord, OnDataLoss, OnLate, PartitionPosition, PerPartition,
    Position, Source, Subscription, Tombstones,
};
pub use spec::JobSpec;
pub use table::{Notation, Table, TableOrigin};
