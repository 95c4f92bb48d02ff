//! A sink of either kind, as the design describes it.

use std::collections::BTreeMap;

use tranche_common::{BatchId, Epoch, Error, FileMerge, LaneAttempt, Marker, Result, StagedFile, WriterId};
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
    staged: BTreeMap<String, Vec<Row>>,
    /// As in a table's log, a batch up to this one is taken to be published, whatever files come with it.
    published: Option<BatchId>,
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

    /// `number` tells apart the files of one attempt. A row takes a byte.
    pub fn stage(&mut self, id: LaneAttempt, number: u32, rows: &[Row]) -> Vec<StagedFile> {
        let file = (!rows.is_empty()).then(|| self.write(format!("{}-{number}", file_name(id)), rows.to_vec()));
        Vec::from_iter(file)
    }

    pub fn merge(&mut self, order: &FileMerge) -> Result<StagedFile> {
        let rows_of =
            |file: &StagedFile| self.staged.get(&file.staged_path).cloned().ok_or_else(|| Error::retry("it is gone"));
        let rows = order.inputs.iter().map(rows_of).collect::<Result<Vec<_>>>()?.concat();
        Ok(self.write(order.name.clone(), rows))
    }

    fn write(&mut self, staged_path: String, rows: Vec<Row>) -> StagedFile {
        let count = rows.len() as u64;
        self.staged.insert(staged_path.clone(), rows);
        StagedFile { staged_path, rows: count, bytes: count, group: Some(0), ..StagedFile::default() }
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
            SinkRequest::Publish { batch, .. } if self.published >= Some(*batch) => {}
            SinkRequest::Publish { batch, files } => {
                for file in files.iter().take(steps) {
                    self.visible.extend(self.staged.remove(&file.staged_path).into_iter().flatten());
                }
                self.published = self.published.max((steps >= files.len()).then_some(*batch));
            }
            SinkRequest::Sweep(sweep) => self.staged.retain(|path, _| {
                let mut numbers = path.split('-').map_while(|number| number.parse().ok());
                !sweep.takes(path, Epoch(numbers.next().unwrap()), BatchId(numbers.next().unwrap()))
            }),
            SinkRequest::Delete(paths) => self.staged.retain(|path, _| !paths.contains(path)),
        }
        reply
    }
}

pub fn file_name(id: LaneAttempt) -> String {
    format!("{}-{}-{}-{}-{}", id.epoch, id.batch, id.stage, id.lane, id.attempt)
}
