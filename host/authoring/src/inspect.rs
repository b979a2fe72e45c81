//! `plugin list` and `plugin inspect`

use std::fmt;

use anyhow::Result;
use apportion_core::PolicyKind;
use apportion_runtime::{Choice, Limits, Plugin, Runtime, shipped_names};
use apportion_terminal::Settings;
use apportion_terminal::output::{self, Table, escape};
use clap::Args;
use serde::Serialize;
use serde_json::{Value, json};

use crate::outline::Outline;
use crate::provenance::Provenance;

#[derive(Debug, Args)]
pub struct List {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Args)]
pub struct Options {
    #[command(flatten)]
    subject: Subject,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Args)]
pub(crate) struct Subject {
    /// A .wasm file, an oci:// reference, or the name of a shipped policy
    #[arg(value_name = "NAME_OR_FILE")]
    source: String,
    #[command(flatten)]
    settings: Settings,
}

impl Subject {
    /// Loads a policy of any kind.
    pub(crate) fn load(&self, runtime: &Runtime) -> Result<Plugin> {
        let (settings, code) = (self.settings.read()?, runtime.find_any(&self.source)?);
        Ok(runtime.load_code(runtime.kind_of(&code)?, &code, &settings)?)
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct Description {
    pub(crate) name: String,
    pub(crate) kind: &'static str,
    pub(crate) version: String,
    description: String,
    #[serde(flatten)]
    provenance: Provenance,
    /// Whether a master uses it unless told otherwise.
    default: bool,
    digest: String,
    size_bytes: usize,
    wit_version: String,
    imports: Vec<String>,
    topics: Vec<String>,
    settings: Vec<Setting>,
}

#[derive(Debug, Serialize)]
struct Setting {
    name: String,
    default: Value,
    description: String,
}

impl List {
    pub(crate) fn run(self) -> Result<()> {
        let (runtime, mut plugins) = (Runtime::new(Limits::default())?, Vec::new());
        for kind in PolicyKind::ALL {
            for name in shipped_names(kind) {
                plugins.push(Description::of(&runtime.load(kind, &Choice::named(name))?));
            }
        }
        if self.json {
            return output::print_json(&json!({"plugins": plugins}));
        }
        let rows = plugins.iter().map(|it| [it.kind, &it.name, if it.default { "yes" } else { "" }, &it.description]);
        output::print(Table::new(["KIND", "NAME", "DEFAULT", "DESCRIPTION"]).with_rows(rows))
    }
}

impl Options {
    pub(crate) fn run(self) -> Result<()> {
        let description = Description::of(&self.subject.load(&Runtime::new(Limits::default())?)?);
        if self.json { output::print_json(&description) } else { output::print(description) }
    }
}

impl Description {
    pub(crate) fn of(plugin: &Plugin) -> Self {
        let (info, code) = (plugin.info().clone(), plugin.code());
        let settings = info.known_settings.into_iter().map(|it| Setting {
            default: serde_json::from_str(&it.default).unwrap_or(Value::String(it.default)),
            name: it.name,
            description: it.description,
        });
        Self {
            default: code.is_shipped() && info.name == Choice::default_for(info.kind).source,
            name: info.name,
            kind: info.kind.as_str(),
            version: info.version,
            description: info.description,
            // What has compiled also parses.
            provenance: Outline::of(code.bytes()).unwrap_or_default().provenance,
            digest: info.digest,
            size_bytes: code.bytes().len(),
            wit_version: info.wit_version,
            imports: info.imports,
            topics: plugin.topics().iter_names().map(|(name, _)| name.to_lowercase()).collect(),
            settings: settings.collect(),
        }
    }
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (label, value) in [
            ("Name", &self.name),
            ("Kind", &self.kind.to_owned()),
            ("Version", &self.version),
            ("Description", &self.description),
            ("Authors", &self.provenance.authors.clone().unwrap_or_default()),
            ("Licence", &self.provenance.licenses.clone().unwrap_or_default()),
            ("Source", &self.provenance.source.clone().unwrap_or_default()),
            ("SHA-256", &self.digest),
            ("Size", &format!("{} KiB", self.size_bytes.div_ceil(1024))),
            ("WIT version", &self.wit_version),
            ("Imports", &self.imports.join(", ")),
            ("Topics", &self.topics.join(", ")),
        ] {
            writeln!(f, "{label:13}{}", if value.is_empty() { "-".into() } else { escape(value) })?;
        }
        let rows = self.settings.iter().map(|it| [it.name.clone(), it.default.to_string(), it.description.clone()]);
        let table = Table::new(["SETTING", "DEFAULT", "DESCRIPTION"]).with_rows(rows);
        write!(f, "\n{}", table.or_if_empty("It has no settings."))
    }
}
