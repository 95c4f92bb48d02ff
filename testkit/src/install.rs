//! Finding programs, and fetching the ones that may be fetched.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

pub(crate) fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// The folder `name` in the user's cache, which `install` creates the first time. Other processes wait meanwhile.
pub(crate) fn cached(name: &str, install: impl FnOnce(&Path)) -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache"))).expect("HOME or XDG_CACHE_HOME is set");
    let cache = cache.join("tranche-tests");
    fs::create_dir_all(&cache).unwrap_or_else(|error| panic!("cannot create {}: {error}", cache.display()));

    let lock = File::create(cache.join(format!("{name}.lock"))).expect("a lock file in the cache");
    lock.lock().expect("a lock in the cache");
    let folder = cache.join(name);
    let seal = folder.join("installed");
    if !seal.exists() {
        let _ = fs::remove_dir_all(&folder);
        install(&folder);
        File::create(seal).expect("a file in the cache");
    }
    folder
}
