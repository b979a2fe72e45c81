//! The shipped policies' components are checked in, so that installing needs no WebAssembly toolchain.
//! Beside each is one hash over its sources and itself, which shows when it has gone stale.

use std::fs;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::{Compiler, Error, about};

/// What every component is built from, besides its own package.
const SHARED_SOURCES: [&str; 5] =
    ["wit", "sdk/abi/Cargo.toml", "sdk/abi/src", "sdk/plugin/Cargo.toml", "sdk/plugin/src"];

/// The adapter that makes a placer of a scorer. It is no policy, so it is kept apart from those, in `host/`.
const ADAPTER: &str = "scorer";

/// The shipped policies of a checkout, and the adapter.
#[derive(Debug)]
pub struct Shipped {
    root: PathBuf,
}

impl Shipped {
    pub fn at(root: &Path) -> Result<Self, Error> {
        Ok(Self { root: root.canonicalize().map_err(about(root))? })
    }

    pub fn names(&self) -> Result<Vec<String>, Error> {
        let packages = entries(&self.root.join("plugins"))?.into_iter().chain([self.package(ADAPTER)]);
        let packages = packages.filter(|dir| dir.join("Cargo.toml").exists());
        Ok(packages.filter_map(|dir| Some(dir.file_name()?.to_str()?.to_owned())).collect())
    }

    /// The policies whose checked-in component was not built from today's sources.
    pub fn stale(&self) -> Result<Vec<String>, Error> {
        let is_fresh = |name: &str| {
            let hash = Some(self.sources(name).ok()?.hash_with(&fs::read(self.built(name, "wasm")).ok()?));
            Some(fs::read_to_string(self.built(name, "hash")).ok() == hash)
        };
        Ok(self.names()?.into_iter().filter(|name| is_fresh(name) != Some(true)).collect())
    }

    /// Builds the named policies from source, without touching what is checked in.
    pub fn build(&self, compiler: &Compiler, names: &[String]) -> Result<Vec<Vec<u8>>, Error> {
        let mut arguments =
            vec!["--profile=plugin".into(), "--features=component".into(), "--target-dir=target/components".into()];
        arguments.extend(names.iter().map(|name| format!("--package={name}").into()));
        let packages: Vec<_> = names.iter().map(|name| self.package(name)).collect();
        compiler.build(&self.root, &arguments, &packages)
    }

    /// Replaces a policy's checked-in component with one that was built from `sources`.
    pub fn store(&self, name: &str, sources: Sources, component: &[u8]) -> Result<(), Error> {
        let (wasm, hash) = (self.built(name, "wasm"), self.built(name, "hash"));
        fs::write(&wasm, component).map_err(about(&wasm))?;
        fs::write(&hash, sources.hash_with(component)).map_err(about(&hash))
    }

    fn package(&self, name: &str) -> PathBuf {
        self.root.join(if name == ADAPTER { "host" } else { "plugins" }).join(name)
    }

    fn built(&self, name: &str, extension: &str) -> PathBuf {
        let parent = if name == ADAPTER { self.package(name) } else { self.root.join("plugins") };
        parent.join(format!("built/{name}.{extension}"))
    }

    /// Take these before a build, so that an edit made during it leaves the component stale.
    pub fn sources(&self, name: &str) -> Result<Sources, Error> {
        let mut pending = SHARED_SOURCES.map(|source| self.root.join(source)).to_vec();
        pending.extend(["Cargo.toml", "src"].map(|source| self.package(name).join(source)));
        let mut hash = Sha256::new();
        while let Some(path) = pending.pop() {
            if path.is_dir() {
                pending.extend(entries(&path)?);
            } else {
                hash.update(path.strip_prefix(&self.root).unwrap_or(&path).as_os_str().as_encoded_bytes());
                hash.update(Sha256::digest(fs::read(&path).map_err(about(&path))?));
            }
        }
        Ok(Sources(hash))
    }
}

/// The state of a policy's sources at one moment.
#[derive(Debug)]
pub struct Sources(Sha256);

impl Sources {
    fn hash_with(self, component: &[u8]) -> String {
        let hash = self.0.chain_update(component).finalize();
        hex::encode(hash) + "\n"
    }
}

/// A directory's entries in order, without hidden ones such as an editor's.
fn entries(dir: &Path) -> Result<Vec<PathBuf>, Error> {
    let entries: Result<Vec<_>, _> = fs::read_dir(dir).map_err(about(dir))?.collect();
    let visible = entries
        .map_err(about(dir))?
        .into_iter()
        .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<_> = visible.map(|entry| entry.path()).collect();
    paths.sort();
    Ok(paths)
}
