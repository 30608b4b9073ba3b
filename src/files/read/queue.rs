//! Hands the pieces of files to threads.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Context;

use super::without_panic;
use super::{Batch, DataFile, Piece, Pieces, Reading};
use crate::files::Crew;

pub struct Queue<'q> {
    files: &'q [DataFile],
    reading: &'q Arc<Reading>,
    crew: &'q Crew,
    /// By file. `None` until it is opened.
    pieces: Vec<Mutex<Option<Pieces>>>,
    /// The files before this one are used up.
    first: AtomicUsize,
}

impl<'q> Queue<'q> {
    pub fn new(files: &'q [DataFile], reading: &'q Arc<Reading>, crew: &'q Crew) -> Self {
        Self { files, reading, crew, pieces: files.iter().map(|_| Mutex::new(None)).collect(), first: 0.into() }
    }

    /// A piece, and the index of its file. A thread passes over a file that another is busy with, so that several
    /// compressed files are unpacked at once. A lone thread gets the pieces in order.
    pub fn next(&self) -> anyhow::Result<Option<(usize, Piece)>> {
        loop {
            let first = self.first.load(Ordering::Relaxed);
            for file in first..self.files.len() {
                if let Ok(mut pieces) = self.pieces[file].try_lock()
                    && let Some(piece) = self.take(file, &mut pieces)?
                {
                    return Ok(Some((file, piece)));
                }
            }
            let first = self.first.load(Ordering::Relaxed);
            let Some(pieces) = self.pieces.get(first) else { return Ok(None) };
            if let Some(piece) = self.take(first, &mut pieces.lock().unwrap_or_else(PoisonError::into_inner))? {
                return Ok(Some((first, piece)));
            }
        }
    }

    fn take(&self, file: usize, pieces: &mut Option<Pieces>) -> anyhow::Result<Option<Piece>> {
        let piece = without_panic(|| match pieces {
            Some(pieces) => pieces.next().transpose(),
            None => pieces.insert(self.files[file].pieces(self.reading, self.crew)?).next().transpose(),
        });
        if !matches!(piece, Ok(Some(_))) {
            // This closes the file.
            *pieces = Some(Box::new(std::iter::empty()));
            let _ = self.first.compare_exchange(file, file + 1, Ordering::Relaxed, Ordering::Relaxed);
        }
        piece.with_context(|| format!("in {}", self.files[file].stored.place))
    }
}

/// Every batch with the index of its file, as they stand in the files.
pub fn in_order<'q>(
    files: &'q [DataFile],
    reading: &'q Arc<Reading>,
    crew: &'q Crew,
) -> impl Iterator<Item = anyhow::Result<(usize, Batch)>> + Send {
    let (queue, mut current) = (Queue::new(files, reading, crew), None::<(usize, Piece)>);
    let mut next = move || loop {
        if let Some((file, piece)) = &mut current {
            let batch = without_panic(|| piece.next().transpose());
            if let Some(batch) = batch.with_context(|| format!("in {}", files[*file].stored.place))? {
                return Ok(Some((*file, batch)));
            }
        }
        current = queue.next()?;
        if current.is_none() {
            return Ok(None);
        }
    };
    std::iter::from_fn(move || next().transpose())
}
