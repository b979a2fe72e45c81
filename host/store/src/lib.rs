//! Keeps the master's state in a file or in etcd.
//!
//! A store maps text keys to bytes. The master reads all of it once, when its term begins, and from
//! then on only commits batches of changes.
//!
//! ```no_run
//! use apportion_store::{Batch, Store};
//!
//! # async fn example() -> Result<(), apportion_store::Error> {
//! let (store, contents) = Store::open("/var/lib/apportion".as_ref()).await?;
//! let mut batch = Batch::default();
//! batch.put("role/web", b"...".to_vec());
//! store.commit(&batch).await
//! # }
//! ```

#![warn(missing_docs)]

mod backup;
mod batch;
mod embedded;
mod error;
mod etcd;
mod format;
mod identity;
mod memory;
mod messages;
mod space;
mod store;

pub use backup::Backup;
pub use batch::{Batch, Contents};
pub use embedded::WorkDir;
pub use error::Error;
pub use etcd::{Compaction, Etcd, EtcdOptions, Sighting, Term};
pub use format::Snapshot;
pub use identity::Identity;
pub use memory::Memory;
pub use space::Space;
pub use store::Store;
