//! A planned aggregate over sessions, and the columns of its parcels and log.

use std::sync::Arc;

use crate::operators::interface::{KeyedLayout, Leading, Port};
use crate::operators::shared::accumulators::GroupBy;

pub(super) const WINDOW_START: Leading = Leading::Time("window_start");
pub(super) const WINDOW_END: Leading = Leading::Time("window_end");
/// In a parcel: the name of a record that is behind the watermark, and so may be late. Null for all other rows.
pub(super) const SUSPECT: Leading = Leading::OptionalBytes("suspect");
/// As the first byte of a suspect's name, it says that the rest is an origin for dead letters, and not just a number.
pub(super) const SUSPECT_HAS_ORIGIN: u8 = 1;

#[derive(Debug)]
pub(super) struct SessionSpec {
    pub group_by: Arc<GroupBy>,
    /// In microseconds.
    pub gap: i64,
    pub port: Port,
    pub log: KeyedLayout,
}

impl SessionSpec {
    pub fn new(group_by: GroupBy, gap: i64) -> Self {
        let port = group_by.port(&[WINDOW_START, WINDOW_END, SUSPECT]);
        let log = group_by.layout(&[WINDOW_START, WINDOW_END]);
        Self { group_by: Arc::new(group_by), gap, port, log }
    }
}
