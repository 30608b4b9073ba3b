//! A place is a local path or a URL in an object store. Every call blocks, and may come from any thread.

mod draft;
mod remote;

use std::fmt;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, ensure};
use bytes::Bytes;
pub use draft::Draft;
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use remote::Remote;

/// Links can lead in a circle.
const DEEPEST: usize = 32;

#[derive(Clone, Debug)]
pub struct Place(Site);

#[derive(Clone, Debug)]
enum Site {
    Local(PathBuf),
    Remote(Remote),
}

/// A file that was there when it was listed.
#[derive(Clone, Debug)]
pub struct Stored {
    pub place: Place,
    pub size: u64,
    /// An object's, so that one which is replaced while it is read is noticed.
    tag: Option<String>,
}

impl FromStr for Place {
    type Err = anyhow::Error;

    /// Connects to nothing. An object store's settings come from the environment.
    fn from_str(text: &str) -> anyhow::Result<Self> {
        Ok(Self(match text.split_once("://") {
            Some(("file", path)) => Site::Local(path.into()),
            Some((scheme, _)) if scheme.bytes().all(|byte| byte.is_ascii_alphanumeric()) => {
                Site::Remote(Remote::parse(text)?)
            }
            _ => Site::Local(text.into()),
        }))
    }
}

impl From<PathBuf> for Place {
    fn from(path: PathBuf) -> Self {
        Self(Site::Local(path))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Site::Local(path) => path.display().fmt(formatter),
            Site::Remote(remote) => remote.fmt(formatter),
        }
    }
}

impl Place {
    /// Its last part.
    pub fn name(&self) -> String {
        self.to_string().rsplit('/').next().unwrap_or_default().to_owned()
    }

    /// The same for every way to write it.
    pub fn identity(&self) -> String {
        match &self.0 {
            Site::Local(path) => path.canonicalize().as_ref().unwrap_or(path).display().to_string(),
            Site::Remote(remote) => remote.to_string(),
        }
    }

    /// `None` if there is nothing here, or a folder.
    pub fn file(&self) -> anyhow::Result<Option<Stored>> {
        let found = match &self.0 {
            Site::Local(path) => local_file(path),
            Site::Remote(remote) => remote.head(),
        };
        found.with_context(|| format!("cannot read {self}"))
    }

    /// The files at any depth below a folder, each with its path from there, sorted by that. None if it is missing.
    pub fn list(&self) -> anyhow::Result<Vec<(String, Stored)>> {
        let mut files = Vec::new();
        match &self.0 {
            Site::Local(path) => walk(path, "", &mut files),
            Site::Remote(remote) => remote.list().map(|listed| files = listed),
        }
        .with_context(|| format!("cannot list {self}"))?;
        files.sort_by(|left, right| left.0.cmp(&right.0));
        Ok(files)
    }

    /// A whole file. `None` if there is none.
    pub fn read(&self) -> anyhow::Result<Option<Bytes>> {
        let read = |stored: Stored| {
            stored.open()?.bytes_at(0, stored.size as usize).with_context(|| format!("cannot read {self}"))
        };
        self.file()?.map(read).transpose()
    }

    /// Starts a file, which appears whole or not at all. Folders are made as needed.
    pub fn create(&self) -> anyhow::Result<Draft> {
        Draft::new(self).with_context(|| format!("cannot write {self}"))
    }

    /// This folder as a store of its own, for conditional writes and moves. A local one is made if it is missing.
    pub fn store(&self) -> anyhow::Result<Arc<dyn ObjectStore>> {
        match &self.0 {
            Site::Local(path) => {
                fs::create_dir_all(path).context("it is no folder, and cannot be made one")?;
                Ok(Arc::new(LocalFileSystem::new_with_prefix(path)?.with_fsync(true)))
            }
            Site::Remote(remote) => Ok(remote.as_store()),
        }
    }
}

/// Only a hint, which the system may ignore.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub fn read_ahead(file: &File, start: u64, length: u64) {
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fadvise(file, start, length.try_into().ok(), rustix::fs::Advice::WillNeed);
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn local_file(path: &Path) -> anyhow::Result<Option<Stored>> {
    let Some(metadata) = unless_missing(fs::metadata(path))?.filter(|found| !found.is_dir()) else { return Ok(None) };
    ensure!(metadata.is_file(), "it is a pipe or a device: save its content in a file first");
    Ok(Some(Stored { place: path.to_owned().into(), size: metadata.len(), tag: None }))
}

fn walk(folder: &Path, prefix: &str, files: &mut Vec<(String, Stored)>) -> anyhow::Result<()> {
    ensure!(prefix.matches('/').count() <= DEEPEST, "its folders are over {DEEPEST} deep: look for a link in a circle");
    for entry in unless_missing(fs::read_dir(folder))?.into_iter().flatten() {
        let path = entry?.path();
        let relative = format!("{prefix}{}", path.file_name().unwrap_or_default().display());
        if path.is_dir() {
            walk(&path, &format!("{relative}/"), files)?;
        } else {
            let stored = local_file(&path).with_context(|| relative.clone())?;
            files.extend(stored.map(|stored| (relative, stored)));
        }
    }
    Ok(())
}

impl Stored {
    pub fn open(&self) -> anyhow::Result<Opened> {
        let handle = match &self.place.0 {
            Site::Local(path) => {
                Handle::Local(File::open(path).with_context(|| format!("cannot read {}", self.place))?.into())
            }
            Site::Remote(remote) => Handle::Remote(remote.clone(), self.tag.clone()),
        };
        Ok(Opened { handle, size: self.size })
    }
}

/// A file that any number of threads can read at once.
#[derive(Clone, Debug)]
pub struct Opened {
    handle: Handle,
    pub size: u64,
}

#[derive(Clone, Debug)]
enum Handle {
    Local(Arc<File>),
    Remote(Remote, Option<String>),
}

impl Opened {
    pub fn bytes_at(&self, start: u64, length: usize) -> io::Result<Bytes> {
        let end = start.checked_add(length as u64).filter(|end| *end <= self.size);
        let end = end.ok_or_else(|| io::Error::new(io::ErrorKind::UnexpectedEof, "it ends too early"))?;
        match &self.handle {
            _ if length == 0 => Ok(Bytes::new()),
            Handle::Local(file) => {
                let mut bytes = vec![0; length];
                file.read_exact_at(&mut bytes, start)?;
                Ok(bytes.into())
            }
            Handle::Remote(remote, tag) => remote.get(start..end, tag.clone()).map_err(io::Error::other),
        }
    }

    /// For bytes that will be read in small pieces. It returns a remote file's, and a local one's come into the cache.
    pub fn fetch_ahead(&self, start: u64, length: u64) -> io::Result<Option<Bytes>> {
        let Handle::Local(file) = &self.handle else { return self.bytes_at(start, length as usize).map(Some) };
        read_ahead(file, start, length);
        Ok(None)
    }

    /// Whether each read is a request, so that a few large ones are best.
    pub fn is_remote(&self) -> bool {
        matches!(self.handle, Handle::Remote(..))
    }
}
