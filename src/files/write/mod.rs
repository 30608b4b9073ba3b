//! A file of rows: some carried columns, and then a view's features. Threads encode groups of rows side by side.

mod carried;
mod json;
mod kind;
mod parquet;
mod text;

use std::collections::{BTreeMap, HashSet};
use std::io::Write;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, bail};
pub use carried::{Carried, Column};

use super::read::{Compression, Format};
use super::{Draft, Place};
use crate::feature::{Cell, Cells, Mark, View};

/// Rows of features.
#[derive(Default)]
pub struct Sheet {
    /// Row after row.
    pub rows: Vec<Cell>,
    pub cells: Cells,
}

impl Sheet {
    pub fn clear(&mut self) {
        self.rows.clear();
        self.cells.rewind(Mark::default());
    }
}

pub struct Output {
    place: Place,
    encoder: Encoder,
    writing: Mutex<Writing>,
}

enum Encoder {
    Text(text::Encoder),
    Parquet(parquet::Encoder),
}

struct Writing {
    file: File,
    rows: u64,
    /// The number of the group that comes next, and the later ones that are ready.
    next: usize,
    ready: BTreeMap<usize, Encoded>,
}

enum File {
    Text(Draft),
    Parquet(Box<parquet::File>),
}

enum Encoded {
    Nothing,
    Text(Vec<u8>),
    Parquet(parquet::RowGroup),
}

pub fn output_format(place: &Place) -> anyhow::Result<Format> {
    match Format::of(&place.name()) {
        Some((format @ (Format::Json | Format::Csv | Format::Parquet), Compression::None)) => Ok(format),
        _ => bail!("the name {place} does not say what to write: end it in .parquet, .jsonl or .csv"),
    }
}

impl Output {
    pub fn create(place: &Place, carried: &Carried, view: &View) -> anyhow::Result<Self> {
        let (names, mut seen): (Vec<_>, _) = (carried.names().chain(view.cell_names()).collect(), HashSet::new());
        if let Some(name) = names.iter().find(|name| !seen.insert(**name)) {
            bail!("the output would have two columns called `{name}`: rename the labels' column, or the feature");
        }
        let (format, mut draft) = (output_format(place)?, place.create()?);
        let start = || -> anyhow::Result<_> {
            if format == Format::Parquet {
                let (encoder, file) = parquet::start(draft, carried, view)?;
                return Ok((Encoder::Parquet(encoder), File::Parquet(file.into())));
            }
            let encoder = text::Encoder::new(&names, format == Format::Csv);
            draft.write_all(&encoder.header())?;
            Ok((Encoder::Text(encoder), File::Text(draft)))
        };
        let (encoder, file) = start().with_context(|| format!("cannot write {place}"))?;
        let writing = Writing { file, rows: 0, next: 0, ready: BTreeMap::new() }.into();
        Ok(Self { place: place.clone(), encoder, writing })
    }

    /// Whether it has no types, so that a table's cells are best carried as they were written.
    pub fn keeps_text(&self) -> bool {
        matches!(&self.encoder, Encoder::Text(encoder) if encoder.is_csv)
    }

    /// Groups are numbered from 0, and appear in that order. Each needs as many rows as `carried` has.
    pub fn group<'g>(&'g self, number: usize, carried: &'g [Column]) -> anyhow::Result<Group<'g>> {
        let form = match &self.encoder {
            Encoder::Text(encoder) => Form::Text(encoder, Vec::new()),
            Encoder::Parquet(encoder) => Form::Parquet(encoder.group(number, carried)?),
        };
        Ok(Group { output: self, number, carried, rows: 0, form })
    }

    /// Makes the file appear, and returns how many rows it has.
    pub fn finish(self) -> anyhow::Result<u64> {
        let writing = self.writing.into_inner().unwrap_or_else(PoisonError::into_inner);
        let draft = match writing.file {
            File::Text(draft) => draft,
            File::Parquet(file) => file.into_inner().with_context(|| format!("cannot write {}", self.place))?,
        };
        draft.finish().map(|()| writing.rows)
    }
}

pub struct Group<'g> {
    output: &'g Output,
    number: usize,
    carried: &'g [Column],
    rows: usize,
    form: Form<'g>,
}

enum Form<'g> {
    Text(&'g text::Encoder, Vec<u8>),
    Parquet(parquet::OpenGroup<'g>),
}

impl Group<'_> {
    pub fn add(&mut self, sheet: &Sheet, rows: usize) -> anyhow::Result<()> {
        self.rows += rows;
        match &mut self.form {
            Form::Text(encoder, out) => encoder.put_rows(out, self.carried, self.rows - rows..self.rows, sheet),
            Form::Parquet(group) => group.add(sheet),
        }
    }

    pub fn finish(self) -> anyhow::Result<()> {
        let encoded = match self.form {
            _ if self.rows == 0 => Encoded::Nothing,
            Form::Text(_, bytes) => Encoded::Text(bytes),
            Form::Parquet(group) => Encoded::Parquet(group.close()?),
        };
        let writing = &mut *self.output.writing.lock().unwrap_or_else(PoisonError::into_inner);
        writing.rows += self.rows as u64;
        writing.ready.insert(self.number, encoded);
        while let Some(encoded) = writing.ready.remove(&writing.next) {
            match (&mut writing.file, encoded) {
                (File::Text(draft), Encoded::Text(bytes)) => draft.write_all(&bytes).map_err(Into::into),
                (File::Parquet(file), Encoded::Parquet(group)) => parquet::append(file, group),
                _ => Ok(()),
            }
            .with_context(|| format!("cannot write {}", self.output.place))?;
            writing.next += 1;
        }
        Ok(())
    }
}
