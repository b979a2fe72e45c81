use std::sync::Arc;

use apportion_abi::wire::Topics;
use apportion_core::PolicyKind;
use serde_json::{Map, Value};
use wasmtime::component::InstancePre;

use crate::imports::State;
use crate::{Runtime, shipped_names};

/// Which policy to load, and how to set it up.
#[derive(Debug, Clone, PartialEq)]
pub struct Choice {
    /// A shipped policy's name, or a path that ends in `.wasm` or has a slash in it.
    pub source: String,
    pub settings: Map<String, Value>,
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
        self.source.ends_with(".wasm") || self.source.contains('/')
    }
}

/// A compiled component with settings that it has accepted. It is cheap to clone.
#[derive(Clone)]
pub struct Plugin {
    pub(crate) runtime: Runtime,
    pub(crate) component: InstancePre<State>,
    pub(crate) info: Arc<PluginInfo>,
    pub(crate) topics: Topics,
}

impl Plugin {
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
    /// The settings in force, as a JSON object.
    pub settings: String,
    /// The settings that it understands.
    pub known_settings: Vec<SettingInfo>,
}

#[derive(Debug, Clone)]
pub struct SettingInfo {
    pub name: String,
    /// As JSON.
    pub default: String,
    pub description: String,
}
