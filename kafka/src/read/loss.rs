//! Telling input that is gone from input that is only out of reach.

use std::time::{Duration, Instant};

use tranche_common::{Backoff, Error, Offset, Result};

use super::cursor::Cursor;
use crate::lookup::Lookup;
use crate::{Metadata, OffsetQuery};

/// How long a partition may give nothing before its lane is handed back to the driver as an outage.
pub(super) const STALL_LIMIT: Duration = Duration::from_secs(15);
/// How long a loss must keep showing, if a broker with stale metadata could show it too.
pub(super) const LOSS_CONFIRMATION_TIME: Duration = Duration::from_secs(3);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_millis(200));

const SEEK: &str = "choose where to go on with `tranche seek JOB.toml --to POSITION`";

#[derive(Clone, Debug)]
pub(super) enum LossCheck {
    Intact,
    /// The brokers could not say, for this reason.
    Unknown(Error),
    Likely(Error),
    Certain(Error),
}

/// Asks the brokers whether each range can still be read.
pub(super) async fn check_loss(lookup: &dyn Lookup, cursors: &[Cursor]) -> Vec<LossCheck> {
    let metadata = match topics_of(lookup, cursors).await {
        Ok(metadata) => metadata,
        Err(error) => return vec![LossCheck::Unknown(error); cursors.len()],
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
    let checks = cursors.iter().zip(starts).zip(ends).map(|((cursor, start), end)| {
        let epoch_end = cursor.leader_epoch.and_then(|_| epoch_ends.next()).unwrap_or(Ok(None));
        if let Some(error) = replaced(cursor, &metadata) {
            return Ok(LossCheck::Likely(error));
        }
        if let Some(start) = start?.filter(|start| start.offset > cursor.position) {
            return Ok(LossCheck::Certain(expired(cursor, start.offset)));
        }
        if let Some(from) = epoch_end?.filter(|end| *end < cursor.position) {
            return Ok(LossCheck::Certain(rewritten(cursor, from)));
        }
        Ok(end?
            .filter(|end| end.offset < cursor.until)
            .map_or(LossCheck::Intact, |end| LossCheck::Likely(cut(cursor, end.offset))))
    });
    checks.map(|check: Result<_>| check.unwrap_or_else(LossCheck::Unknown)).collect()
}

/// Checks the ranges until all are found intact, one is found lost, or the brokers have been away too long.
pub(super) async fn confirm(lookup: &dyn Lookup, cursors: &[Cursor]) -> Result<()> {
    let began = Instant::now();
    let (mut suspected_since, mut failures) = (None, 0);
    loop {
        let checks = check_loss(lookup, cursors).await;
        if checks.iter().all(|check| matches!(check, LossCheck::Intact)) {
            return Ok(());
        }
        let is_suspected = checks.iter().any(|check| matches!(check, LossCheck::Likely(_)));
        suspected_since = is_suspected.then(|| suspected_since.unwrap_or_else(Instant::now));
        for check in checks {
            match check {
                LossCheck::Certain(error) => return Err(error),
                LossCheck::Likely(error)
                    if suspected_since.is_some_and(|since| since.elapsed() > LOSS_CONFIRMATION_TIME) =>
                {
                    return Err(error);
                }
                LossCheck::Unknown(error) if !error.kind.is_transient() || began.elapsed() > STALL_LIMIT => {
                    return Err(error);
                }
                _ => {}
            }
        }
        failures += 1;
        tokio::time::sleep(BACKOFF.wait(failures)).await;
    }
}

/// Like [`confirm`], for ranges that have been read: it only matters that they came from the right topics.
pub(super) async fn confirm_topics(lookup: &dyn Lookup, cursors: &[Cursor]) -> Result<()> {
    let metadata = topics_of(lookup, cursors).await?;
    let suspected: Vec<_> = cursors.iter().filter(|cursor| replaced(cursor, &metadata).is_some()).cloned().collect();
    if suspected.is_empty() { Ok(()) } else { confirm(lookup, &suspected).await }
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

pub(super) fn rewritten(Cursor { partition, position, .. }: &Cursor, from: Offset) -> Error {
    let message = format!(
        "the log of {partition} was rewritten: offsets [{from}, {position}) are no longer the records that were read"
    );
    Error::lost_input(message).remedy(SEEK)
}

fn cut(Cursor { partition, until, .. }: &Cursor, end: Offset) -> Error {
    Error::lost_input(format!("the log of {partition} was cut short: offsets [{end}, {until}) are gone")).remedy(SEEK)
}
