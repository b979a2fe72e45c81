//! Looking at a cluster without changing it: listings, excerpts and counts here, and reasons in `explain`.

mod browse;
mod census;
mod listing;
mod paging;
mod selection;

use std::ops::Deref;

pub use self::browse::{AgentLoad, Excerpt};
pub use self::census::{Census, RoleCensus};
pub use self::listing::{AgentInfo, AgentProblem, FrameworkInfo, RoleInfo, Summary};
pub use self::paging::{Cursor, Page, Paging};
pub use self::selection::Selection;
use crate::Cluster;

/// A cluster as it is now. Nothing that is reached through it can change the books, or leave an effect or a write.
#[derive(Clone, Copy)]
pub struct View<'a>(&'a Cluster);

impl Cluster {
    pub fn view(&self) -> View<'_> {
        View(self)
    }
}

impl Deref for View<'_> {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        self.0
    }
}
