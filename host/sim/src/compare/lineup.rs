//! The policies to compare, as the command line names them.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use apportion_core::PolicyKind;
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
pub(super) struct Candidate {
    pub(super) label: String,
    /// A file that cannot be loaded fails its own rows only.
    plugin: Result<Plugin, String>,
    pub(super) knows_mix: bool,
}

/// An allocator, a placer and a reclaimer.
pub(super) type Lineup<'a> = [&'a Candidate; 3];

impl Candidate {
    /// Loads each entry of lists such as `pack,spread:attribute=rack`. One that asks for `mix` gets it.
    pub(super) fn load_all(
        runtime: &Runtime,
        kind: PolicyKind,
        lists: &[String],
        mix: Option<&Value>,
    ) -> Result<Vec<Self>> {
        let labels = lists.iter().flat_map(|list| split_outside_json(list, ',')).map(str::trim);
        let labels = labels.flat_map(|label| if label == ALL { shipped_names(kind).collect() } else { vec![label] });
        let loaded: Vec<_> =
            Vec::from_iter(labels).par_iter().map(|label| Self::load(runtime, kind, label, mix)).collect();
        loaded.into_iter().collect()
    }

    fn load(runtime: &Runtime, kind: PolicyKind, label: &str, mix: Option<&Value>) -> Result<Self> {
        let mut choice = choice(label).with_context(|| format!("--{kind} {}", quoted(label)))?;
        let mut plugin = runtime.load(kind, &choice);
        let asks = plugin.as_ref().is_ok_and(|plugin| plugin.info().known_settings.iter().any(|it| it.name == MIX));
        let mix = mix.filter(|_| asks && !choice.settings.contains_key(MIX));
        if let Some(mix) = mix {
            choice.settings.insert(MIX.to_owned(), mix.clone());
            plugin = plugin.and_then(|plugin| plugin.with_settings(&choice.settings));
        }
        let plugin = match plugin {
            Err(error) if !(choice.is_file() && Path::new(&choice.source).is_file()) => bail!(error),
            plugin => plugin.map_err(|error| error.to_string()),
        };
        Ok(Self { label: label.to_owned(), plugin, knows_mix: mix.is_some() })
    }

    pub(super) fn plugin(&self) -> Result<Plugin> {
        self.plugin.clone().map_err(anyhow::Error::msg)
    }
}

pub(super) fn combinations([allocators, placers, reclaimers]: &[Vec<Candidate>; 3]) -> Vec<Lineup<'_>> {
    let pairs = allocators.iter().flat_map(|allocator| placers.iter().map(move |placer| (allocator, placer)));
    pairs.flat_map(|(allocator, placer)| reclaimers.iter().map(move |last| [allocator, placer, last])).collect()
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
    fn a_malformed_entry_is_refused() {
        for (label, cause) in [("", "name is missing"), ("a:b", "not KEY=VALUE"), ("a:b=1:b=2", "set twice")] {
            let error = choice(label).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
