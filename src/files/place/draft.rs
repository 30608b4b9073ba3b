//! A file in the making. Nobody sees it before it is finished, and dropping it leaves nothing.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use object_store::MultipartUpload;
use tempfile::NamedTempFile;

use super::remote::{Remote, wait};
use super::{Place, Site};

/// A store takes 10,000 parts, and some want them all of one size.
const PART: usize = 16 << 20;

pub struct Draft {
    place: Place,
    form: Form,
}

enum Form {
    /// Beside the file, under a name that readers of data pass over.
    Local(NamedTempFile, PathBuf),
    Remote(Upload),
}

struct Upload {
    remote: Remote,
    pending: Vec<u8>,
    /// Once the file has outgrown one part.
    parts: Option<Box<dyn MultipartUpload>>,
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref())
}

impl Draft {
    pub(super) fn new(place: &Place) -> anyhow::Result<Self> {
        let form = match &place.0 {
            Site::Local(path) => {
                ensure!(!path.is_dir(), "it is a folder: name a file");
                fs::create_dir_all(folder_of(path))?;
                // A file that is replaced stays as private as it was.
                let permissions = fs::metadata(path).map_or(Permissions::from_mode(0o666), |old| old.permissions());
                let mut builder = tempfile::Builder::new();
                builder.prefix("_draft-").permissions(permissions);
                Form::Local(builder.tempfile_in(folder_of(path))?, path.clone())
            }
            Site::Remote(remote) => Form::Remote(Upload { remote: remote.clone(), pending: Vec::new(), parts: None }),
        };
        Ok(Self { place: place.clone(), form })
    }

    /// Makes it durable, and puts it in the place of any file of that name.
    pub fn finish(self) -> anyhow::Result<()> {
        let finish = || match self.form {
            Form::Local(file, path) => {
                file.as_file().sync_all()?;
                file.persist(&path).map_err(|failure| failure.error)?;
                Ok(File::open(folder_of(&path))?.sync_all()?)
            }
            Form::Remote(upload) => upload.finish(),
        };
        finish().with_context(|| format!("cannot write {}", self.place))
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.form {
            Form::Local(file, _) => file.as_file_mut().write(bytes),
            Form::Remote(upload) => {
                if upload.pending.len() == PART {
                    upload.send_part().map_err(io::Error::other)?;
                }
                upload.pending.write(&bytes[..bytes.len().min(PART - upload.pending.len())])
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload {
    fn send_part(&mut self) -> anyhow::Result<()> {
        let parts = match &mut self.parts {
            Some(parts) => parts,
            none => none.insert(self.remote.begin_upload()?),
        };
        wait(parts.put_part(std::mem::take(&mut self.pending).into()))
    }

    fn finish(mut self) -> anyhow::Result<()> {
        if self.parts.is_some() {
            self.send_part()?;
        }
        let Some(mut parts) = self.parts.take() else { return self.remote.put(std::mem::take(&mut self.pending)) };
        wait(async move {
            let completed = parts.complete().await;
            if completed.is_err() {
                let _ = parts.abort().await;
            }
            completed.map(drop)
        })
    }
}

impl Drop for Upload {
    /// A store keeps the parts of an unfinished upload, and charges for them.
    fn drop(&mut self) {
        if let Some(mut parts) = self.parts.take() {
            let _ = wait(async move { parts.abort().await });
        }
    }
}
