//! Agents in order, in a tree whose nodes each know the most room that any agent below them has.

use std::ops::Range;

use apportion_abi::AgentId;

use super::Lanes;

/// A node with more children than this is split.
const WIDEST: usize = 24;

/// An agent's place on a [`Shelf`]: a number that the placer chooses, and then its id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ShelfKey(u64);

impl ShelfKey {
    /// No agent's key is below this.
    pub const MIN: Self = Self(0);
    /// Every agent's key is below this.
    pub const MAX: Self = Self(u64::MAX);

    /// A lower `order` comes first.
    #[inline]
    pub fn new(order: u32, agent: AgentId) -> Self {
        Self(u64::from(order) << 32 | u64::from(agent.0))
    }

    /// Whose key it is.
    #[inline]
    pub fn agent(self) -> AgentId {
        AgentId(self.0 as u32)
    }
}

/// An agent, or a subtree.
struct Entry {
    /// An agent's key. For a subtree, no key in it is above this and every later key is.
    last: ShelfKey,
    /// An agent's room. For a subtree, at least that of each child: a removal leaves it too high until
    /// a search finds that out.
    most: Lanes,
    /// `None` for an agent. A subtree is never empty.
    below: Option<Box<Shelf>>,
}

/// Agents in one order that serves every task. A search for the first that fits skips whole runs that lack room.
#[derive(Default)]
pub struct Shelf(Vec<Entry>);

impl Entry {
    fn above(shelf: Shelf) -> Self {
        Self { last: shelf.0[shelf.0.len() - 1].last, most: shelf.most(), below: Some(Box::new(shelf)) }
    }
}

impl Shelf {
    fn most(&self) -> Lanes {
        self.0.iter().fold(Lanes::default(), |most, entry| most.max(entry.most))
    }

    #[inline]
    fn position(&self, key: ShelfKey) -> usize {
        self.0.partition_point(|entry| entry.last < key)
    }

    /// Adds an agent that is not on the shelf.
    #[inline]
    pub fn insert(&mut self, key: ShelfKey, room: Lanes) {
        if let Some(upper) = self.insert_below(key, room) {
            self.0 = vec![Entry::above(std::mem::take(self)), Entry::above(upper)];
        }
    }

    /// Returns its upper half if it had to split.
    fn insert_below(&mut self, key: ShelfKey, room: Lanes) -> Option<Self> {
        let (position, last) = (self.position(key), self.0.len().saturating_sub(1));
        match self.0.get_mut(position.min(last)) {
            Some(Entry { last: bound, most, below: Some(below) }) => {
                (*bound, *most) = (key.max(*bound), most.max(room));
                let upper = below.insert_below(key, room)?;
                let lower = Entry::above(std::mem::take(below));
                self.0.splice(position.min(last)..=position.min(last), [lower, Entry::above(upper)]);
            }
            _ => self.0.insert(position, Entry { last: key, most: room, below: None }),
        }
        (self.0.len() > WIDEST).then(|| Self(self.0.split_off(WIDEST / 2)))
    }

    /// Takes out an agent, which must be on the shelf under this very key.
    #[inline]
    pub fn remove(&mut self, key: ShelfKey) {
        self.remove_below(key);
        // Nodes go only once they are empty, so a tree that has shrunk is made shallower from the top.
        while let [Entry { below: Some(only), .. }] = self.0.as_mut_slice() {
            *self = std::mem::take(only);
        }
    }

    fn remove_below(&mut self, key: ShelfKey) {
        let position = self.position(key);
        if let Some(below) = &mut self.0[position].below {
            below.remove_below(key);
            if !below.0.is_empty() {
                return;
            }
        }
        self.0.remove(position);
    }

    /// The lowest key in `range` whose agent has the room and is accepted by `fits`.
    pub fn first(
        &mut self,
        range: &Range<ShelfKey>,
        needs: Lanes,
        fits: &impl Fn(AgentId) -> bool,
    ) -> Option<ShelfKey> {
        for entry in &mut self.0 {
            if entry.most.covers(needs) && entry.last >= range.start {
                let found = match &mut entry.below {
                    None => Some(entry.last).filter(|key| *key < range.end && fits(key.agent())),
                    Some(below) => below.first(range, needs, fits).or_else(|| {
                        entry.most = below.most();
                        None
                    }),
                };
                if found.is_some() {
                    return found;
                }
            }
            if entry.last >= range.end {
                break;
            }
        }
        None
    }
}
