//! What comes between a resource's name and its value: each reservation in round brackets, and then
//! anything else in square ones.
//!
//! ```text
//! cpus(eng)(eng/web dynamic principal=bob label.app=shop)
//! cpus[revocable]
//! disk(db dynamic)[mount=d1 profile=fast volume=data shared]
//! disk(db dynamic label.pinned)[path root=/mnt/a volume=logs principal=bob at=var/log]
//! ```

use std::fmt::{self, Display};
use std::str::FromStr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::closed_by;
use crate::name::quoted;
use crate::{DiskKind, DiskSource, Invalid, Reservation, Role, Terms, Volume};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/').remove(b'@');

fn escape(text: &str) -> impl Display {
    utf8_percent_encode(text, ESCAPED)
}

/// A role is written as it is, but for the characters that would end it early or be decoded.
fn escape_role(role: &Role) -> String {
    let escape = |c: char| if "%;:()[]".contains(c) { format!("%{:02X}", u32::from(c)) } else { c.to_string() };
    role.as_str().chars().map(escape).collect()
}

fn unescape(text: &str) -> Result<String, Invalid> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(Into::into).map_err(|_| Invalid::new(format!("{} does not decode to UTF-8", quoted(text))))
}

/// Splits `name` or `name=value`.
fn split_word(word: &str) -> Result<(&str, Option<String>), Invalid> {
    word.split_once('=').map_or(Ok((word, None)), |(name, value)| Ok((name, Some(unescape(value)?))))
}

impl FromStr for Terms {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut terms = Self::default();
        let (stack, words) = match text.strip_suffix(']').and_then(|rest| rest.rsplit_once('[')) {
            Some((stack, words)) => (stack.trim(), words),
            None => (text, ""),
        };
        if let Some(rest) = stack.strip_prefix('(') {
            let stack = closed_by(rest, ')')?.trim();
            if stack != "*" {
                terms.reservations = stack.split(")(").map(parse_reservation).collect::<Result<_, _>>()?;
            }
        } else if !stack.is_empty() {
            return Err(Invalid::new("the closing ']' is missing"));
        }

        let (mut profile, mut root) = (None, None);
        let (mut shared, mut principal, mut path) = (false, None, None);
        for word in words.split_whitespace() {
            let source = |kind, id| Some(Box::new(DiskSource { id, ..DiskSource::new(kind) }));
            match split_word(word)? {
                ("revocable", None) => terms.revocable = true,
                ("raw", id) if terms.source.is_none() => terms.source = source(DiskKind::Raw, id),
                ("mount", id) if terms.source.is_none() => terms.source = source(DiskKind::Mount, id),
                ("block", id) if terms.source.is_none() => terms.source = source(DiskKind::Block, id),
                ("path", id) if terms.source.is_none() => terms.source = source(DiskKind::Path, id),
                ("root", Some(dir)) if root.is_none() => root = Some(dir),
                ("profile", Some(name)) if profile.is_none() => profile = Some(name),
                ("volume", Some(id)) if terms.volume.is_none() => terms.volume = Some(Volume::new(id, false)),
                ("shared", None) => shared = true,
                ("principal", Some(name)) if principal.is_none() => principal = Some(name),
                ("at", Some(dir)) if path.is_none() => path = Some(dir),
                _ => {
                    let known = "revocable, raw, mount=ID, block=ID, path, root=DIR, profile=NAME, volume=ID, \
                                 shared, principal=NAME or at=PATH";
                    return Err(Invalid::new(format!("{} is repeated, or is not {known}", quoted(word))));
                }
            }
        }
        if let Some(source) = &mut terms.source {
            (source.profile, source.root) = (profile, root);
        } else if profile.is_some() || root.is_some() {
            return Err(Invalid::new("`profile` and `root` go with raw, mount, block or path"));
        }
        if let Some(volume) = &mut terms.volume {
            (volume.shared, volume.principal, volume.path) = (shared, principal, path);
        } else if shared || principal.is_some() || path.is_some() {
            return Err(Invalid::new("use `principal`, `at` and `shared` with volume"));
        }
        Ok(terms)
    }
}

fn parse_reservation(text: &str) -> Result<Reservation, Invalid> {
    let mut words = text.split_whitespace();
    let mut reservation = Reservation::fixed(unescape(words.next().unwrap_or_default())?.parse()?);
    for word in words {
        let (name, value) = split_word(word)?;
        let earlier = match (name, name.strip_prefix("label."), value) {
            ("dynamic", _, None) => {
                reservation.dynamic = true;
                None
            }
            ("principal", _, Some(principal)) => reservation.principal.replace(principal),
            (_, Some(key), Some(value)) => reservation.labels.insert(unescape(key)?, value),
            (_, Some(key), None) => reservation.bare_labels.replace(unescape(key)?),
            _ => {
                let known = "dynamic, principal=NAME or label.KEY[=VALUE]";
                return Err(Invalid::new(format!("a role has no white space, and {} is not {known}", quoted(word))));
            }
        };
        if earlier.is_some() {
            return Err(Invalid::new(format!("{} is repeated", quoted(name))));
        }
    }
    Ok(reservation)
}

impl Display for Terms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Reservation { role, dynamic, principal, labels, bare_labels } in &self.reservations {
            write!(f, "({}{}", escape_role(role), if *dynamic { " dynamic" } else { "" })?;
            principal.iter().try_for_each(|principal| write!(f, " principal={}", escape(principal)))?;
            labels.iter().try_for_each(|(key, value)| write!(f, " label.{}={}", escape(key), escape(value)))?;
            bare_labels.iter().try_for_each(|key| write!(f, " label.{}", escape(key)))?;
            f.write_str(")")?;
        }
        let mut words = Vec::from_iter(self.revocable.then(|| "revocable".to_owned()));
        if let Some(DiskSource { kind, id, profile, root }) = self.source.as_deref() {
            words.push(id.as_ref().map_or_else(|| kind.to_string(), |id| format!("{kind}={}", escape(id))));
            words.extend(root.iter().map(|root| format!("root={}", escape(root))));
            words.extend(profile.iter().map(|profile| format!("profile={}", escape(profile))));
        }
        if let Some(Volume { id, shared, principal, path }) = &self.volume {
            words.push(format!("volume={}{}", escape(id), if *shared { " shared" } else { "" }));
            words.extend(principal.iter().map(|principal| format!("principal={}", escape(principal))));
            words.extend(path.iter().map(|path| format!("at={}", escape(path))));
        }
        if words.is_empty() { Ok(()) } else { write!(f, "[{}]", words.join(" ")) }
    }
}

impl Display for DiskKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Raw => "raw",
            Self::Mount => "mount",
            Self::Block => "block",
            Self::Path => "path",
        })
    }
}
