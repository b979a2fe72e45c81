use crate::NodeId;

/// A set of nodes, with a bit for each.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct NodeSet {
    /// The last word is never zero, so that equal sets compare equal.
    words: Vec<u64>,
}

impl NodeSet {
    /// Adds or removes a node, and returns whether that changed the set.
    pub(crate) fn set(&mut self, node: NodeId, is_member: bool) -> bool {
        let (word, bit) = (node.0 as usize / 64, 1 << (node.0 % 64));
        if self.words.get(word).is_some_and(|word| word & bit != 0) == is_member {
            return false;
        }
        if word >= self.words.len() {
            self.words.resize(word + 1, 0);
        }
        self.words[word] ^= bit;
        self.trim();
        true
    }

    pub(crate) fn intersect(&mut self, other: &Self) {
        self.words.truncate(other.words.len());
        self.words.iter_mut().zip(&other.words).for_each(|(word, other)| *word &= other);
        self.trim();
    }

    /// Returns the members that pass a test.
    pub(crate) fn filtered(&self, passes: impl Fn(NodeId) -> bool) -> Self {
        let keep = |(index, word): (u32, &u64)| {
            bits(*word).fold(0, |kept, bit| kept | u64::from(passes(NodeId(index * 64 + bit))) << bit)
        };
        let mut kept = Self { words: (0..).zip(&self.words).map(keep).collect() };
        kept.trim();
        kept
    }

    /// Returns the members in ascending order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = NodeId> {
        (0..).zip(&self.words).flat_map(|(index, word)| bits(*word).map(move |bit| NodeId(index * 64 + bit)))
    }

    fn trim(&mut self) {
        while self.words.pop_if(|word| *word == 0).is_some() {}
    }
}

/// Returns the positions of the bits that are set.
fn bits(mut word: u64) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let lowest = (word != 0).then(|| word.trailing_zeros())?;
        word &= word - 1;
        Some(lowest)
    })
}
