//! The policies to compare, as the command line names them.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use apportion_core::PolicyKind;
use apportion_recording as recorded;
use apportion_runtime::{Choice, Plugin, Runtime, shipped_names};
use apportion_terminal::Settings;
use rayon::prelude::*;
use serde_json::Value;

use crate::text::quoted;

/// The setting through which a placer asks for the workload's mix.
const MIX: &str = "mix";
/// Stands for every shipped policy of a kind.
pub(super) const ALL: &str = "all";

/// A plugin, known by what the user typed, since one plugin may take part with different settings.
#[derive(Clone)]
pub(super) struct Candidate {
    pub(super) label: String,
    /// The label before a recording or a sweep added to it.
    typed: String,
    /// What the label says.
    choice: Choice,
    /// A file that cannot be loaded fails its own rows only.
    plugin: Result<Plugin, String>,
    pub(super) knows_mix: bool,
    /// The settings that come from a recording. A sweep replaces those, and leaves alone what the user has typed.
    recorded_keys: Vec<String>,
    /// The settings that sweeps have given it, with their values as the label has them.
    pub(super) swept: Vec<(String, String)>,
}

/// An allocator, a placer and a reclaimer.
pub(super) type Lineup<'a> = [&'a Candidate; 3];

/// One setting, and the values to try for it.
#[derive(Debug, Clone)]
pub(super) struct Sweep {
    pub(super) key: String,
    values: Vec<Value>,
}

impl Candidate {
    /// Loads each entry of lists such as `pack,spread:attribute=rack`. One that asks for `mix` gets it.
    pub(super) fn load_all(
        runtime: &Runtime,
        kind: PolicyKind,
        lists: &[String],
        mix: Option<&Value>,
    ) -> Result<Vec<Self>> {
        let labels = lists.iter().flat_map(|list| entries(list));
        let labels = labels.flat_map(|label| if label == ALL { shipped_names(kind).collect() } else { vec![label] });
        let loaded: Vec<_> =
            Vec::from_iter(labels).par_iter().map(|label| Self::load(runtime, kind, label, mix)).collect();
        loaded.into_iter().collect()
    }

    fn load(runtime: &Runtime, kind: PolicyKind, label: &str, mix: Option<&Value>) -> Result<Self> {
        let choice = choice(label).with_context(|| format!("--{kind} {}", quoted(label)))?;
        let mut plugin = runtime.load(kind, &choice);
        let asks = plugin.as_ref().is_ok_and(|plugin| declares(plugin, MIX));
        let mix = mix.filter(|_| asks && !choice.settings.contains_key(MIX));
        if let Some(mix) = mix {
            plugin = plugin.and_then(|plugin| with_setting(&plugin, MIX, mix));
        }
        let plugin = match plugin {
            Err(error) if !(choice.is_file() && Path::new(&choice.source).is_file()) => bail!(error),
            plugin => plugin.map_err(|error| error.to_string()),
        };
        let (label, knows_mix) = (label.to_owned(), mix.is_some());
        Ok(Self {
            typed: label.clone(),
            label,
            choice,
            plugin,
            knows_mix,
            recorded_keys: Vec::new(),
            swept: Vec::new(),
        })
    }

    /// A recording holds no code. A policy that is not shipped must be among `given`, or still be the file that it was.
    pub(super) fn recorded(
        runtime: &Runtime,
        kind: PolicyKind,
        policy: &recorded::Policy,
        given: &[Self],
    ) -> Result<Self> {
        let choice = Choice { source: policy.source.clone(), settings: policy.settings.clone() };
        let code = match &policy.digest {
            None => runtime.shipped(kind, &choice.source)?,
            Some(digest) => {
                let given = given.iter().filter_map(|it| it.plugin.as_ref().ok()).map(|plugin| plugin.code().clone());
                let is_here = choice.is_file() && Path::new(&choice.source).is_file();
                let mut codes = given.chain(is_here.then(|| runtime.find(kind, &choice.source).ok()).flatten());
                codes.find(|code| code.digest() == digest).with_context(|| format!("name its file with --{kind}"))?
            }
        };
        let plugin = Ok(runtime.load_code(kind, &code, &choice.settings)?);
        let (label, recorded_keys) = (label_of(&choice), choice.settings.keys().cloned().collect());
        Ok(Self {
            typed: choice.source.clone(),
            label,
            choice,
            plugin,
            knows_mix: false,
            recorded_keys,
            swept: Vec::new(),
        })
    }

    /// Takes on each recorded setting that it declares and accepts, unless the user has given it.
    pub(super) fn inherit(&mut self, policy: &recorded::Policy) {
        for (key, value) in &policy.settings {
            let heir =
                self.plugin.as_ref().ok().filter(|it| declares(it, key) && !self.choice.settings.contains_key(key));
            if let Some(plugin) = heir.and_then(|plugin| with_setting(plugin, key, value).ok()) {
                self.plugin = Ok(plugin);
                self.choice.settings.insert(key.clone(), value.clone());
                self.recorded_keys.push(key.clone());
                self.label = label_of(&self.choice);
            }
        }
    }

    pub(super) fn is_called(&self, name: &str) -> bool {
        self.label == name || self.typed == name
    }

    pub(super) fn plugin(&self) -> Result<Plugin> {
        self.plugin.clone().map_err(anyhow::Error::msg)
    }

    /// Whether both have the same code and the same settings, whatever they are called.
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        let (Ok(own), Ok(other)) = (&self.plugin, &other.plugin) else { return false };
        (own.code().digest(), own.settings()) == (other.code().digest(), other.settings())
    }

    pub(super) fn takes(&self, Sweep { key, .. }: &Sweep) -> bool {
        let is_open = self.recorded_keys.contains(key) || !self.choice.settings.contains_key(key);
        is_open && self.plugin.as_ref().is_ok_and(|plugin| declares(plugin, key))
    }

    /// One for each of the sweep's values, or this one alone if it has no such setting.
    pub(super) fn swept_by(self, sweep: &Sweep) -> Result<Vec<Self>> {
        if !self.takes(sweep) {
            return Ok(vec![self]);
        }
        let with_value = |value: &Value| {
            let mut new = Self { plugin: Ok(with_setting(&self.plugin()?, &sweep.key, value)?), ..self.clone() };
            new.choice.settings.insert(sweep.key.clone(), value.clone());
            new.swept.push((sweep.key.clone(), text_of(value)));
            Ok(Self { label: label_of(&new.choice), ..new })
        };
        sweep.values.iter().map(with_value).collect()
    }
}

fn declares(plugin: &Plugin, key: &str) -> bool {
    plugin.info().known_settings.iter().any(|setting| setting.name == key)
}

fn with_setting(plugin: &Plugin, key: &str, value: &Value) -> Result<Plugin, apportion_runtime::Error> {
    let mut settings = plugin.settings().clone();
    settings.insert(key.to_owned(), value.clone());
    plugin.with_settings(&settings)
}

impl Sweep {
    /// Reads `KEY=A,B`.
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        let pair = text.split_once('=').filter(|(key, list)| !key.is_empty() && entries(list).all(|it| !it.is_empty()));
        let (key, list) = pair.ok_or("write a setting, then =, then its values, as in half_life=1h,1d")?;
        Ok(Self { key: key.trim().to_owned(), values: entries(list).map(value_of).collect() })
    }
}

pub(super) fn combinations([allocators, placers, reclaimers]: &[Vec<Candidate>; 3]) -> Vec<Lineup<'_>> {
    let pairs = allocators.iter().flat_map(|allocator| placers.iter().map(move |placer| (allocator, placer)));
    pairs.flat_map(|(allocator, placer)| reclaimers.iter().map(move |last| [allocator, placer, last])).collect()
}

pub(super) fn labels(lineup: Lineup<'_>) -> [&str; 3] {
    lineup.map(|candidate| candidate.label.as_str())
}

/// The entries of a list such as `pack,spread:attribute=rack`.
pub(super) fn entries(list: &str) -> impl Iterator<Item = &str> {
    split_outside_json(list, ',').into_iter().map(str::trim)
}

/// What [`choice`] would read as this.
fn label_of(Choice { source, settings }: &Choice) -> String {
    settings.iter().fold(source.clone(), |label, (key, value)| format!("{label}:{key}={}", text_of(value)))
}

fn value_of(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|_| text.into())
}

/// JSON, but with no quotes around text that needs none.
fn text_of(value: &Value) -> String {
    let is_bare = |text: &&str| !text.contains([':', ',', '"', '[', '{']) && value_of(text) == *value;
    value.as_str().filter(is_bare).map_or_else(|| value.to_string(), str::to_owned)
}

/// Reads `SOURCE[:KEY=VALUE]...`. A value is JSON if it can be, and text otherwise.
fn choice(label: &str) -> Result<Choice> {
    let mut parts = split_outside_json(label, ':').into_iter().peekable();
    let mut source = parts.next().unwrap_or_default().to_owned();
    // A reference has colons of its own, but never an equals sign.
    let is_reference = Choice::named(label).is_in_registry();
    while let Some(part) = parts.next_if(|part| is_reference && !part.contains('=')) {
        source.extend([":", part]);
    }
    ensure!(!source.is_empty(), "a policy's name is missing");
    let pair = |setting: &str| match setting.split_once('=') {
        Some((key, value)) => Ok((key.to_owned(), value.to_owned())),
        None => bail!("{} is not KEY=VALUE; put a value with a colon or a comma in double quotes", quoted(setting)),
    };
    let settings = Settings::from(parts.map(pair).collect::<Result<Vec<_>>>()?).read()?;
    Ok(Choice { settings, ..Choice::named(&source) })
}

/// Splits at the separators that are outside brackets, braces and double quotes.
fn split_outside_json(text: &str, separator: char) -> Vec<&str> {
    let (mut depth, mut is_quoted, mut is_escaped) = (0_usize, false, false);
    let is_separator = |next| {
        match next {
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = is_quoted,
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            '[' | '{' => depth += 1,
            ']' | '}' => depth = depth.saturating_sub(1),
            _ => return next == separator && depth == 0,
        }
        false
    };
    text.split(is_separator).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn settings_follow_the_name_and_may_be_json() {
        let labels = split_outside_json(r#"a,./b.wasm:by=rack:n=2:mix=[{"x":1,"y":2}]:t="\",:""#, ',');
        assert_eq!(choice(labels[0]).unwrap(), Choice::named("a"));
        let Choice { source, settings } = choice(labels[1]).unwrap();
        assert_eq!(source, "./b.wasm");
        assert_eq!(json!(settings), json!({"by": "rack", "n": 2, "mix": [{"x": 1, "y": 2}], "t": "\",:"}));
    }

    #[test]
    fn a_label_that_is_made_reads_back_as_its_choice() {
        let Value::Object(settings) = json!({"a": "1h", "b": "2", "c": "x:y", "d": [1, 2], "e": true}) else {
            panic!()
        };
        let made = Choice { settings, ..Choice::named("drf") };
        assert_eq!(label_of(&made), r#"drf:a=1h:b="2":c="x:y":d=[1,2]:e=true"#);
        assert_eq!(choice(&label_of(&made)).unwrap(), made);
    }

    #[test]
    fn a_malformed_entry_is_refused() {
        for (label, cause) in [("", "name is missing"), ("a:b", "not KEY=VALUE"), ("a:b=1:b=2", "set twice")] {
            let error = choice(label).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
