//! Telling input that is gone from input that is only out of reach.

use std::time::{Duration, Instant};

use tranche_common::{Error, Offset, Result};

use super::cursor::Cursor;
use crate::lookup::Lookup;
use crate::{Metadata, OffsetQuery};

/// How long a partition may give nothing before its lane is handed back to the driver as an outage.
pub(super) const STALL_LIMIT: Duration = Duration::from_secs(15);
/// How long a loss must keep showing, if a broker with old news could show it too.
pub(super) const DOUBT_LIMIT: Duration = Duration::from_secs(3);

const SEEK: &str = "choose where to go on with `tranche seek JOB.toml --to POSITION`";

#[derive(Clone, Debug)]
pub(super) enum Finding {
    Intact,
    /// The brokers could not say, for this reason.
    Unknown(Error),
    Likely(Error),
    Certain(Error),
}

/// Asks the brokers whether each range can still be read.
pub(super) async fn examine(lookup: &dyn Lookup, cursors: &[Cursor]) -> Vec<Finding> {
    let metadata = match topics_of(lookup, cursors).await {
        Ok(metadata) => metadata,
        Err(error) => return vec![Finding::Unknown(error); cursors.len()],
    };
    let partitions: Vec<_> = cursors.iter().map(|cursor| cursor.partition.clone()).collect();
    let epochs = cursors.iter().filter_map(|cursor| Some((cursor.partition.clone(), cursor.leader_epoch?)));
    let epochs: Vec<_> = epochs.collect();
    let (starts, ends, epoch_ends) = futures::join!(
        lookup.offsets(&partitions, OffsetQuery::Earliest),
        lookup.offsets(&partitions, OffsetQuery::HighWatermark),
        lookup.end_of_epoch(&epochs),
    );
    let mut epoch_ends = epoch_ends.into_iter();
    let findings = cursors.iter().zip(starts).zip(ends).map(|((cursor, start), end)| {
        let epoch_end = cursor.leader_epoch.and_then(|_| epoch_ends.next()).unwrap_or(Ok(None));
        if let Some(error) = replaced(cursor, &metadata) {
            return Ok(Finding::Likely(error));
        }
        if let Some(start) = start?.filter(|start| start.offset > cursor.position) {
            return Ok(Finding::Certain(expired(cursor, start.offset)));
        }
        if let Some(fork) = epoch_end?.filter(|end| *end < cursor.position) {
            return Ok(Finding::Certain(rewritten(cursor, fork)));
        }
        Ok(end?
            .filter(|end| end.offset < cursor.until)
            .map_or(Finding::Intact, |end| Finding::Likely(cut(cursor, end.offset))))
    });
    findings.map(|finding: Result<_>| finding.unwrap_or_else(Finding::Unknown)).collect()
}

/// Examines the ranges until all are found intact, one is found lost, or the brokers have been away too long.
pub(super) async fn confirm(lookup: &dyn Lookup, cursors: &[Cursor]) -> Result<()> {
    let began = Instant::now();
    let mut doubted_since = None;
    loop {
        let findings = examine(lookup, cursors).await;
        if findings.iter().all(|finding| matches!(finding, Finding::Intact)) {
            return Ok(());
        }
        let is_doubted = findings.iter().any(|finding| matches!(finding, Finding::Likely(_)));
        doubted_since = is_doubted.then(|| doubted_since.unwrap_or_else(Instant::now));
        for finding in findings {
            match finding {
                Finding::Certain(error) => return Err(error),
                Finding::Likely(error) if doubted_since.is_some_and(|since| since.elapsed() > DOUBT_LIMIT) => {
                    return Err(error);
                }
                Finding::Unknown(error) if !error.kind.is_transient() || began.elapsed() > STALL_LIMIT => {
                    return Err(error);
                }
                _ => {}
            }
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// Like [`confirm`], for ranges that have been read: it only matters that they came from the right topics.
pub(super) async fn confirm_topics(lookup: &dyn Lookup, cursors: &[Cursor]) -> Result<()> {
    let metadata = topics_of(lookup, cursors).await?;
    let doubted: Vec<_> = cursors.iter().filter(|cursor| replaced(cursor, &metadata).is_some()).cloned().collect();
    if doubted.is_empty() { Ok(()) } else { confirm(lookup, &doubted).await }
}

async fn topics_of(lookup: &dyn Lookup, cursors: &[Cursor]) -> Result<Metadata> {
    let mut topics: Vec<_> = cursors.iter().map(|cursor| cursor.partition.topic.clone()).collect();
    topics.sort_unstable();
    topics.dedup();
    lookup.metadata(Some(&topics)).await
}

fn replaced(cursor: &Cursor, metadata: &Metadata) -> Option<Error> {
    let (name, planned) = (&cursor.partition.topic, cursor.topic_id?);
    let what = match metadata.topics.get(name) {
        None => "was deleted".to_owned(),
        Some(topic) => {
            format!("was recreated (its id was {planned} and is now {})", topic.id.filter(|id| *id != planned)?)
        }
    };
    let Cursor { partition, position, until, .. } = cursor;
    let message =
        format!("topic {name} {what} before offsets [{position}, {until}) of partition {} were read", partition.index);
    Some(Error::lost_input(message).remedy(SEEK))
}

fn expired(Cursor { partition, position, .. }: &Cursor, start: Offset) -> Error {
    Error::lost_input(format!("offsets [{position}, {start}) of {partition} expired before they were read"))
        .remedy("step over them with `tranche seek JOB.toml --to available`, or set on_data_loss = \"skip\"")
}

pub(super) fn rewritten(Cursor { partition, position, .. }: &Cursor, fork: Offset) -> Error {
    let message = format!(
        "the log of {partition} was rewritten: offsets [{fork}, {position}) are no longer the records that were read"
    );
    Error::lost_input(message).remedy(SEEK)
}

fn cut(Cursor { partition, until, .. }: &Cursor, end: Offset) -> Error {
    Error::lost_input(format!("the log of {partition} was cut short: offsets [{end}, {until}) are gone")).remedy(SEEK)
}
