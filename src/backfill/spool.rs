//! Bytes sorted into bins, which move to a temporary file when they outgrow their memory.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Context;
use prefetch_index::prefetch_index;

use crate::files::read_ahead;

const LARGEST_CHUNK: usize = 64 << 10;
/// Bins are taken in order, and a later one comes from the disk meanwhile.
const BINS_AHEAD: usize = 4;

/// Whole items, end to end.
pub enum Chunk {
    Held(Vec<u8>),
    Spilled { file: Arc<File>, start: u64, length: usize },
}

impl Chunk {
    pub fn len(&self) -> usize {
        match self {
            Self::Held(bytes) => bytes.len(),
            Self::Spilled { length, .. } => *length,
        }
    }

    pub fn append_to(self, bytes: &mut Vec<u8>) -> anyhow::Result<()> {
        match self {
            Self::Held(held) => bytes.extend_from_slice(&held),
            Self::Spilled { file, start, length } => {
                let end = bytes.len();
                bytes.resize(end + length, 0);
                file.read_exact_at(&mut bytes[end..], start).context("cannot read a temporary file")?;
            }
        }
        Ok(())
    }
}

/// One thread's.
pub struct Spool {
    /// By bin, the chunk that is being filled and those before it.
    open: Vec<Vec<u8>>,
    closed: Vec<Vec<Chunk>>,
    chunk_bytes: usize,
    held: usize,
    most_held: usize,
    folder: PathBuf,
    /// It has no name, so it goes with the process however that ends.
    file: Option<Arc<File>>,
    pub spilled: u64,
}

impl Spool {
    pub fn new(bins: usize, most_held: usize, folder: &Path) -> Self {
        Self {
            open: vec![Vec::new(); bins],
            closed: (0..bins).map(|_| Vec::new()).collect(),
            chunk_bytes: (most_held / bins.max(1) / 4).clamp(256, LARGEST_CHUNK),
            folder: folder.to_owned(),
            held: 0,
            most_held,
            file: None,
            spilled: 0,
        }
    }

    pub fn bins(&self) -> usize {
        self.open.len()
    }

    /// Where to append an item of at most so many bytes.
    #[inline]
    pub fn room(&mut self, bin: usize, length: usize) -> &mut Vec<u8> {
        if self.open[bin].capacity() - self.open[bin].len() < length {
            self.start_chunk(bin, self.chunk_bytes.max(length));
        }
        // There are more bins than the processor follows by itself.
        let open = &mut self.open[bin];
        [length + 64, length + 128].into_iter().for_each(|ahead| prefetch_index(&open[..], open.len() + ahead));
        open
    }

    fn start_chunk(&mut self, bin: usize, capacity: usize) {
        let full = std::mem::replace(&mut self.open[bin], Vec::with_capacity(capacity));
        self.closed[bin].extend((!full.is_empty()).then_some(Chunk::Held(full)));
        self.held += capacity;
    }

    /// Keeps it within its memory. Adding never does, so that it cannot fail.
    #[inline]
    pub fn spill_if_full(&mut self) -> anyhow::Result<()> {
        if self.held <= self.most_held {
            return Ok(());
        }
        self.spill().with_context(|| {
            format!("cannot write a temporary file in {}: name a folder with room in --temp", self.folder.display())
        })
    }

    fn spill(&mut self) -> std::io::Result<()> {
        let file = match &self.file {
            Some(file) => Arc::clone(file),
            None => Arc::clone(self.file.insert(tempfile::tempfile_in(&self.folder)?.into())),
        };
        let mut out = BufWriter::with_capacity(4 * LARGEST_CHUNK, &*file);
        for bin in 0..self.bins() {
            self.start_chunk(bin, 0);
            let held = self.closed[bin].partition_point(|chunk| matches!(chunk, Chunk::Spilled { .. }));
            for chunk in &mut self.closed[bin][held..] {
                if let Chunk::Held(bytes) = chunk {
                    out.write_all(bytes)?;
                }
                *chunk = Chunk::Spilled { file: Arc::clone(&file), start: self.spilled, length: chunk.len() };
                self.spilled += chunk.len() as u64;
            }
        }
        self.held = 0;
        out.flush()
    }
}

/// What some threads have spooled. Each bin is taken once.
pub struct Bins {
    bins: Vec<Mutex<Vec<Chunk>>>,
    /// By bin, in bytes.
    pub sizes: Vec<usize>,
    pub spilled: u64,
}

impl Bins {
    pub fn gather(spools: impl IntoIterator<Item = Spool>) -> Self {
        let (mut bins, mut spilled) = (Vec::<Vec<Chunk>>::new(), 0);
        for mut spool in spools {
            bins.resize_with(spool.bins(), Vec::new);
            for (index, bin) in bins.iter_mut().enumerate() {
                spool.start_chunk(index, 0);
                bin.append(&mut spool.closed[index]);
            }
            spilled += spool.spilled;
        }
        let sizes = bins.iter().map(|bin| bin.iter().map(Chunk::len).sum()).collect();
        Self { bins: bins.into_iter().map(Mutex::new).collect(), sizes, spilled }
    }

    /// Each thread's items come in the order that it added them.
    pub fn take(&self, bin: usize) -> Vec<Chunk> {
        let chunks = |bin: usize| self.bins.get(bin).map(|bin| bin.lock().unwrap_or_else(PoisonError::into_inner));
        for chunk in chunks(bin + BINS_AHEAD).iter().flat_map(|chunks| chunks.iter()) {
            if let Chunk::Spilled { file, start, length } = chunk {
                read_ahead(file, *start, *length as u64);
            }
        }
        chunks(bin).map(|mut chunks| std::mem::take(&mut *chunks)).unwrap_or_default()
    }
}
