//! The end of a stage: rows go to the sink, or are dealt out to the lanes of the stage that this one feeds.

use tranche_common::{BatchClock, ShardSet};

use crate::emitted::Emitted;
use crate::error::SqlResult;
use crate::operators::interface::{OperatorClock, Shuffle, ShuffleWriter};
use crate::plan::StageSender;
use crate::rows::{Chunk, TrackedRows};
use crate::shard::{Router, shard_of_bytes};

pub(super) struct StageOutput {
    sender: StageSender,
    shards: u32,
    router: Router,
    /// One for each port, if the stage sends to an operator.
    writers: Vec<Box<dyn ShuffleWriter>>,
}

impl StageOutput {
    pub fn new(sender: StageSender, shards: u32) -> Self {
        let writers = new_writers(&sender, None);
        Self { sender, shards, router: Router::default(), writers }
    }

    /// Drops all that an earlier attempt left unsent.
    pub fn begin(&mut self, clock: BatchClock, destinations: &[ShardSet]) {
        self.router = Router::new(self.shards, destinations);
        self.writers = new_writers(&self.sender, Some(clock));
    }

    /// Whether rows must say which record they came from: for its key, or to count it if it is late.
    pub fn needs_origins(&self) -> bool {
        match &self.sender {
            StageSender::ByKafkaKey => true,
            StageSender::Operator(operator) => operator.timing().is_some(),
            StageSender::Output | StageSender::Gather => false,
        }
    }

    pub fn send(&mut self, channel: u32, mut rows: TrackedRows, chunk: Chunk, emitted: &mut Emitted) -> SqlResult<()> {
        let (address, length) = ((channel, chunk.sequence), rows.len());
        match &self.sender {
            StageSender::Output => {
                emitted.output.push(rows.batch);
                emitted.output_rows.extend(rows.origins.filter(|_| chunk.records.is_some()));
                Ok(())
            }
            StageSender::Gather => {
                self.router.route(&rows.batch, address, |_| Ok(vec![0; length]), &mut emitted.parcels)
            }
            StageSender::ByKafkaKey => {
                let shards = |shards| {
                    // Records with no key have no order to keep, so they go where their task does.
                    let keyless = chunk.sequence.to_le_bytes();
                    let key = |row| chunk.records.and_then(|records| records.key(row)).unwrap_or(&keyless);
                    Ok((0..length).map(|row| shard_of_bytes(key(rows.origin(row)), shards)).collect())
                };
                self.router.route(&rows.batch, address, shards, &mut emitted.parcels)
            }
            StageSender::Operator(operator) => {
                let (port, writer) = (&operator.ports()[channel as usize], &mut self.writers[channel as usize]);
                rows.batch = port.input.with_canonical_keys(&rows.batch)?;
                writer.write(rows, chunk, &mut Shuffle::new(&self.router, channel, &port.parcel, emitted))
            }
        }
    }

    pub fn flush(&mut self, emitted: &mut Emitted) -> SqlResult<()> {
        let StageSender::Operator(operator) = &self.sender else { return Ok(()) };
        for ((channel, port), writer) in (0..).zip(operator.ports()).zip(&mut self.writers) {
            writer.flush(&mut Shuffle::new(&self.router, channel, &port.parcel, emitted))?;
        }
        Ok(())
    }
}

/// There is no `clock` before the first attempt begins.
fn new_writers(sender: &StageSender, clock: Option<BatchClock>) -> Vec<Box<dyn ShuffleWriter>> {
    let StageSender::Operator(operator) = sender else { return Vec::new() };
    let clock = clock.map_or_else(OperatorClock::default, |clock| operator.clock(clock));
    (0..operator.ports().len() as u32).map(|port| operator.writer(port, clock)).collect()
}
