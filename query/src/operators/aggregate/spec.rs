//! A planned aggregate, and the columns of its parcels and log.

use std::sync::Arc;

use crate::operators::interface::{KeyedLayout, Port};
use crate::operators::shared::accumulators::GroupBy;
use crate::operators::shared::groups::ExpiringGroups;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Emit {
    /// The groups that this batch added to.
    Updates,
    /// Every group, in every batch.
    AllGroups,
    /// The groups of this batch, which are then forgotten.
    BatchGroups,
}

#[derive(Debug)]
pub(super) struct AggregateSpec {
    pub group_by: Arc<GroupBy>,
    pub emit: Emit,
    /// In microseconds of batch time.
    pub ttl: Option<i64>,
    pub port: Port,
    pub log: KeyedLayout,
}

impl AggregateSpec {
    pub fn new(group_by: GroupBy, emit: Emit, ttl: Option<i64>) -> Self {
        let (port, log) = (group_by.port(&[]), ExpiringGroups::log_layout(&group_by));
        Self { group_by: Arc::new(group_by), emit, ttl, port, log }
    }
}
