//! Finding a way to fit pods of several sizes into the free room, where placing them one by one may miss it.
//!
//! The search goes node by node, and keeps each distinct count of pods that are left. A gang has few kinds of member,
//! however many members it has, so there are few such counts.

use std::collections::BTreeMap;

use super::{ClassId, Placement};
use crate::{NodeId, Size, Uid};

/// The search gives up after it has made or tried so many fillings of a node.
const MAX_STEPS: usize = 200_000;

/// Pods that are interchangeable.
struct Kind<'a> {
    size: &'a Size,
    class: ClassId,
    pods: Vec<&'a Uid>,
}

/// A number of pods for each kind.
type Counts = Vec<usize>;

/// What may be left after a node has been filled, and what was left before it in that case.
struct Stage {
    node: NodeId,
    outcomes: BTreeMap<Counts, Counts>,
}

impl Placement {
    /// Returns a node for each of these pods, such that all have room at once. The rules are taken as they stand, so it
    /// does not see what the pods would rule out for each other. There is none if they do not fit, or the search gives up.
    ///
    /// # Panics
    /// If a pod is not waiting.
    pub fn pack<'a>(&'a self, pods: impl IntoIterator<Item = &'a Uid>) -> Option<Vec<(Uid, NodeId)>> {
        let kinds = self.kinds_of(pods)?;
        let mut lefts = vec![Counts::from_iter(kinds.iter().map(|kind| kind.pods.len()))];
        let (mut stages, mut steps) = (Vec::new(), 0);
        for (node, _) in self.nodes() {
            let fillings = self.fillings(&kinds, node, &mut steps)?;
            if fillings.iter().flatten().all(|&count| count == 0) {
                continue;
            }
            steps += lefts.len() * fillings.len();
            if steps > MAX_STEPS {
                return None;
            }
            let mut outcomes = BTreeMap::new();
            for before in &lefts {
                for filling in &fillings {
                    let after = before.iter().zip(filling).map(|(left, placed)| left.saturating_sub(*placed));
                    outcomes.entry(Counts::from_iter(after)).or_insert_with(|| before.clone());
                }
            }
            // Of counts that differ only in the last kind, the lowest is as good as any.
            lefts = outcomes.keys().cloned().collect();
            lefts.dedup_by(|one, other| one[..kinds.len() - 1] == other[..kinds.len() - 1]);
            stages.push(Stage { node, outcomes });
            if lefts[0].iter().all(|&count| count == 0) {
                return Some(seats(&kinds, &stages));
            }
        }
        None
    }

    /// The most numerous kind comes last, since the search is quickest that way.
    fn kinds_of<'a>(&'a self, pods: impl IntoIterator<Item = &'a Uid>) -> Option<Vec<Kind<'a>>> {
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for uid in pods {
            let size = &self.waiting.pod(self.waiting.find(uid).expect("the pod is waiting")).size;
            alike.entry((size, self.class_of(uid).ok()?)).or_default().push(uid);
        }
        let mut kinds = Vec::from_iter(alike.into_iter().map(|((size, class), pods)| Kind { size, class, pods }));
        kinds.sort_by_key(|kind| kind.pods.len());
        Some(kinds)
    }

    /// The ways to fill a node so that no further pod fits, unless it takes too many `steps` to list them.
    fn fillings(&self, kinds: &[Kind<'_>], id: NodeId, steps: &mut usize) -> Option<Vec<Counts>> {
        let node = self.node(id);
        let is_allowed = |kind: &Kind<'_>| self.classes.ground(kind.class, id, &self.cluster).is_none();
        let most = Counts::from_iter(kinds.iter().map(|kind| if is_allowed(kind) { kind.pods.len() } else { 0 }));
        let has_room = |index: usize, (counts, used): &(Counts, Size)| {
            counts[index] < most[index] && kinds[index].size.shortage(&node.allocatable, used).is_none()
        };
        let mut fillings = vec![(vec![0; kinds.len()], self.used(&node.name).clone())];
        for (index, kind) in kinds.iter().enumerate() {
            for mut filling in std::mem::take(&mut fillings) {
                while has_room(index, &filling) {
                    // Room that the last kind left would be of use to no other.
                    fillings.extend((index + 1 < kinds.len()).then(|| filling.clone()));
                    filling.0[index] += 1;
                    filling.1.add(kind.size);
                    *steps += 1;
                }
                fillings.push(filling);
                if *steps > MAX_STEPS {
                    return None;
                }
            }
        }
        fillings.retain(|filling| !(0..kinds.len()).any(|index| has_room(index, filling)));
        Some(fillings.into_iter().map(|(counts, _)| counts).collect())
    }
}

/// Follows the stages back from the last, after which no pod is left.
fn seats(kinds: &[Kind<'_>], stages: &[Stage]) -> Vec<(Uid, NodeId)> {
    let (mut seats, mut after) = (Vec::new(), &vec![0; kinds.len()]);
    for Stage { node, outcomes } in stages.iter().rev() {
        let before = &outcomes[after];
        for (index, kind) in kinds.iter().enumerate() {
            seats.extend(kind.pods[after[index]..before[index]].iter().map(|&uid| (uid.clone(), *node)));
        }
        after = before;
    }
    seats
}
