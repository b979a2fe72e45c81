//! The accounts that want something in this round, in order down the role tree.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use apportion_plugin::{AccountId, Cluster, RoleId, Round, Slots};

use crate::shares::{Node, Rank, Shares};

/// Only the first of them is ever served or dropped, so a heap is enough.
#[derive(Default)]
struct Siblings {
    /// While there is only one, it needs no rank. That is so for most roles' own accounts.
    only: Option<Node>,
    ranked: BinaryHeap<Reverse<(Rank, Node)>>,
}

impl Siblings {
    fn first(&self) -> Option<Node> {
        self.only.or(self.ranked.peek().map(|first| first.0.1))
    }

    fn push(&mut self, node: Node, rank: impl Fn(Node) -> Rank) {
        if self.first().is_none() {
            self.only = Some(node);
        } else {
            self.ranked.extend(self.only.take().into_iter().chain([node]).map(|node| Reverse((rank(node), node))));
        }
    }
}

/// It is filled afresh in each round, since shares change with time, and is kept only for its memory.
#[derive(Default)]
pub(crate) struct Order {
    shares: Shares,
    top: Siblings,
    children: Slots<RoleId, Siblings>,
    accounts: Slots<RoleId, Siblings>,
}

impl Order {
    /// Starts a round.
    pub(crate) fn fill(&mut self, round: &Round<'_>, half_life: i64, accounts: impl Iterator<Item = AccountId>) {
        if self.top.first().is_some() {
            *self = Self::default();
        }
        self.shares = Shares::new(round, half_life);
        for account in accounts {
            for (node, parent) in path(round, account) {
                let (siblings, shares) = self.below(parent);
                let is_parent_in = siblings.first().is_some();
                siblings.push(node, |node| shares.rank(round, node));
                if is_parent_in {
                    break;
                }
            }
        }
    }

    pub(crate) fn first(&self) -> Option<AccountId> {
        let mut node = self.top.first()?;
        loop {
            node = match node {
                Node::Role(role) => self.children[role].first()?,
                Node::Own(role) => self.accounts[role].first()?,
                Node::Account(account) => return Some(account),
            };
        }
    }

    /// Moves the first account and its roles after a grant.
    pub(crate) fn rerank(&mut self, cluster: &Cluster, first: AccountId) {
        for (node, parent) in path(cluster, first) {
            let (siblings, shares) = self.below(parent);
            if let Some(mut entry) = siblings.ranked.peek_mut() {
                entry.0.0 = shares.rank(cluster, node);
            }
        }
    }

    /// Drops the first account.
    pub(crate) fn remove(&mut self, cluster: &Cluster, first: AccountId) {
        for (_, parent) in path(cluster, first) {
            let (siblings, _) = self.below(parent);
            siblings.only = None;
            siblings.ranked.pop();
            if siblings.first().is_some() {
                break;
            }
        }
    }

    fn below(&mut self, parent: Option<Node>) -> (&mut Siblings, &Shares) {
        let siblings = match parent {
            Some(Node::Role(role)) => self.children.slot(role).get_or_insert_default(),
            Some(Node::Own(role)) => self.accounts.slot(role).get_or_insert_default(),
            Some(Node::Account(_)) | None => &mut self.top,
        };
        (siblings, &self.shares)
    }
}

/// The nodes from an account up to its top-level role, each with its parent.
fn path(cluster: &Cluster, account: AccountId) -> impl Iterator<Item = (Node, Option<Node>)> {
    let parent = |node| match node {
        Node::Account(id) => Some(Node::Own(cluster[id].role)),
        Node::Own(id) => Some(Node::Role(id)),
        Node::Role(id) => cluster[id].parent.map(Node::Role),
    };
    std::iter::successors(Some(Node::Account(account)), move |&node| parent(node)).map(move |node| (node, parent(node)))
}
