//! The rows that one attempt sends to one lane: in memory while there is room, and then in a temporary file.

use std::io;
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use tranche_columnar::{SpillFile, Spilled, batch_bytes, ipc, trim};
use tranche_common::{Error, MemoryBudget, Reservation, Result};
use tranche_query::ShuffledRows;

/// The memory that shuffled rows may use.
#[derive(Clone)]
pub struct ShuffleMemory {
    process: MemoryBudget,
    /// A quarter of `process`. State is slower on disk than shuffled rows are, so they must not crowd it out.
    share: MemoryBudget,
    folder: Arc<Path>,
}

impl ShuffleMemory {
    pub fn new(process: MemoryBudget, folder: Arc<Path>) -> Self {
        Self { share: MemoryBudget::new(process.limit() / 4), process, folder }
    }
}

pub struct Delivery {
    parts: Vec<Part>,
    reservations: [Reservation; 2],
    spill: SpillFile,
}

struct Part {
    channel: u32,
    sequence: u32,
    rows: BufferedRows,
}

enum BufferedRows {
    Decoded(RecordBatch),
    Encoded(Bytes),
    Spilled(Spilled),
}

impl Delivery {
    pub fn new(memory: &ShuffleMemory) -> Self {
        let reservations = [&memory.share, &memory.process].map(|budget| budget.reserve("a shuffle"));
        Self { parts: Vec::new(), reservations, spill: SpillFile::in_folder(memory.folder.clone()) }
    }

    pub async fn add_batch(&mut self, channel: u32, sequence: u32, batch: RecordBatch) -> Result<()> {
        let rows = if self.try_reserve(batch_bytes(&batch)) {
            BufferedRows::Decoded(trim(&batch).map_err(Error::bug)?)
        } else {
            self.spill(ipc::encode(&batch.schema(), &[batch])?).await?
        };
        self.parts.push(Part { channel, sequence, rows });
        Ok(())
    }

    pub async fn add_encoded(&mut self, channel: u32, sequence: u32, bytes: Bytes) -> Result<()> {
        let rows = if self.try_reserve(bytes.len()) { BufferedRows::Encoded(bytes) } else { self.spill(bytes).await? };
        self.parts.push(Part { channel, sequence, rows });
        Ok(())
    }

    fn try_reserve(&mut self, bytes: usize) -> bool {
        let held = self.reservations[0].bytes();
        let fits = self.reservations.iter_mut().all(|reservation| reservation.resize(held + bytes as u64).is_ok());
        if !fits {
            self.reservations[0].resize(held).expect("shrinking never fails");
        }
        fits
    }

    async fn spill(&mut self, bytes: Bytes) -> Result<BufferedRows> {
        let mut file = self.spill.clone();
        let append = move || file.append(&bytes).map(|spilled| (file, spilled));
        let (file, spilled) = tokio::task::spawn_blocking(append).await.map_err(Error::retry)?.map_err(spill_error)?;
        self.spill = file;
        Ok(BufferedRows::Spilled(spilled))
    }
}

fn spill_error(error: io::Error) -> Error {
    Error::retry(format!("shuffled rows fit neither in memory nor in the folder of --state-dir: {error}"))
        .remedy("raise --memory, lower max_batch_records, or point --state-dir or TMPDIR at a folder with room")
}

/// All of a lane's input. Each item is a channel and some of its rows, read and decoded only when asked for.
pub struct ShuffleInput {
    parts: Vec<Part>,
    _reservations: Vec<[Reservation; 2]>,
}

impl ShuffleInput {
    /// `deliveries` are in the order of their sending lanes.
    pub fn new(deliveries: impl IntoIterator<Item = Delivery>) -> Self {
        let (mut parts, mut reservations) = (Vec::new(), Vec::new());
        for delivery in deliveries {
            parts.extend(delivery.parts);
            reservations.push(delivery.reservations);
        }
        parts.sort_by_key(|part| part.sequence);
        Self { parts, _reservations: reservations }
    }

    pub fn bytes(&self) -> u64 {
        let bytes = |part: &Part| match &part.rows {
            BufferedRows::Decoded(batch) => batch_bytes(batch),
            BufferedRows::Encoded(bytes) => bytes.len(),
            BufferedRows::Spilled(spilled) => spilled.bytes(),
        };
        self.parts.iter().map(bytes).sum::<usize>() as u64
    }
}

impl ShuffledRows for ShuffleInput {
    fn parcel(&self, place: usize) -> Option<Result<(u32, RecordBatch)>> {
        self.parts.get(place).map(|part| Ok((part.channel, part.rows.load()?)))
    }
}

impl BufferedRows {
    fn load(&self) -> Result<RecordBatch> {
        let bytes = match self {
            Self::Decoded(batch) => return Ok(batch.clone()),
            Self::Encoded(bytes) => bytes.clone(),
            Self::Spilled(spilled) => spilled.read().map_err(spill_error)?,
        };
        let batches = ipc::decode(bytes).map_err(|error| Error::retry(error).context("shuffled rows are damaged"))?;
        let [batch] = batches.try_into().map_err(|_| Error::bug("a parcel must hold exactly one batch"))?;
        Ok(batch)
    }
}
