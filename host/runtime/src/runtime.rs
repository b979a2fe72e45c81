//! The engine, and the one path by which a component is loaded.

use std::sync::Arc;

use apportion_core::PolicyKind;
use apportion_types::is_policy_file;
use wasmtime::Engine;
use wasmtime::component::Component;

use crate::cache::Cache;
use crate::limits::MIB;
use crate::world::World;
use crate::{Choice, Code, Error, Limits, Plugin, Settings, compiler, shipped_names};

/// Compiles and runs components. It is cheap to clone.
#[derive(Debug, Clone)]
pub struct Runtime {
    pub(crate) engine: Engine,
    pub(crate) limits: Arc<Limits>,
    cache: Option<Cache>,
}

impl Runtime {
    pub fn new(limits: Limits) -> Result<Self, Error> {
        limits.check()?;
        let engine = compiler::engine().map_err(|error| Error::Engine(format!("{error:#}")))?;
        let (weak, interval) = (engine.weak(), limits.tick);
        let tick = move || {
            while weak.upgrade().map(|engine| engine.increment_epoch()).is_some() {
                std::thread::sleep(interval);
            }
        };
        std::thread::Builder::new()
            .name("epoch".into())
            .spawn(tick)
            .map_err(|error| Error::Engine(error.to_string()))?;
        Ok(Self { engine, cache: limits.cache.then(Cache::of_user).flatten(), limits: Arc::new(limits) })
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// Compiles a policy, and has an instance of it check the settings.
    pub fn load(&self, kind: PolicyKind, choice: &Choice) -> Result<Plugin, Error> {
        self.load_code(kind, &self.find(kind, &choice.source)?, &choice.settings)
    }

    /// The component that [`Choice::source`] names. This reads files and calls registries, so the source must not
    /// come from the network.
    pub fn find(&self, kind: PolicyKind, source: &str) -> Result<Code, Error> {
        self.find_among(&[kind], source).map_err(|cause| Error::refused(kind, source, &cause))
    }

    /// The shipped policy of this name. It never reads a file.
    pub fn shipped(&self, kind: PolicyKind, name: &str) -> Result<Code, Error> {
        shipped_among(&[kind], name).map_err(|cause| Error::refused(kind, name, &cause))
    }

    /// Like [`load`](Self::load), for bytes that are at hand.
    pub fn load_code(&self, kind: PolicyKind, code: &Code, settings: &Settings) -> Result<Plugin, Error> {
        let load = || {
            // Compiling can take a minute, so a component that could never run is refused before that.
            let world = self.world_of(code, Some(kind))?;
            Plugin::new(self, &self.compile(code)?, world, code, settings)
        };
        load().map_err(|cause| Error::refused(kind, code.origin(), &cause))
    }

    /// Like [`find`](Self::find), for a policy of any kind.
    pub fn find_any(&self, source: &str) -> Result<Code, Error> {
        self.find_among(&PolicyKind::ALL, source).map_err(|cause| Error::no_policy(source, &cause))
    }

    /// What kind of policy this is. None of it is compiled or run.
    pub fn kind_of(&self, code: &Code) -> Result<PolicyKind, Error> {
        self.world_of(code, None).map(|world| world.kind).map_err(|cause| Error::no_policy(code.origin(), &cause))
    }

    fn find_among(&self, kinds: &[PolicyKind], source: &str) -> Result<Code, String> {
        if apportion_registry::is_reference(source) {
            return Code::pull(source, self.limits.file_mib);
        }
        if is_policy_file(source) {
            return Code::read(source, self.limits.file_mib as usize * MIB);
        }
        shipped_among(kinds, source)
    }

    fn world_of(&self, code: &Code, expected: Option<PolicyKind>) -> Result<World, String> {
        let bytes = code.bytes();
        if !code.is_shipped() && bytes.len() > self.limits.file_mib as usize * MIB {
            return Err(format!("it is larger than {} MiB (sandbox.file_mib)", self.limits.file_mib));
        }
        if !bytes.starts_with(b"\0asm") {
            return Err("it is not a WebAssembly file".to_owned());
        }
        if bytes.starts_with(b"\0asm\x01\0\0\0") {
            return Err("it is a core WebAssembly module, which has yet to be made into a component".to_owned());
        }
        World::of(bytes, expected)
    }

    pub(crate) fn compile(&self, code: &Code) -> Result<Component, String> {
        if let Some(component) = self.cache.as_ref().and_then(|cache| cache.load(&self.engine, code.digest())) {
            return Ok(component);
        }
        let component = compiler::compile(&self.engine, code, &self.limits)?;
        self.cache.iter().for_each(|cache| cache.store(code.digest(), &component));
        Ok(component)
    }
}

fn shipped_among(kinds: &[PolicyKind], name: &str) -> Result<Code, String> {
    Code::shipped(name).ok_or_else(|| {
        let names = kinds.iter().flat_map(|&kind| shipped_names(kind)).collect::<Vec<_>>();
        let (choices, suggestion) = (names.join(", "), apportion_typo::suggestion(name, names));
        format!("no shipped policy has that name; choose from {choices}, or give the path of a .wasm file{suggestion}")
    })
}
