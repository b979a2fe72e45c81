//! Compiled components, kept between runs.
//!
//! Whoever can write machine code here controls the process that loads it, so a directory is used only if
//! it is this user's and nobody else may enter it. Any failure just means compiling again.

use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;
use std::{env, process, thread};

use sha2::{Digest, Sha256};
use wasmtime::Engine;
use wasmtime::component::Component;

/// Beyond this many entries, the oldest go.
const MAX_ENTRIES: usize = 64;
const CHECKSUM_BYTES: usize = 32;

#[derive(Debug, Clone)]
pub(crate) struct Cache(PathBuf);

impl Cache {
    pub(crate) fn of_user() -> Option<Self> {
        let home = || Some(env::home_dir()?.join(".cache"));
        let root = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(home).filter(|it| it.is_absolute())?;
        Self::at(root.join("apportion/compiled"))
    }

    fn at(dir: PathBuf) -> Option<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(&dir).ok()?;
        let (found, process) = (fs::symlink_metadata(&dir).ok()?, fs::metadata("/proc/self").ok()?);
        (found.is_dir() && found.uid() == process.uid() && found.mode() & 0o077 == 0).then_some(Self(dir))
    }

    fn path(&self, engine: &Engine, digest: &str) -> PathBuf {
        let mut compiler = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut compiler);
        self.0.join(format!("{digest}-{:016x}", compiler.finish()))
    }

    /// The compiled form of the component with this digest.
    #[allow(unsafe_code, reason = "wasmtime cannot check machine code")]
    pub(crate) fn load(&self, engine: &Engine, digest: &str) -> Option<Component> {
        let entry = fs::read(self.path(engine, digest)).ok()?;
        let (checksum, code) = entry.split_at_checked(CHECKSUM_BYTES)?;
        if Sha256::digest(code).as_slice() != checksum {
            return None;
        }
        // SAFETY: only this user can have written the entry, and it is as `store` left it.
        unsafe { Component::deserialize(engine, code) }.ok()
    }

    pub(crate) fn store(&self, digest: &str, component: &Component) {
        let (Ok(code), path) = (component.serialize(), self.path(component.engine(), digest)) else { return };
        let partial = path.with_extension(format!("{}-{:?}", process::id(), thread::current().id()));
        let entry = [Sha256::digest(&code).as_slice(), &code].concat();
        if fs::write(&partial, entry).and_then(|()| fs::rename(&partial, &path)).is_err() {
            let _ = fs::remove_file(&partial);
        }
        self.trim();
    }

    fn trim(&self) {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let mut dated: Vec<_> =
            entries.filter_map(|it| Some((it.metadata().ok()?.modified().ok()?, it.path()))).collect();
        dated.sort_unstable();
        for (_, path) in dated.iter().rev().skip(MAX_ENTRIES) {
            let _ = fs::remove_file(path);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn empty_component(engine: &Engine) -> Component {
        Component::from_binary(engine, &wat::parse_str("(component)").unwrap()).unwrap()
    }

    #[test]
    fn an_entry_is_found_under_its_digest_unless_it_is_damaged() {
        let (dir, engine) = (tempfile::tempdir().unwrap(), Engine::default());
        let cache = Cache::at(dir.path().join("cache")).unwrap();
        cache.store("a", &empty_component(&engine));
        assert!(cache.load(&engine, "a").is_some() && cache.load(&engine, "b").is_none());

        let mut entry = fs::read(cache.path(&engine, "a")).unwrap();
        *entry.last_mut().unwrap() ^= 1;
        fs::write(cache.path(&engine, "a"), entry).unwrap();
        assert!(cache.load(&engine, "a").is_none());
    }

    #[test]
    fn a_directory_that_others_can_enter_is_not_used() {
        let dir = tempfile::tempdir().unwrap();
        fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o770)).unwrap();
        assert!(Cache::at(dir.path().to_owned()).is_none());
    }

    #[test]
    fn it_does_not_grow_for_ever() {
        let dir = tempfile::tempdir().unwrap();
        let (cache, component) = (Cache::at(dir.path().join("cache")).unwrap(), empty_component(&Engine::default()));
        (0..MAX_ENTRIES + 3).for_each(|digest| cache.store(&digest.to_string(), &component));
        assert_eq!(fs::read_dir(&cache.0).unwrap().count(), MAX_ENTRIES);
    }
}
