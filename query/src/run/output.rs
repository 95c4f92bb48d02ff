//! The end of a stage: rows go to outputs, or are dealt out to the lanes of the stages that this one feeds.

use arrow::compute::take;
use tranche_common::{BatchClock, OutputId, ShardSet, StageId};

use crate::batch::repeated;
use crate::emitted::{Emitted, OutputRows};
use crate::error::SqlResult;
use crate::input::Records;
use crate::operators::interface::weights::with_weights;
use crate::operators::interface::{OperatorClock, Shuffle, ShuffleWriter};
use crate::plan::{Edge, RouteEnd, Spread, Stage, StageReceiver};
use crate::rows::{Chunk, TrackedRows};
use crate::shard::{Router, shard_of_bytes, shards_of};

pub(super) struct StageOutput {
    /// One for each of the stage's routes.
    outlets: Vec<Outlet>,
    shards: u32,
    /// The rows of the chunk at hand that some operator has found late.
    late: Vec<u32>,
}

enum Outlet {
    Shuffle(Sender),
    Output(OutputId),
}

struct Sender {
    edge: Edge,
    router: Router,
    /// Present if the edge leads to an operator.
    writer: Option<Box<dyn ShuffleWriter>>,
}

impl StageOutput {
    pub fn new(stage: &Stage, shards: u32) -> Self {
        let outlet = |end: RouteEnd| match end {
            RouteEnd::Shuffle(edge) => {
                let writer = edge.receiver.operator().map(|to| to.writer(edge.channel, OperatorClock::default()));
                Outlet::Shuffle(Sender { edge, router: Router::default(), writer })
            }
            RouteEnd::Output(output) => Outlet::Output(output),
        };
        Self { outlets: stage.routes.iter().map(|route| outlet(route.end.clone())).collect(), shards, late: Vec::new() }
    }

    /// Drops all that an earlier attempt left unsent.
    pub fn begin(&mut self, clock: BatchClock, destinations: &[(StageId, ShardSet)]) {
        self.late.clear();
        for Sender { edge, router, writer } in senders(&mut self.outlets) {
            *router = Router::new(self.shards, edge.stage, destinations);
            *writer = edge.receiver.operator().map(|to| to.writer(edge.channel, to.clock(clock)));
        }
    }

    /// Whether rows must say which record they came from: for its key, or to count it if it is late.
    pub fn needs_origins(&mut self) -> bool {
        senders(&mut self.outlets).any(|sender| match &sender.edge.receiver {
            StageReceiver::Operator(operator) => operator.timing().is_some(),
            other => matches!(other, StageReceiver::InOrder { spread: Spread::ByKafkaKey, .. }),
        })
    }

    /// [`Self::end_chunk`] must follow the chunk's last route.
    pub fn send(&mut self, route: usize, mut rows: TrackedRows, chunk: Chunk, emitted: &mut Emitted) -> SqlResult<()> {
        let Sender { edge, router, writer } = match &mut self.outlets[route] {
            Outlet::Shuffle(sender) => sender,
            Outlet::Output(output) => {
                let origins = rows.origins.filter(|_| chunk.records.is_some());
                emitted.output.push(OutputRows { output: *output, batch: rows.batch, origins });
                return Ok(());
            }
        };
        if let Some((operator, writer)) = edge.receiver.operator().zip(writer.as_mut()) {
            let port = &operator.ports()[edge.channel as usize];
            if rows.batch.num_columns() < port.input.schema().fields().len() {
                let weights = match chunk.weights.zip(rows.origins.as_ref()) {
                    Some((weights, origins)) => take(weights, origins, None)?,
                    None => repeated(1, rows.len()),
                };
                rows.batch = with_weights(&rows.batch, weights)?;
            }
            rows.batch = port.input.with_canonical_keys(&rows.batch)?;
            let mut shuffle = Shuffle::new(router, edge.channel, &port.parcel, &mut emitted.parcels, &mut self.late);
            return writer.write(rows, chunk, &mut shuffle);
        }
        let shards = |shards| shards_without_operator(&edge.receiver, &rows, chunk, shards);
        router.route(&rows.batch, (edge.channel, chunk.sequence), shards, &mut emitted.parcels)
    }

    /// Counts each late row once, however many operators dropped it, and names its record once.
    pub fn end_chunk(&mut self, chunk: Chunk, emitted: &mut Emitted) {
        self.late.sort_unstable();
        self.late.dedup();
        emitted.late_rows += self.late.len() as u64;
        if let Some(records) = chunk.records.filter(|_| chunk.keeps_late_rows && !self.late.is_empty()) {
            let shared = Records::shared(records);
            self.late.dedup_by_key(|row| shared.map_or(*row, |records| records[*row as usize]));
            emitted.late_origins.extend(self.late.iter().map(|&row| records.origin(row)));
        }
        self.late.clear();
    }

    pub fn flush(&mut self, emitted: &mut Emitted) -> SqlResult<()> {
        for Sender { edge, router, writer } in senders(&mut self.outlets) {
            if let Some((operator, writer)) = edge.receiver.operator().zip(writer.as_mut()) {
                let parcel = &operator.ports()[edge.channel as usize].parcel;
                writer.flush(&mut Shuffle::new(router, edge.channel, parcel, &mut emitted.parcels, &mut self.late))?;
            }
        }
        Ok(())
    }
}

fn senders(outlets: &mut [Outlet]) -> impl Iterator<Item = &mut Sender> {
    outlets.iter_mut().filter_map(|outlet| if let Outlet::Shuffle(sender) = outlet { Some(sender) } else { None })
}

fn shards_without_operator(to: &StageReceiver, rows: &TrackedRows, chunk: Chunk, shards: u32) -> SqlResult<Vec<u32>> {
    match to {
        StageReceiver::InOrder { spread: Spread::ByKafkaKey, .. } => {
            // Records with no key have no order to keep, so they go where their task does.
            let keyless = chunk.sequence.to_le_bytes();
            let key = |row| chunk.records.and_then(|records| records.key(row)).unwrap_or(&keyless);
            Ok((0..rows.len()).map(|row| shard_of_bytes(key(rows.origin(row)), shards)).collect())
        }
        StageReceiver::InOrder { spread: Spread::ByValues { columns, .. }, .. } => {
            shards_of(rows.batch.project(columns)?.columns(), rows.len(), shards)
        }
        _ => Ok(vec![0; rows.len()]),
    }
}
