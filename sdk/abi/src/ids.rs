/// A small integer that names something, and suits an array index.
pub trait Id: Copy + Ord + From<u32> {
    /// The id as an array index.
    fn index(self) -> usize;
}

/// Defines id types.
#[macro_export]
macro_rules! ids {
    ($($(#[$doc:meta])* $visibility:vis $name:ident),+ $(,)?) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $visibility struct $name(pub u32);

        impl From<u32> for $name {
            #[inline]
            fn from(id: u32) -> Self {
                Self(id)
            }
        }

        impl From<$name> for i64 {
            #[inline]
            fn from(id: $name) -> Self {
                id.0.into()
            }
        }

        impl $crate::Id for $name {
            #[inline]
            fn index(self) -> usize {
                self.0 as usize
            }
        }
    )+};
}

ids! {
    /// A resource name, such as `cpus`.
    pub ResourceId,
    /// A part of a resource that is all on the same terms.
    pub PoolId,
    /// A role.
    pub RoleId,
    /// An agent.
    pub AgentId,
    /// One framework in one role.
    pub AccountId,
    /// A set of agents.
    pub SelectorId,
    /// What one task needs.
    pub ShapeId,
    /// Some tasks of one shape that wait to be placed.
    pub RequestId,
    /// A record of declined resources.
    pub FilterId,
    /// An outstanding offer.
    pub OfferId,
    /// A task that holds resources.
    pub TaskId,
    /// Room that is held for a waiting task.
    pub PlaceholderId,
}

/// A list of distinct ids, in order of insertion. Clearing it costs as much as it holds.
#[derive(Debug, Clone)]
pub struct IdSet<I> {
    ids: Vec<I>,
    listed: Vec<bool>,
}

impl<I> Default for IdSet<I> {
    fn default() -> Self {
        Self { ids: Vec::new(), listed: Vec::new() }
    }
}

impl<I: Id> IdSet<I> {
    /// Adds `id`, unless it is there.
    #[inline]
    pub fn insert(&mut self, id: I) {
        if id.index() >= self.listed.len() {
            self.listed.resize(id.index() + 1, false);
        }
        if !std::mem::replace(&mut self.listed[id.index()], true) {
            self.ids.push(id);
        }
    }

    /// Whether `id` is there.
    #[inline]
    pub fn contains(&self, id: I) -> bool {
        self.listed.get(id.index()) == Some(&true)
    }

    /// Keeps the ids for which `keep` is true.
    pub fn retain(&mut self, mut keep: impl FnMut(I) -> bool) {
        self.ids.retain(|&id| {
            self.listed[id.index()] = keep(id);
            self.listed[id.index()]
        });
    }

    /// Puts the ids in ascending order.
    pub fn sort(&mut self) {
        // Walking the flags is linear, and beats a sort once most of them are set.
        if self.ids.len() * 16 > self.listed.len() {
            self.ids.clear();
            self.ids.extend((0..).zip(&self.listed).filter(|(_, listed)| **listed).map(|(id, _)| I::from(id)));
        } else {
            self.ids.sort_unstable();
        }
    }

    /// Takes out the last id.
    #[inline]
    pub fn pop(&mut self) -> Option<I> {
        self.ids.pop().inspect(|id| self.listed[id.index()] = false)
    }

    /// Removes every id.
    #[inline]
    pub fn clear(&mut self) {
        while self.pop().is_some() {}
    }
}

impl<I> std::ops::Deref for IdSet<I> {
    type Target = [I];

    #[inline]
    fn deref(&self) -> &[I] {
        &self.ids
    }
}

impl<I: Id> Extend<I> for IdSet<I> {
    fn extend<T: IntoIterator<Item = I>>(&mut self, ids: T) {
        ids.into_iter().for_each(|id| self.insert(id));
    }
}
