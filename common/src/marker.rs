//! The proof, kept in the sink itself, that a lane's output is committed.

use serde::{Deserialize, Serialize};

use crate::{BatchId, JobId, LaneReport, PlanDigest, stored};

/// Written in the same transaction as a lane's rows. A sink keeps the last one for each writer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "stored::Marker", into = "stored::Marker")]
pub struct Marker {
    pub job_id: JobId,
    pub batch: BatchId,
    pub digest: PlanDigest,
    /// Absent in a void marker, by which a driver gives the lane up for good.
    pub report: Option<LaneReport>,
}

/// What an attempt must do, given the marker that it read after shutting out earlier attempts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict<'a> {
    Write,
    /// An earlier attempt committed: write nothing and answer with this.
    Done(&'a LaneReport),
    /// The lane was given up: write nothing.
    Void,
    /// The sink holds this batch under another plan, or a later one. Either the attempt is stale or the checkpoint was
    /// rolled back: write nothing and say so.
    Ahead(BatchId),
}

impl Marker {
    /// A marker of another job id belongs to an earlier job of the same name, and counts as absent.
    pub fn verdict(found: Option<&Self>, job_id: JobId, batch: BatchId, digest: PlanDigest) -> Verdict<'_> {
        match found {
            Some(marker) if marker.job_id == job_id && marker.batch >= batch => {
                if marker.batch == batch && marker.digest == digest {
                    marker.report.as_ref().map_or(Verdict::Void, Verdict::Done)
                } else {
                    Verdict::Ahead(marker.batch)
                }
            }
            _ => Verdict::Write,
        }
    }

    /// The marker that must stand in place of `found` once this void marker has given the lane up. A lane that has
    /// committed keeps its report, sealed if an attempt could otherwise add dead letters to it.
    #[must_use]
    pub fn voiding(&self, found: Option<&Self>) -> Self {
        let Some(found) = found.filter(|found| found.job_id == self.job_id && found.batch >= self.batch) else {
            return self.clone();
        };
        let mut standing = found.clone();
        if let Some(report) = standing.report.as_mut().filter(|_| found.batch == self.batch) {
            report.seal();
        }
        standing
    }
}
