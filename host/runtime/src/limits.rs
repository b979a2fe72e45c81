use std::time::Duration;

use apportion_types::deserialize_duration;
use serde::Deserialize;

use crate::Error;

pub(crate) const MIB: usize = 1 << 20;

/// What a policy may use. One that goes past a limit is stopped, and started again from the ledger.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The longest that one call may take. An allocator's round includes its placer's time. Nothing is
    /// allocated while a policy hangs, so this is also the longest such pause.
    #[serde(deserialize_with = "deserialize_duration")]
    pub call_timeout: Duration,
    /// How long a round may go on placing tasks before it is committed and another begins. Shorter
    /// rounds start a large backlog's first tasks sooner, at some cost in throughput.
    #[serde(deserialize_with = "deserialize_duration")]
    pub round_slice: Duration,
    /// The memory of each policy. Only what it really uses is taken from the machine.
    pub memory_mib: u32,
    /// The most that a policy may pass to the host at once, and roughly the most that it may propose in
    /// one round.
    pub reply_mib: u32,
    /// The size of a component's file.
    pub file_mib: u32,
    /// The longest that compiling a component may take.
    #[serde(deserialize_with = "deserialize_duration")]
    pub compile_timeout: Duration,
    /// The memory that compiling a component may take.
    pub compile_memory_mib: u32,
    /// How many lines a policy may log in a second. The rest are dropped.
    pub log_lines_per_second: u32,
    /// Whether compiled policies are kept in the user's cache directory.
    pub cache: bool,
    /// Deadlines are kept to within this, and a profile has a sample this often. It is no key of the config.
    #[serde(skip)]
    pub tick: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            call_timeout: Duration::from_secs(5),
            round_slice: Duration::from_millis(100),
            memory_mib: 1024,
            reply_mib: 128,
            file_mib: 64,
            compile_timeout: Duration::from_secs(300),
            compile_memory_mib: 4096,
            log_lines_per_second: 50,
            cache: true,
            tick: Duration::from_millis(10),
        }
    }
}

impl Limits {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let refuse = |key, cause| Err(Error::Limits { key, cause });
        for (key, time) in [
            ("call_timeout", self.call_timeout),
            ("round_slice", self.round_slice),
            ("compile_timeout", self.compile_timeout),
        ] {
            if !(Duration::from_millis(1)..=Duration::from_secs(3600)).contains(&time) {
                return refuse(key, "must be from 1ms to 1h");
            }
        }
        for (key, size) in [("memory_mib", self.memory_mib), ("reply_mib", self.reply_mib), ("file_mib", self.file_mib)]
        {
            if !(1..=4096).contains(&size) {
                return refuse(key, "must be from 1 to 4096");
            }
        }
        if self.compile_memory_mib == 0 {
            return refuse("compile_memory_mib", "must be at least 1");
        }
        Ok(())
    }
}

/// Caps the sum of a component's memories and tables. Wasmtime's own limiter caps each one apart.
pub(crate) struct MemoryLimiter {
    pub(crate) cap: usize,
    pub(crate) used: usize,
}

impl MemoryLimiter {
    fn grow(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        self.used = self.used.saturating_add(bytes);
        if self.used > self.cap {
            // An error traps with this cause, where a refusal would leave the guest to abort without one.
            wasmtime::bail!("it needed more than its {} MiB of memory (sandbox.memory_mib)", self.cap / MIB);
        }
        Ok(true)
    }
}

impl wasmtime::ResourceLimiter for MemoryLimiter {
    fn memory_growing(&mut self, current: usize, desired: usize, _maximum: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(desired.saturating_sub(current))
    }

    fn table_growing(&mut self, current: usize, desired: usize, _maximum: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(desired.saturating_sub(current).saturating_mul(size_of::<usize>()))
    }

    fn instances(&self) -> usize {
        256
    }

    fn tables(&self) -> usize {
        64
    }

    /// Each one reserves 4 GiB of address space.
    fn memories(&self) -> usize {
        8
    }
}
