//! What Apportion's master tells its agents about Mesos tasks.

pub use self::apportion::mesos::Launch;

// The generated code finds other messages by their packages' paths.
mod mesos {
    pub(super) use crate::v1;
}

mod apportion {
    #[allow(missing_docs)]
    pub(super) mod mesos {
        include!(concat!(env!("OUT_DIR"), "/apportion.mesos.rs"));
    }
}
