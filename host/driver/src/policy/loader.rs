//! Loading policies under the config's rules.

use apportion_core::PolicyKind;
use apportion_runtime::{Code, Error, Plugin, Runtime, Settings};
use serde::{Deserialize, Deserializer, de};

use super::Watchdog;

/// What the config file says about policies, with the three that it names compiled.
#[derive(Debug, Clone)]
pub struct PolicyConfig {
    pub loader: Loader,
    pub plugins: [Plugin; 3],
    pub watchdog: Watchdog,
    pub allows_preemption: bool,
}

#[derive(Debug, Clone)]
pub struct Loader {
    pub runtime: Runtime,
    /// For each kind that has them, the only components that may run besides the shipped ones.
    pub pins: [Option<Vec<Digest>>; 3],
}

impl Loader {
    /// This blocks.
    pub fn load(&self, kind: PolicyKind, code: &Code, settings: &Settings) -> Result<Plugin, Error> {
        let is_pinned = |pins: &Vec<Digest>| pins.iter().any(|pin| pin.0 == code.digest());
        if !code.is_shipped() && !self.pins[kind as usize].as_ref().is_none_or(is_pinned) {
            let cause = format!("its SHA-256 is {}, which the config does not list in {kind}.digests", code.digest());
            return Err(Error::refused(kind, code.origin(), &cause));
        }
        self.runtime.load_code(kind, code, settings).map(Plugin::probed)
    }
}

/// A SHA-256, in lower-case hexadecimal.
#[derive(Debug, Clone)]
pub struct Digest(String);

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?.trim().to_ascii_lowercase();
        let digits = text.strip_prefix("sha256:").unwrap_or(&text);
        if digits.len() != 64 || !digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(de::Error::custom("a digest is 64 hexadecimal digits, as `apportion plugin inspect` shows it"));
        }
        Ok(Self(digits.to_owned()))
    }
}

#[cfg(test)]
pub(crate) fn default_policies() -> PolicyConfig {
    static DEFAULTS: std::sync::LazyLock<PolicyConfig> = std::sync::LazyLock::new(|| {
        let runtime = Runtime::new(Default::default()).unwrap();
        let plugins =
            PolicyKind::ALL.map(|kind| runtime.load(kind, &apportion_runtime::Choice::default_for(kind)).unwrap());
        let loader = Loader { runtime, pins: Default::default() };
        PolicyConfig { loader, plugins, watchdog: Watchdog::default(), allows_preemption: false }
    });
    DEFAULTS.clone()
}
