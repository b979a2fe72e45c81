use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::{Invalid, check_label};

/// The name of a role: `*`, or a path such as `eng/web`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Role(Arc<str>);

impl Role {
    /// The most components that a path may have.
    pub const MAX_DEPTH: usize = 32;

    /// The full path.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether this is `*`, the role of whoever names none.
    pub fn is_default(&self) -> bool {
        self.as_str() == "*"
    }

    /// The role one level up, unless this is a top-level role.
    pub fn parent(&self) -> Option<Self> {
        self.0.rsplit_once('/').map(|(parent, _)| Self(parent.into()))
    }

    /// Whether this is `other` or one of its descendants.
    pub fn is_within(&self, other: &Self) -> bool {
        self.0.strip_prefix(other.as_str()).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

impl Default for Role {
    fn default() -> Self {
        Self("*".into())
    }
}

impl FromStr for Role {
    type Err = Invalid;

    fn from_str(path: &str) -> Result<Self, Invalid> {
        check_label(path).map_err(|error| error.at("role"))?;
        let refuse = |cause: &str| Err(Invalid::new(format!("the role {path:?} {cause}")));
        if path.is_empty() {
            return refuse("is empty");
        }
        if path.split('/').count() > Self::MAX_DEPTH {
            return refuse(&format!("is nested more than {} deep", Self::MAX_DEPTH));
        }
        for part in path.split('/').filter(|_| path != "*") {
            match part {
                "" => return refuse("has a leading, trailing or doubled slash"),
                "." | ".." | "*" => return refuse(&format!("has the component {part:?}")),
                _ if part.starts_with('-') => return refuse("has a component that starts with '-'"),
                _ if part.contains(char::is_whitespace) => return refuse("contains white space"),
                _ => {}
            }
        }
        Ok(Self(path.into()))
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(Role);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn malformed_paths_are_refused() {
        for path in ["", "/a", "a/", "a//b", "a/.", "..", "a/*", "-a", "a b", "a\tb", &["a"; 33].join("/")] {
            assert!(path.parse::<Role>().is_err(), "{path:?} was accepted");
        }
    }

    #[test]
    fn a_shared_prefix_is_not_ancestry() {
        let role = |path: &str| path.parse::<Role>().unwrap();
        assert!(role("eng/web").is_within(&role("eng")));
        assert!(role("eng").is_within(&role("eng")));
        assert!(!role("engine").is_within(&role("eng")));
        assert!(!role("eng").is_within(&role("eng/web")));
    }
}
