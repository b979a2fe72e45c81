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

/// A length of time in milliseconds. In settings it is written like `"500ms"`, `"30s"`, `"10m"`, `"2h"` or `"7d"`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Span(pub i64);

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let read =
            |(unit, millis): (&str, i64)| Some(i64::from(text.strip_suffix(unit)?.parse::<u32>().ok()?) * millis);
        let millis =
            [("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000), ("d", 86_400_000)].into_iter().find_map(read);
        millis
            .map(Self)
            .ok_or_else(|| "expected a time such as \"500ms\", \"30s\", \"10m\", \"2h\" or \"7d\"".to_owned())
    }
}

pub(crate) fn parse<S: DeserializeOwned>(json: &str) -> Result<S, String> {
    // Going through a value keeps lines and columns, of text that the operator never saw, out of errors.
    let value: serde_json::Value = serde_json::from_str(json).map_err(|error| error.to_string())?;
    serde_path_to_error::deserialize(value).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_is_a_whole_number_and_a_unit() {
        let read = |text: &str| Span::try_from(text.to_owned()).ok().map(|span| span.0);
        assert_eq!(["0s", "250ms", "30s", "10m", "2h"].map(read), [0, 250, 30_000, 600_000, 7_200_000].map(Some));
        assert_eq!(read("7d"), read("168h"));
        assert_eq!(["", "30", "s", "-1s", "1.5s", "3 weeks", "99999999999999999h"].map(read), [None; 7]);
    }
}
