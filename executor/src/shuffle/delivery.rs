//! The rows that one attempt sends to one lane: in memory while there is room, and then in a temporary file.

use std::io;

use arrow::array::RecordBatch;
use bytes::Bytes;
use tranche_columnar::{SpillFile, Spilled, batch_bytes, ipc, trim};
use tranche_common::{Error, MemoryBudget, Reservation, Result};

/// What a stage that runs in parts takes at a time.
const PART_BYTES: usize = 2 << 20;

/// The memory that shuffled rows may use.
#[derive(Clone)]
pub struct ShuffleMemory {
    process: MemoryBudget,
    /// A quarter of `process`. State cannot go to disk, so shuffled rows must not crowd it out.
    share: MemoryBudget,
}

impl ShuffleMemory {
    pub fn new(process: MemoryBudget) -> Self {
        Self { share: MemoryBudget::new(process.limit() / 4), process }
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
        Self { parts: Vec::new(), reservations, spill: SpillFile::default() }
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
    let folder = std::env::temp_dir();
    Error::retry(format!("shuffled rows fit neither in memory nor in {}: {error}", folder.display()))
        .remedy("raise --memory, lower max_batch_records, or point TMPDIR at a folder with room")
}

/// All of a lane's input. Each item is a channel and some of its rows, read and decoded only when asked for.
pub struct ShuffleInput {
    parts: std::vec::IntoIter<Part>,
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
        Self { parts: parts.into_iter(), _reservations: reservations }
    }

    /// Takes off the first rows, unless that would leave none.
    pub fn split_first_part(&mut self) -> Option<Self> {
        let mut bytes = 0;
        let count = self.parts.as_slice().iter().position(|part| {
            let is_full = bytes >= PART_BYTES;
            bytes += part.rows.bytes();
            is_full
        })?;
        Some(Self { parts: Vec::from_iter(self.parts.by_ref().take(count)).into_iter(), _reservations: Vec::new() })
    }
}

impl Iterator for ShuffleInput {
    type Item = Result<(u32, RecordBatch)>;

    fn next(&mut self) -> Option<Self::Item> {
        let Part { channel, rows, .. } = self.parts.next()?;
        Some(rows.load().map(|batch| (channel, batch)))
    }
}

impl BufferedRows {
    fn bytes(&self) -> usize {
        match self {
            Self::Decoded(batch) => batch_bytes(batch),
            Self::Encoded(bytes) => bytes.len(),
            Self::Spilled(spilled) => spilled.bytes(),
        }
    }

    fn load(self) -> Result<RecordBatch> {
        let bytes = match self {
            Self::Decoded(batch) => return Ok(batch),
            Self::Encoded(bytes) => bytes,
            Self::Spilled(spilled) => spilled.read().map_err(spill_error)?,
        };
        let batches = ipc::decode(bytes).map_err(|error| Error::retry(error).context("shuffled rows are damaged"))?;
        let [batch] = batches.try_into().map_err(|_| Error::bug("a parcel must hold exactly one batch"))?;
        Ok(batch)
    }
}
