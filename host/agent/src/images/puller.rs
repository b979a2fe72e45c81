//! Whose rights an image is pulled with.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;

use apportion_execution::os::trouble::{failed_to, is_trouble};
use apportion_execution::os::user::{User, act_as};
use apportion_registry::Credentials;
use rustix::fs::OFlags;

const DOCKER_CONFIG: &str = ".docker/config.json";
const MAX_CONFIG_BYTES: u64 = 1 << 20;

/// A task's user, or `None` for the agent's own.
#[derive(Clone)]
pub(super) struct Puller(pub(super) Option<User>);

impl Puller {
    /// Tells pullers apart in the cache.
    pub(super) fn name(&self) -> String {
        self.0.as_ref().map_or_else(|| "agent".into(), |user| format!("user-{}", user.uid().as_raw()))
    }

    /// It may block. A user who has no readable file has no credentials.
    pub(super) fn credentials(&self) -> io::Result<Credentials> {
        let Some(user) = &self.0 else { return Ok(Credentials::Own) };
        // The user can put anything there, such as a link to somebody else's file, or a FIFO.
        let read = || {
            let (flags, mut config) = ((OFlags::NONBLOCK | OFlags::NOCTTY).bits().cast_signed(), Vec::new());
            let file = File::options().read(true).custom_flags(flags).open(user.home().join(DOCKER_CONFIG))?;
            file.take(MAX_CONFIG_BYTES).read_to_end(&mut config).map(|_| config)
        };
        match act_as(Some(user), read) {
            Err(error) if is_trouble(&error) => Err(failed_to("read its user's credentials")(error)),
            config => Ok(Credentials::OfUser(config.unwrap_or_default())),
        }
    }
}
