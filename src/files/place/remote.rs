//! A path in an object store, behind calls that block.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, LazyLock, mpsc};

use anyhow::{Context, anyhow, bail, ensure};
use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{GetOptions, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt};
use url::Url;

use super::{Place, Site, Stored};

#[derive(Clone, Debug)]
pub(super) struct Remote {
    store: Arc<dyn ObjectStore>,
    /// The URL up to its path.
    root: Arc<str>,
    path: Path,
}

impl fmt::Display for Remote {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.root, self.path)
    }
}

impl Remote {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let url = Url::parse(text).context("a URL of files is written as s3://BUCKET/PATH")?;
        let prefix = match url.scheme() {
            "s3" | "s3a" => "AWS_",
            "gs" => "GOOGLE_",
            "az" | "abfs" | "abfss" => "AZURE_",
            other => bail!("files cannot be at {other}://: name a path, or a URL with s3://, gs://, az:// or abfss://"),
        };
        ensure!(
            url.password().is_none() && url.query().is_none(),
            "a URL of files has no password or query: set the store's {prefix} variables in the environment"
        );
        let variables =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let (store, path) = object_store::parse_url_opts(&url, variables.filter(|(name, _)| name.starts_with(prefix)))
            .map_err(|error| anyhow!("cannot use {url}: {error}: check the {prefix} variables"))?;
        Ok(Self { store: store.into(), root: url[..url::Position::BeforePath].into(), path })
    }

    pub fn as_store(&self) -> Arc<dyn ObjectStore> {
        Arc::new(PrefixStore::new(Arc::clone(&self.store), self.path.clone()))
    }

    fn stored(&self, object: ObjectMeta) -> Stored {
        let place = Place(Site::Remote(Self { path: object.location, ..self.clone() }));
        Stored { place, size: object.size, tag: object.e_tag }
    }

    pub fn head(&self) -> anyhow::Result<Option<Stored>> {
        if self.path.is_root() {
            return Ok(None);
        }
        let Self { store, path, .. } = self.clone();
        let object = wait(async move { unless_missing(store.head(&path).await) })?;
        // Some stores show a folder as an empty object.
        let is_folder = object.as_ref().is_some_and(|object| object.size == 0) && !self.list()?.is_empty();
        Ok(object.filter(|_| !is_folder).map(|object| self.stored(object)))
    }

    pub fn list(&self) -> anyhow::Result<Vec<(String, Stored)>> {
        let Self { store, path, .. } = self.clone();
        let objects: Vec<ObjectMeta> = wait(async move { store.list(Some(&path)).try_collect().await })?;
        let named = objects.into_iter().filter_map(|object| {
            let relative = object.location.as_ref().strip_prefix(self.path.as_ref())?.trim_start_matches('/');
            Some((relative.to_owned(), self.stored(object))).filter(|(relative, _)| !relative.is_empty())
        });
        Ok(named.collect())
    }

    pub fn get(&self, range: Range<u64>, tag: Option<String>) -> anyhow::Result<Bytes> {
        let Self { store, path, .. } = self.clone();
        let options = GetOptions::new().with_range(Some(range)).with_if_match(tag);
        wait(async move { store.get_opts(&path, options).await?.bytes().await })
    }

    pub fn put(&self, bytes: Vec<u8>) -> anyhow::Result<()> {
        let Self { store, path, .. } = self.clone();
        wait(async move { store.put(&path, bytes.into()).await.map(drop) })
    }

    pub fn begin_upload(&self) -> anyhow::Result<Box<dyn MultipartUpload>> {
        let Self { store, path, .. } = self.clone();
        wait(async move { store.put_multipart(&path).await })
    }
}

fn unless_missing<T>(result: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match result {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        other => other.map(Some),
    }
}

/// Requests run on a thread of their own, so the caller may be in another runtime or in none.
pub(super) fn wait<T: Send + 'static>(
    request: impl Future<Output = object_store::Result<T>> + Send + 'static,
) -> anyhow::Result<T> {
    static RUNTIME: LazyLock<std::io::Result<tokio::runtime::Handle>> = LazyLock::new(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        std::thread::Builder::new()
            .name("objects".into())
            .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        Ok(handle)
    });
    let (answer, answered) = mpsc::channel();
    let runtime = RUNTIME.as_ref().map_err(|error| anyhow!("cannot start a thread: {error}"))?;
    runtime.spawn(async move { drop(answer.send(request.await)) });
    // The library's message holds its causes already.
    answered.recv().context("the request was dropped")?.map_err(|error| anyhow!("{error}"))
}
