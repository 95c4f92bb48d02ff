//! A sink of either kind, as the design describes it.

use std::collections::BTreeMap;

use tranche_common::{BatchId, Epoch, LaneAttempt, Marker, StagedFile, WriterId};
use tranche_driver::core::{SinkReply, SinkRequest};

use super::scenario::Row;

#[derive(Default)]
struct Writer {
    /// Only whoever opened the writer last may commit.
    generation: u64,
    marker: Option<Marker>,
}

#[derive(Default)]
pub struct SimulatedSink {
    /// What a reader sees, in order.
    pub visible: Vec<Row>,
    pub prepared: u32,
    writers: BTreeMap<WriterId, Writer>,
    staged: BTreeMap<String, (Epoch, BatchId, Vec<Row>)>,
}

impl SimulatedSink {
    /// Shuts out earlier holders of the writer, then reads its marker.
    pub fn open(&mut self, writer: WriterId) -> (u64, Option<Marker>) {
        let writer = self.writers.entry(writer).or_default();
        writer.generation += 1;
        (writer.generation, writer.marker.clone())
    }

    pub fn staged_files(&self) -> usize {
        self.staged.len()
    }

    pub fn is_held(&self, writer: WriterId, generation: u64) -> bool {
        self.writers[&writer].generation == generation
    }

    pub fn commit(&mut self, writer: WriterId, marker: Marker, rows: &[Row]) {
        self.writers.entry(writer).or_default().marker = Some(marker);
        self.visible.extend(rows);
    }

    pub fn stage(&mut self, id: LaneAttempt, rows: &[Row]) -> Vec<StagedFile> {
        if rows.is_empty() {
            return Vec::new();
        }
        let staged_path = file_name(id);
        self.staged.insert(staged_path.clone(), (id.epoch, id.batch, rows.to_vec()));
        let (rows, details) = (rows.len() as u64, serde_json::Value::Null);
        vec![StagedFile { staged_path, final_path: String::new(), rows, bytes: 0, details }]
    }

    /// Does at most `steps` parts of the request, as a call that fails half way does.
    pub fn serve(&mut self, request: &SinkRequest, steps: usize) -> SinkReply {
        let mut reply = SinkReply::default();
        match request {
            SinkRequest::Open { writers, fence } => {
                self.prepared = self.prepared.max(*writers);
                for &writer in fence.iter().take(steps) {
                    reply.markers.extend(self.open(writer).1.map(|marker| (writer, marker)));
                }
            }
            SinkRequest::Void { writers, marker } => {
                for &writer in writers.iter().take(steps) {
                    let standing = marker.voiding(self.open(writer).1.as_ref());
                    self.commit(writer, standing.clone(), &[]);
                    reply.markers.insert(writer, standing);
                }
            }
            SinkRequest::Publish { files, .. } => {
                for file in files.iter().take(steps) {
                    self.visible.extend(self.staged.remove(&file.staged_path).into_iter().flat_map(|(.., rows)| rows));
                }
            }
            SinkRequest::Sweep { epoch, published } => {
                self.staged.retain(|_, file| file.0 > *epoch || file.1 > *published)
            }
        }
        reply
    }
}

pub fn file_name(id: LaneAttempt) -> String {
    format!("{}-{}-{}-{}-{}", id.epoch, id.batch, id.stage, id.lane, id.attempt)
}
