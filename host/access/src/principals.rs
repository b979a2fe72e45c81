//! The file that lists the principals.

use std::collections::BTreeMap;
use std::sync::Arc;

use apportion_types::{Role, check_id, printable};
use serde::Deserialize;

use crate::principal::{Kind, Principal};
use crate::secret::Digest;

pub(crate) const VERSION: u32 = 1;
/// What logs call whoever has not authenticated.
pub(crate) const ANONYMOUS: &str = "anonymous";
const MAX_NAME_BYTES: usize = 64;
const MAX_CAUSE_CHARS: usize = 300;

#[derive(PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Document {
    version: u32,
    #[serde(default)]
    pub(crate) principals: BTreeMap<String, Entry>,
}

/// A principal as the file has it.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    /// What it is for.
    pub kind: Kind,
    /// The digest of each of its tokens.
    pub token_sha256: Vec<String>,
    /// The roles that a user may use, with their sub-roles.
    #[serde(default)]
    pub roles: Vec<Role>,
    /// Whether a user may use every role.
    #[serde(default)]
    pub any_role: bool,
    /// The Unix users that a user may run as.
    #[serde(default)]
    pub users: Vec<String>,
    /// Whether a user may run as every Unix user.
    #[serde(default)]
    pub any_user: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Principals {
    /// Each principal, under the digest of each of its tokens.
    tokens: Vec<(Digest, Arc<Principal>)>,
    /// Why these are no longer what the file says.
    pub(crate) staleness: Option<Staleness>,
}

/// The graver comes last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Staleness {
    /// The file is missing or has a mistake, which `principal list` shows to whoever has edited it.
    Unusable,
    /// The daemon may not read the file. It may be valid and revoke anybody, and looks right to its editor.
    Withheld,
}

impl Document {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let document: Self = toml::from_str(text).map_err(|error| {
            let line = error.span().map_or(0, |span| text.bytes().take(span.start).filter(|&it| it == b'\n').count());
            let suggestion = apportion_typo::suggestion_in::<Document>(toml::from_str(text).ok());
            format!("line {}: {}{suggestion}", line + 1, without_values(error.message()))
        })?;
        if document.version != VERSION {
            return Err(format!("it has version {}, and this Apportion reads version {VERSION}", document.version));
        }
        Ok(document)
    }
}

impl Principals {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let mut principals = Self::default();
        for (name, entry) in Document::parse(text)?.principals {
            let place = format!("the principal {:?}", printable(&name, MAX_NAME_BYTES));
            principals.add(name, entry).map_err(|cause| format!("{place}: {cause}"))?;
        }
        Ok(principals)
    }

    fn add(&mut self, name: String, entry: Entry) -> Result<(), String> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.@".contains(c);
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.chars().all(is_plain) || name == ANONYMOUS {
            return Err(format!("a name is 1 to {MAX_NAME_BYTES} letters, digits and -_.@, and is not {ANONYMOUS}"));
        }
        entry.users.iter().try_for_each(|user| check_id(user)).map_err(|error| error.at("users").to_string())?;
        let roles = scope(entry.kind, "role", entry.roles, entry.any_role)?;
        let users = scope(entry.kind, "user", entry.users, entry.any_user)?;
        let principal = Arc::new(Principal { name, kind: entry.kind, roles, users });
        for digest in &entry.token_sha256 {
            let digest =
                digest.parse().map_err(|cause| format!("token_sha256: {cause}, and never the token itself"))?;
            if let Some(other) = self.find(&digest) {
                return Err(format!("{} has the same token", other.name));
            }
            self.tokens.push((digest, principal.clone()));
        }
        Ok(())
    }

    /// Looks at every entry, so that the time it takes says nothing about which one matched.
    pub(crate) fn find(&self, digest: &Digest) -> Option<&Arc<Principal>> {
        self.tokens.iter().fold(None, |found, (own, principal)| if own == digest { Some(principal) } else { found })
    }
}

/// The roles or users of a principal. `None` is all of them.
fn scope<T>(kind: Kind, what: &str, listed: Vec<T>, any: bool) -> Result<Option<Vec<T>>, String> {
    match (kind, listed.is_empty(), any) {
        (Kind::User, true, true) | (Kind::Operator, true, false) => Ok(None),
        (Kind::User, false, false) | (Kind::ReadOnly | Kind::Agent, true, false) => Ok(Some(listed)),
        (Kind::User, ..) => Err(format!("a user needs either {what}s or any_{what}")),
        _ => Err(format!("only the kind user takes {what}s or any_{what}")),
    }
}

/// The parser quotes a value of the wrong type, which may be a token in the wrong place.
fn without_values(message: &str) -> String {
    let short = match message.split_once('"').zip(message.rsplit_once('"')) {
        Some(((before, _), (_, after))) => format!("{before}\"...\"{after}"),
        None => message.to_owned(),
    };
    printable(&short, MAX_CAUSE_CHARS)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn file(entry: &str) -> String {
        format!("version = 1\n[principals.ann]\n{}", entry.replace("HASH", &format!("\"{}\"", Digest::of("one"))))
    }

    #[test]
    fn a_principal_is_found_by_any_of_its_tokens() {
        let text = file(&format!("kind = 'operator'\ntoken_sha256 = [HASH, '{}']", Digest::of("two")));
        let principals = Principals::parse(&text).unwrap();
        let found = ["one", "two", "three"].map(|token| principals.find(&Digest::of(token)).map(|it| it.kind));
        assert_eq!(found, [Some(Kind::Operator), Some(Kind::Operator), None]);
    }

    #[test]
    fn mistakes_are_named_and_misplaced_tokens_are_not() {
        for (entry, cause) in [
            ("kind = 'admin'\ntoken_sha256 = [HASH]", "line 3: unknown variant `admin`"),
            ("kind = 'agent'\ntoken = 'hunter2'", "unknown field `token`"),
            ("kind = 'agent'\ntoken_sha256 = 'hunter2'", "line 4: invalid type: string \"...\", expected a sequence"),
            ("kind = 'agent'\ntoken_sha256 = ['hunter2']", "never the token itself"),
            ("kind = 'agent'\ntoken_sha256 = [hunter2]", "line 4"),
            ("kind = 'agent'\ntoken_sha256 = [HASH, HASH]", "ann has the same token"),
            ("kind = 'user'\ntoken_sha256 = [HASH]\nany_user = true", "a user needs either roles or any_role"),
            ("kind = 'user'\ntoken_sha256 = [HASH]\nroles = ['a']", "a user needs either users or any_user"),
            ("kind = 'operator'\ntoken_sha256 = [HASH]\nroles = ['a']", "only the kind user takes roles"),
        ] {
            let error = Principals::parse(&file(entry)).unwrap_err();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{entry}: {error}");
        }
        assert!(Principals::parse("version = 2").unwrap_err().contains("version 2"));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn a_damaged_file_is_refused_or_still_confines_its_user(
            at: prop::sample::Index,
            cut in 0..4usize,
            text in r#"[\[\]"'=.,#\\\né a0]{0,2}"#,
        ) {
            let mut file = file("kind = 'user'\ntoken_sha256 = [HASH]\nroles = ['a/b']\nusers = ['ann']\n");
            let at = at.index(file.len() - cut);
            file.replace_range(at..at + cut, &text);
            match Principals::parse(&file) {
                Ok(principals) => prop_assert!(principals.tokens.iter().all(|(_, it)| it.roles.is_some() && it.users.is_some())),
                Err(cause) => prop_assert!(!cause.contains(char::is_control), "{}", cause),
            }
        }
    }
}
