//! Bytes that wait on disk because memory is short.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

/// A temporary file, made at the first append. It has no name, so it cannot outlive the process.
#[derive(Clone, Default)]
pub struct SpillFile {
    /// Absent for the system's temporary folder.
    folder: Option<Arc<Path>>,
    file: Option<Arc<File>>,
    length: u64,
}

/// A piece of a [`SpillFile`], which keeps the file open.
#[derive(Clone)]
pub struct Spilled {
    file: Arc<File>,
    offset: u64,
    length: usize,
}

impl SpillFile {
    pub fn in_folder(folder: Arc<Path>) -> Self {
        Self { folder: Some(folder), ..Self::default() }
    }

    /// Blocks.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<Spilled> {
        let file = match &self.file {
            Some(file) => file,
            None => {
                self.file.insert(Arc::new(self.folder.as_ref().map_or_else(tempfile::tempfile, tempfile::tempfile_in)?))
            }
        };
        file.write_all_at(bytes, self.length)?;
        let spilled = Spilled { file: file.clone(), offset: self.length, length: bytes.len() };
        self.length += bytes.len() as u64;
        Ok(spilled)
    }
}

impl Spilled {
    pub fn bytes(&self) -> usize {
        self.length
    }

    /// Blocks.
    pub fn read(&self) -> io::Result<Bytes> {
        let mut bytes = vec![0; self.length];
        self.read_at(0, &mut bytes)?;
        Ok(bytes.into())
    }

    /// Fills `bytes` from `offset` in the piece. Blocks.
    pub fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(bytes, self.offset + offset)
    }
}
