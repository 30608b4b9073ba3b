//! Which files are meant, and what their names say of them.

use std::collections::HashSet;
use std::io::{self, Read};

use anyhow::{Context, ensure};
use percent_encoding::percent_decode_str;

use super::Stream;
use crate::files::{Place, Stored};

/// What lies beside data and is none.
const NOTES: [&str; 10] = ["md", "avsc", "proto", "toml", "yaml", "yml", "crc", "pdf", "sh", "py"];
const NAMES: &str = "end it in .jsonl, .csv, .tsv, .parquet or .avro, with or without .gz or .zst";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Csv,
    Tsv,
    Parquet,
    Avro,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Format {
    pub fn of(name: &str) -> Option<(Self, Compression)> {
        let name = name.to_ascii_lowercase();
        let (name, compression) = match name.rsplit_once('.')? {
            (rest, "gz" | "gzip") => (rest, Compression::Gzip),
            (rest, "zst" | "zstd") => (rest, Compression::Zstd),
            _ => (name.as_str(), Compression::None),
        };
        let format = match name.rsplit_once('.')?.1 {
            "jsonl" | "ndjson" | "json" => Self::Json,
            "csv" => Self::Csv,
            "tsv" => Self::Tsv,
            "parquet" | "pq" => Self::Parquet,
            "avro" => Self::Avro,
            _ => return None,
        };
        Some((format, compression))
    }
}

impl Compression {
    pub(super) fn undo(self, stream: Stream) -> io::Result<Box<dyn Read + Send>> {
        Ok(match self {
            Self::None => Box::new(stream),
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(stream)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(stream)?),
        })
    }
}

#[derive(Clone, Debug)]
pub struct DataFile {
    pub stored: Stored,
    pub format: Format,
    pub compression: Compression,
}

impl DataFile {
    /// In the order given, with a folder's files by name, and none twice.
    pub fn find(given: &[String]) -> anyhow::Result<Vec<Self>> {
        let mut files = Vec::new();
        for text in given {
            let place: Place = text.parse()?;
            if let Some(stored) = place.file()? {
                files.push(Self::new(stored, "")?);
                continue;
            }
            let (listed, before) = (place.list()?, files.len());
            let folders: HashSet<_> =
                listed.iter().flat_map(|(path, _)| path.match_indices('/').map(|(end, _)| &path[..end])).collect();
            for (_, stored) in listed.iter().filter(|(path, _)| is_data(path) && !folders.contains(&**path)) {
                files.push(Self::new(stored.clone(), ", or start it with _ if it holds no data")?);
            }
            ensure!(files.len() > before, "{place} is no file, and no folder with files of data: check the path");
        }
        let mut seen = HashSet::new();
        files.retain(|file| seen.insert(file.stored.place.identity()));
        Ok(files)
    }

    fn new(stored: Stored, other_remedy: &str) -> anyhow::Result<Self> {
        let (format, compression) = Format::of(&stored.place.name())
            .with_context(|| format!("the name {} does not say its format: {NAMES}{other_remedy}", stored.place))?;
        Ok(Self { stored, format, compression })
    }

    pub fn locate(&self, row: u64) -> String {
        let unit = if matches!(self.format, Format::Parquet | Format::Avro) { "row" } else { "line" };
        format!("{}, {unit} {row}", self.stored.place)
    }

    /// The columns that Hive and Spark keep in the names of folders, as in `event_type=click/`.
    pub fn folder_columns(&self) -> Vec<(String, String)> {
        let path = self.stored.place.to_string();
        let columns = path.rsplit('/').skip(1).filter_map(|folder| folder.split_once('='));
        (columns.filter(|(_, text)| *text != "__HIVE_DEFAULT_PARTITION__"))
            .map(|(name, text)| (name.to_owned(), percent_decode_str(text).decode_utf8_lossy().into_owned()))
            .collect()
    }
}

fn is_data(path: &str) -> bool {
    let is_note = path.rsplit_once('.').is_some_and(|(_, ending)| NOTES.contains(&&*ending.to_ascii_lowercase()));
    let is_hidden = |part: &str| part.starts_with(['_', '.']) || part.starts_with("README");
    !is_note && !path.split('/').any(is_hidden)
}
