//! The engine, and the one path by which a component is loaded.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use apportion_abi::wire::Topics;
use apportion_core::PolicyKind;
use apportion_types::printable;
use sha2::{Digest, Sha256};
use wasmtime::component::{Component, HasSelf, InstancePre, Linker};
use wasmtime::{Config, Engine};

use crate::bindings::{PACKAGE, VERSION, grants, host, lifecycle};
use crate::cache::Cache;
use crate::imports::State;
use crate::instance::{Allocator, Export, Instance, Placer, Reclaimer};
use crate::limits::MIB;
use crate::{Choice, Error, Limits, Plugin, PluginInfo, SettingInfo, shipped, shipped_names};

/// Deadlines are kept to within this.
pub(crate) const TICK: Duration = Duration::from_millis(10);

const MAX_SETTINGS_SHOWN: usize = 100;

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
        let mut config = Config::new();
        config.epoch_interruption(true).concurrency_support(false).wasm_memory64(false);
        // The same inputs must give the same decisions on any machine.
        config.cranelift_nan_canonicalization(true).wasm_relaxed_simd(false);
        let engine = Engine::new(&config).map_err(|error| Error::Engine(format!("{error:#}")))?;

        let weak = engine.weak();
        let tick = move || {
            while weak.upgrade().map(|engine| engine.increment_epoch()).is_some() {
                std::thread::sleep(TICK);
            }
        };
        std::thread::Builder::new()
            .name("epoch".into())
            .spawn(tick)
            .map_err(|error| Error::Engine(error.to_string()))?;
        Ok(Self { engine, cache: limits.cache.then(Cache::of_user).flatten(), limits: Arc::new(limits) })
    }

    /// Compiles a policy, and has an instance of it check the settings.
    pub fn load(&self, kind: PolicyKind, choice: &Choice) -> Result<Plugin, Error> {
        let load = || match shipped::component(&choice.source) {
            Some(bytes) => self.load_bytes(kind, bytes, choice),
            None if choice.is_file() => self.load_bytes(kind, &self.read(&choice.source)?, choice),
            None => {
                let names = shipped_names(kind).collect::<Vec<_>>().join(", ");
                Err(format!("no shipped policy has that name; choose from {names}, or give the path of a .wasm file"))
            }
        };
        load().map_err(|cause| Error::Refused { kind, origin: choice.source.clone(), cause: printable(&cause, 1000) })
    }

    fn read(&self, path: &str) -> Result<Vec<u8>, String> {
        let most = self.limits.file_mib as usize * MIB;
        if !std::fs::metadata(path).map_err(|error| error.to_string())?.is_file() {
            return Err("it is not a regular file".to_owned());
        }
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(most as u64 + 1).read_to_end(&mut bytes))
            .map_err(|e| e.to_string())?;
        if bytes.len() > most {
            return Err(format!("it is larger than {} MiB (sandbox.file_mib)", self.limits.file_mib));
        }
        Ok(bytes)
    }

    fn load_bytes(&self, kind: PolicyKind, bytes: &[u8], choice: &Choice) -> Result<Plugin, String> {
        let info = PluginInfo {
            kind,
            name: choice.source.clone(),
            version: String::new(),
            description: String::new(),
            digest: Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect(),
            settings: serde_json::Value::Object(choice.settings.clone()).to_string(),
            known_settings: Vec::new(),
        };
        let component = self.link(kind, &self.compile(bytes, &info.digest)?)?;
        let plugin = Plugin { runtime: self.clone(), component, info: Arc::new(info), topics: Topics::empty() };
        match kind {
            PolicyKind::Allocator => try_out::<Allocator>(plugin),
            PolicyKind::Placer => try_out::<Placer>(plugin),
            PolicyKind::Reclaimer => try_out::<Reclaimer>(plugin),
        }
    }

    fn compile(&self, bytes: &[u8], digest: &str) -> Result<Component, String> {
        if !bytes.starts_with(b"\0asm") {
            return Err("it is not a WebAssembly file".to_owned());
        }
        if bytes.starts_with(b"\0asm\x01\0\0\0") {
            return Err("it is a core WebAssembly module, which has yet to be made into a component".to_owned());
        }
        if let Some(component) = self.cache.as_ref().and_then(|cache| cache.load(&self.engine, digest)) {
            return Ok(component);
        }
        let component = Component::from_binary(&self.engine, bytes);
        let component = component.map_err(|error| format!("it is not a valid component: {error:#}"))?;
        self.cache.iter().for_each(|cache| cache.store(digest, &component));
        Ok(component)
    }

    /// Checks a component's world, and gives it the imports of that world and no others.
    fn link(&self, kind: PolicyKind, component: &Component) -> Result<InstancePre<State>, String> {
        let world = component.component_type();
        let exports: Vec<_> = world.exports(&self.engine).filter_map(|(name, _)| ours(name)).collect();
        let is_kind = |kind| exports.iter().any(|&(interface, _)| interface == own_interface(kind));
        if !is_kind(kind) {
            return Err(match PolicyKind::ALL.into_iter().find(|&other| is_kind(other)) {
                Some(other) => format!("its kind is {other}"),
                None => format!("it is not a policy: it does not export {PACKAGE}{}", own_interface(kind)),
            });
        }
        if let Some((_, version)) = exports.iter().find(|(_, version)| track(version) != track(VERSION)) {
            return Err(format!(
                "it is built for version {version} of the WIT and this host has {VERSION}; rebuild it"
            ));
        }
        let is_allowed = |name| match ours(name) {
            Some(("types" | "host", _)) => true,
            Some(("grants", _)) => kind == PolicyKind::Allocator,
            _ => false,
        };
        // A toolchain may import a type under a plain name, which gives access to nothing.
        let imports = world.imports(&self.engine).filter(|(_, import)| !is_type(&import.ty));
        if let Some(name) = imports.map(|(name, _)| name).find(|name| !is_allowed(name)) {
            return Err(format!("it imports {name}, which a {kind} may not use"));
        }

        let mut linker = Linker::new(&self.engine);
        host::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)
            .and_then(|()| grants::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state))
            .and_then(|()| linker.instantiate_pre(component))
            .map_err(|error| format!("its imports do not match version {VERSION} of the WIT: {error:#}"))
    }
}

fn is_type(item: &wasmtime::component::types::ComponentItem) -> bool {
    matches!(item, wasmtime::component::types::ComponentItem::Type(_))
}

fn own_interface(kind: PolicyKind) -> &'static str {
    match kind {
        PolicyKind::Allocator => "allocation",
        PolicyKind::Placer => "placing",
        PolicyKind::Reclaimer => "reclaiming",
    }
}

/// The interface and version in a name from our package.
fn ours(name: &str) -> Option<(&str, &str)> {
    name.strip_prefix(PACKAGE)?.split_once('@')
}

/// The part of a version that compatible versions share.
fn track(version: &str) -> Vec<&str> {
    version.split('.').take(if version.starts_with("0.") { 2 } else { 1 }).collect()
}

/// Starts an instance, to learn what the plugin is and whether it takes its settings.
fn try_out<E: Export>(mut plugin: Plugin) -> Result<Plugin, String> {
    let mut instance = Instance::<E>::start(&plugin, 0)?;
    let lifecycle::Metadata { name, version, description, settings } = instance.describe()?;
    let setting = |setting: &lifecycle::Setting| SettingInfo {
        name: printable(&setting.name, 64),
        default: printable(&setting.default, 200),
        description: printable(&setting.description, 500),
    };
    plugin.topics = instance.topics();
    let info = Arc::make_mut(&mut plugin.info);
    (info.name, info.version) = (printable(&name, 64), printable(&version, 64));
    info.description = printable(&description, 500);
    info.known_settings = settings.iter().take(MAX_SETTINGS_SHOWN).map(setting).collect();
    Ok(plugin)
}
