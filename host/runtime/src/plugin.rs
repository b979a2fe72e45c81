//! A policy that is ready to run, and how it is chosen.

use std::sync::Arc;

use apportion_abi::Topics;
use apportion_core::{PolicyKind, Time};
use apportion_types::{is_policy_file, printable};
use serde_json::{Map, Value};
use wasmtime::component::{Component, InstancePre};

use crate::bindings::lifecycle;
use crate::imports::State;
use crate::instance::{Allocator, Export, Instance, Placer, Reclaimer};
use crate::world::{self, World};
use crate::{Code, Error, Limits, Profile, Runtime, scorer, shipped_names};

const MAX_SETTINGS_SHOWN: usize = 100;

/// A JSON object, whose meaning is up to the policy.
pub type Settings = Map<String, Value>;

/// Which policy to load, and how to set it up.
#[derive(Debug, Clone, PartialEq)]
pub struct Choice {
    /// A shipped policy's name, an `oci://` reference, or a path that ends in `.wasm` or has a slash in it.
    pub source: String,
    pub settings: Settings,
}

impl Choice {
    /// A policy with its default settings.
    pub fn named(source: &str) -> Self {
        Self { source: source.to_owned(), settings: Map::new() }
    }

    pub fn default_for(kind: PolicyKind) -> Self {
        Self::named(shipped_names(kind).next().unwrap_or_default())
    }

    /// Whether `source` is a path.
    pub fn is_file(&self) -> bool {
        is_policy_file(&self.source) && !self.is_in_registry()
    }

    /// Whether `source` is an `oci://` reference.
    pub fn is_in_registry(&self) -> bool {
        apportion_registry::is_reference(&self.source)
    }
}

/// A compiled component with settings that it has accepted. It is cheap to clone.
#[derive(Clone)]
pub struct Plugin {
    pub(crate) runtime: Runtime,
    pub(crate) component: InstancePre<State>,
    /// If there is one, `component` is the adapter that makes a placer of it.
    pub(crate) scorer: Option<InstancePre<State>>,
    pub(crate) info: Arc<PluginInfo>,
    pub(crate) profile: Option<Profile>,
    code: Code,
    settings: Arc<Settings>,
    topics: Topics,
    is_tunable: bool,
}

impl Plugin {
    pub(crate) fn new(
        runtime: &Runtime,
        component: &Component,
        world: World,
        code: &Code,
        settings: &Settings,
    ) -> Result<Self, String> {
        let info = Arc::new(PluginInfo {
            kind: world.kind,
            name: code.origin().to_owned(),
            version: String::new(),
            description: String::new(),
            digest: code.digest().to_owned(),
            wit_version: world.version,
            imports: world.imports,
            settings: String::new(),
            known_settings: Vec::new(),
            ignores_guarantees: false,
        });
        let linked = world::link(component)?;
        let (component, scorer) =
            if world.is_scorer { (scorer::adapter(runtime)?, Some(linked)) } else { (linked, None) };
        let (runtime, code) = (runtime.clone(), code.clone());
        Self {
            runtime,
            component,
            scorer,
            info,
            profile: None,
            code,
            settings: Arc::default(),
            topics: Topics::empty(),
            is_tunable: false,
        }
        .set_up(settings)
    }

    /// The same component with other settings.
    pub fn with_settings(&self, settings: &Settings) -> Result<Self, Error> {
        self.clone().set_up(settings).map_err(|cause| Error::refused(self.info.kind, self.code.origin(), &cause))
    }

    /// Whether a running instance can take the settings of `other`, which is the same component.
    pub fn can_be_tuned_to(&self, other: &Self) -> bool {
        self.is_tunable && self.topics == other.topics
    }

    fn set_up(mut self, settings: &Settings) -> Result<Self, String> {
        Arc::make_mut(&mut self.info).settings = Value::Object(settings.clone()).to_string();
        self.settings = Arc::new(settings.clone());
        match self.info.kind {
            PolicyKind::Allocator => self.try_out::<Allocator>(),
            PolicyKind::Placer => self.try_out::<Placer>(),
            PolicyKind::Reclaimer => self.try_out::<Reclaimer>(),
        }
    }

    /// Starts an instance, to learn what the plugin is and whether it takes its settings.
    fn try_out<E: Export>(mut self) -> Result<Self, String> {
        let mut instance = Instance::<E>::start(&self, 0, Time::from_millis(0)).map_err(|it| it.cause)?;
        let lifecycle::Metadata { name, version, description, settings } =
            instance.describe().map_err(|it| it.cause)?;
        let setting = |setting: &lifecycle::Setting| SettingInfo {
            name: printable(&setting.name, 64),
            default: printable(&setting.default, 200),
            description: printable(&setting.description, 500),
        };
        self.topics = instance.topics();
        self.is_tunable = instance.is_tunable();
        let info = Arc::make_mut(&mut self.info);
        (info.name, info.version) = (printable(&name, 64), printable(&version, 64));
        info.description = printable(&description, 500);
        info.known_settings = settings.iter().take(MAX_SETTINGS_SHOWN).map(setting).collect();
        Ok(self)
    }

    pub fn code(&self) -> &Code {
        &self.code
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.runtime.limits
    }

    pub fn info(&self) -> &PluginInfo {
        &self.info
    }

    /// The parts of the picture that it has asked for.
    pub fn topics(&self) -> Topics {
        self.topics
    }
}

impl std::fmt::Debug for Plugin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.info.fmt(f)
    }
}

/// The text that comes from the component is safe to print.
#[derive(Debug, Clone)]
pub struct PluginInfo {
    pub kind: PolicyKind,
    pub name: String,
    pub version: String,
    pub description: String,
    /// The component's SHA-256, in hexadecimal.
    pub digest: String,
    /// The version of the WIT that it was built for.
    pub wit_version: String,
    /// The interfaces of the host that it uses.
    pub imports: Vec<String>,
    /// The settings in force, as a JSON object.
    pub settings: String,
    /// The settings that it understands.
    pub known_settings: Vec<SettingInfo>,
    /// Whether it is an allocator that was [probed](Plugin::probed), and gave away what another role was guaranteed.
    pub ignores_guarantees: bool,
}

#[derive(Debug, Clone)]
pub struct SettingInfo {
    pub name: String,
    /// As JSON.
    pub default: String,
    pub description: String,
}
