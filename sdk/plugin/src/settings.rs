use serde::Deserialize;
use serde::de::DeserializeOwned;

/// The settings of a policy that has none. Any that an operator gives are refused.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct NoSettings {}

/// Describes one of a policy's settings to operators.
#[derive(Debug, Clone, Copy)]
pub struct Setting {
    /// The key.
    pub name: &'static str,
    /// As JSON.
    pub default: &'static str,
    /// One sentence.
    pub description: &'static str,
}

pub(crate) fn parse<S: DeserializeOwned>(json: &str) -> Result<S, String> {
    // Going through a value keeps lines and columns, of text that the operator never saw, out of errors.
    let value: serde_json::Value = serde_json::from_str(json).map_err(|error| error.to_string())?;
    serde_path_to_error::deserialize(value).map_err(|error| error.to_string())
}
