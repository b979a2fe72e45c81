//! Changing some settings of the policy in force.

use apportion_core::Error;
use apportion_runtime::{Plugin, Settings};
use apportion_types::printable;

/// As JSON.
pub const MAX_SETTINGS_BYTES: usize = 64 << 10;

/// Settings that it does not name keep their values.
pub struct SettingsChange {
    pub set: Settings,
    /// These go back to their defaults.
    pub reset: Vec<String>,
}

impl SettingsChange {
    pub(super) fn apply_to(&self, plugin: &Plugin) -> Result<Settings, Error> {
        let (mut settings, known) = (plugin.settings().clone(), &plugin.info().known_settings);
        for key in &self.reset {
            let shown = printable(key, 64);
            if self.set.contains_key(key) {
                return Err(Error::Invalid(format!("{shown:?} is both set and reset")));
            }
            if settings.remove(key).is_none() && known.iter().all(|setting| setting.name != *key) {
                return Err(Error::Invalid(format!("{} has no setting {shown:?}", plugin.info().name)));
            }
        }
        settings.extend(self.set.clone());
        if serde_json::Value::Object(settings.clone()).to_string().len() > MAX_SETTINGS_BYTES {
            return Err(Error::Invalid(format!("the settings would be larger than {} KiB", MAX_SETTINGS_BYTES >> 10)));
        }
        Ok(settings)
    }
}
