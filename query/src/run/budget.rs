//! DataFusion's memory and temporary files, as `--memory` and `--state-dir`.

use std::io::{self, Write};
use std::pin::Pin;
use std::sync::Arc;
use std::{fmt, mem};

use bytes::Bytes;
use datafusion::common::resources_err;
use datafusion::error::DataFusionError;
use datafusion::execution::memory_pool::{MemoryPool, MemoryReservation};
use datafusion::execution::spill_file::{self, SpillWriter, TempFileFactory};
use futures::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use tranche_columnar::{SpillFile, Spilled};
use tranche_common::{MemoryBudget, Reservation};

use crate::error::SqlResult;

/// A sort that can spill takes this part of the budget. It needs as much again to merge.
const SORTS_IN_THE_BUDGET: u64 = 4;
const PIECE_BYTES: usize = 128 << 10;

#[derive(Debug)]
pub(super) struct BudgetPool {
    /// With the bytes that the operators say they use.
    held: Mutex<(Reservation, usize)>,
    /// What a sort may take before it spills.
    most_to_spill: u64,
}

impl BudgetPool {
    pub fn new(memory: &MemoryBudget, may_spill: bool) -> Self {
        let most_to_spill = if may_spill { memory.limit() / SORTS_IN_THE_BUDGET } else { u64::MAX };
        Self { held: Mutex::new((memory.reserve("the query's sorts, joins and groups"), 0)), most_to_spill }
    }
}

impl fmt::Display for BudgetPool {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl MemoryPool for BudgetPool {
    fn name(&self) -> &str {
        "--memory"
    }

    fn grow(&self, _: &MemoryReservation, additional: usize) {
        let (reservation, used) = &mut *self.held.lock();
        *used += additional;
        reservation.insist(*used as u64);
    }

    fn shrink(&self, _: &MemoryReservation, freed: usize) {
        let (reservation, used) = &mut *self.held.lock();
        *used = used.saturating_sub(freed);
        reservation.insist(*used as u64);
    }

    fn try_grow(&self, own: &MemoryReservation, additional: usize) -> SqlResult<()> {
        // An aggregate can spill too, but one of its groups cannot.
        let is_sort = own.consumer().name().starts_with("ExternalSorter[");
        if is_sort && own.size() > 0 && (own.size() + additional) as u64 > self.most_to_spill {
            return resources_err!("{} has had its part of --memory", own.consumer().name());
        }
        let (reservation, used) = &mut *self.held.lock();
        // Only this error makes an operator spill.
        reservation
            .displace((*used + additional) as u64)
            .map_err(|error| DataFusionError::ResourcesExhausted(error.message))?;
        *used += additional;
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.held.lock().1
    }
}

/// Makes files like this one, which has nothing in it.
pub(super) struct TempFiles(pub SpillFile);

impl TempFileFactory for TempFiles {
    fn create_temp_file(&self, _: &str) -> SqlResult<Arc<dyn spill_file::SpillFile>> {
        Ok(Arc::new(TempFile { file: self.0.clone(), unwritten: Vec::new(), pieces: Arc::default() }))
    }
}

/// A copy of it is its one writer.
#[derive(Clone)]
struct TempFile {
    file: SpillFile,
    unwritten: Vec<u8>,
    pieces: Arc<Mutex<Vec<Spilled>>>,
}

impl spill_file::SpillFile for TempFile {
    fn size(&self) -> Option<u64> {
        Some(self.pieces.lock().iter().map(|piece| piece.bytes() as u64).sum())
    }

    fn read_stream(&self) -> SqlResult<Pin<Box<dyn Stream<Item = SqlResult<Bytes>> + Send>>> {
        let pieces = self.pieces.lock().clone();
        Ok(stream::iter(pieces).map(|piece| Ok(piece.read()?)).boxed())
    }

    fn open_writer(&self) -> SqlResult<Box<dyn SpillWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl Write for TempFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(PIECE_BYTES - self.unwritten.len());
        self.unwritten.extend_from_slice(&bytes[..taken]);
        if self.unwritten.len() == PIECE_BYTES {
            self.flush()?;
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.unwritten.is_empty() {
            let piece = self.file.append(&mem::take(&mut self.unwritten));
            self.pieces.lock().push(piece?);
        }
        Ok(())
    }
}

impl SpillWriter for TempFile {
    fn finish(&mut self) -> SqlResult<()> {
        Ok(self.flush()?)
    }
}
