//! Folders and buckets, behind one interface.

mod upload;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use url::Url;

pub use self::upload::Upload;
use crate::{Error, Result, aws, warn_once};

const SCHEMES: [&str; 3] = ["s3", "gs", "az"];

/// Where a checkpoint, a sink's files or a table lives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// Absolute.
    Local(PathBuf),
    /// Credentials and endpoints come from each store's usual environment variables.
    Remote(Url),
}

impl Location {
    /// A relative path is taken from `folder`.
    pub fn parse(text: &str, folder: &Path) -> Result<Self> {
        let Some((scheme, _)) = text.split_once("://") else {
            return local_path(text, folder).map(Self::Local);
        };
        let refuse = |why: String| Error::bad_job(why).remedy("give a path, or a URL of s3://, gs:// or az://");
        let url = Url::parse(text).map_err(|error| refuse(format!("not a valid URL: {error}")))?;
        if scheme == "file" {
            return url.to_file_path().map(Self::Local).map_err(|()| refuse("a file:// URL takes no host".into()));
        }
        if !SCHEMES.contains(&scheme) {
            return Err(refuse(format!("{scheme}:// is not a store that Tranche knows")));
        }
        if url.password().is_some() {
            return Err(Error::bad_job("a store's URL cannot hold a password")
                .remedy("set the store's environment variables, such as AWS_SECRET_ACCESS_KEY"));
        }
        Ok(Self::Remote(url))
    }

    /// A store rooted at this location, whose writes are durable when they return. Opening creates nothing.
    pub fn open(&self) -> Result<Arc<dyn ObjectStore>> {
        let refuse = |error: &dyn fmt::Display| Error::bad_job(format!("cannot open {self}: {error}"));
        match self {
            Self::Local(path) => {
                let root =
                    object_store::path::Path::from_absolute_path(resolve(path)).map_err(|error| refuse(&error))?;
                Ok(Arc::new(PrefixStore::new(LocalFileSystem::new().with_fsync(true), root)))
            }
            Self::Remote(url) if url.scheme() == "s3" => {
                let store = aws::s3().map_err(|error| error.context(self))?.with_url(url.as_str()).build();
                let root = object_store::path::Path::from_url_path(url.path()).map_err(|error| refuse(&error))?;
                Ok(Arc::new(PrefixStore::new(store.map_err(|error| refuse(&error))?, root)))
            }
            Self::Remote(url) => {
                let settings = std::env::vars_os()
                    .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
                    .filter(|(name, _)| ["GOOGLE_", "AZURE_"].iter().any(|prefix| name.starts_with(prefix)))
                    .map(|(name, value)| (name.to_ascii_lowercase(), value));
                let (store, root) = object_store::parse_url_opts(url, settings).map_err(|error| refuse(&error))?;
                Ok(Arc::new(PrefixStore::new(store, root)))
            }
        }
    }
}

/// A path of a job file, which is taken from `folder` if it is relative.
///
/// A leading `~` is refused, and not expanded: the processes of one job may have different homes. Where a folder of
/// that name exists, it may hold a job's checkpoint or output, so it stays in use.
pub fn local_path(text: &str, folder: &Path) -> Result<PathBuf> {
    if let Some(name) = text.split('/').next().filter(|name| name.starts_with('~')) {
        let literal = folder.join(name);
        if !literal.exists() {
            return Err(Error::bad_job("a path cannot start with `~`, which only a shell expands")
                .remedy("write ${HOME}/ for the home folder, or put ./ before a name that starts with `~`"));
        }
        warn_once(format!(
            "a path that starts with `{name}` leads into {}, and not to a home folder; put ./ before it to confirm that",
            literal.display()
        ));
    }
    Ok(folder.join(text))
}

/// Resolves links and `..`, which a store's paths cannot hold, in a path whose end may not exist yet.
fn resolve(path: &Path) -> PathBuf {
    if let Ok(real) = path.canonicalize() {
        return real;
    }
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => resolve(parent).join(name),
        (Some(parent), None) => resolve(parent).parent().unwrap_or(Path::new("/")).to_owned(),
        (None, _) => path.to_owned(),
    }
}

impl fmt::Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(out),
            Self::Remote(url) => url.fmt(out),
        }
    }
}

/// Denied access needs a person; a full disk or a store that is away may mend itself.
impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        use object_store::Error::{Generic, JoinError, PermissionDenied, Unauthenticated};
        let is_denied_locally = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source())
            .filter_map(|cause| cause.downcast_ref::<std::io::Error>())
            .any(|cause| {
                use std::io::ErrorKind::{NotADirectory, PermissionDenied, ReadOnlyFilesystem};
                matches!(cause.kind(), NotADirectory | PermissionDenied | ReadOnlyFilesystem)
            });
        if is_denied_locally || matches!(error, PermissionDenied { .. } | Unauthenticated { .. }) {
            Self::fatal(error).remedy("check the location, and this process's credentials and right to use it")
        } else if matches!(error, Generic { .. } | JoinError { .. }) {
            Self::outage(error)
        } else {
            Self::retry(error)
        }
    }
}
