//! Every distinct stack of calls, as a tree.
//!
//! Recursion is folded, or the tree would grow with the run. A call to a function that is already on the stack
//! is a *repeat*. Of several repeats in a row only the last is kept. So a folded stack has the same functions
//! as the real one, and inclusive counts stay exact.

use crate::attribution::{Call, MAX_CALLS};
use foldhash::HashMap;
use std::collections::BTreeSet;

pub const ROOT: u32 = 0;

pub struct CallTree {
    pub calls: Vec<Call>,
    is_repeat: Vec<bool>,
    /// Where each branch leads from each node: by the node, and the branch's two ends.
    edges: HashMap<(u32, u64, u64), u32>,
    /// The start of every function that has been entered.
    entries: BTreeSet<u64>,
    /// Some call has found no room, and was taken for a part of its caller.
    pub is_full: bool,
}

impl Default for CallTree {
    fn default() -> Self {
        Self {
            calls: vec![Call::default()],
            is_repeat: vec![false],
            edges: HashMap::default(),
            entries: BTreeSet::new(),
            is_full: false,
        }
    }
}

impl CallTree {
    /// The start of a node's function.
    pub fn function(&self, node: u32) -> u64 {
        self.calls[node as usize].to
    }

    fn is_on_stack(&self, mut node: u32, function: u64) -> bool {
        while node != ROOT && self.function(node) != function {
            node = self.calls[node as usize].parent;
        }
        node != ROOT
    }

    /// The node that this call leads to.
    pub fn follow(&mut self, call: Call) -> u32 {
        let edge = (call.parent, call.from, call.to);
        if let Some(&node) = self.edges.get(&edge) {
            return node;
        }
        if self.edges.len() >= MAX_CALLS {
            self.is_full = true;
            return call.parent;
        }
        let is_repeat = self.is_on_stack(call.parent, call.to);
        let node = if is_repeat && self.is_repeat[call.parent as usize] {
            self.follow(Call { parent: self.calls[call.parent as usize].parent, ..call })
        } else {
            self.calls.push(call);
            self.is_repeat.push(is_repeat);
            self.entries.insert(call.to);
            self.calls.len() as u32 - 1
        };
        self.edges.insert(edge, node);
        node
    }

    /// Whether no function is known to start between two addresses.
    pub fn may_share_a_function(&self, one: u64, other: u64) -> bool {
        one == other || self.entries.range(one.min(other) + 1..=one.max(other)).next().is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_folded_stack_has_the_real_ones_functions_and_stays_short(stack in prop::collection::vec(1..6u64, 1..60)) {
            let mut tree = CallTree::default();
            let mut node = ROOT;
            for &to in &stack {
                node = tree.follow(Call { parent: node, from: tree.function(node), to, is_jump: false });
            }
            prop_assert_eq!(tree.function(node), stack[stack.len() - 1]);
            let mut folded = Vec::new();
            while node != ROOT {
                folded.push(tree.function(node));
                node = tree.calls[node as usize].parent;
            }
            let functions = BTreeSet::from_iter(stack);
            prop_assert!(folded.len() <= 2 * functions.len());
            prop_assert_eq!(BTreeSet::from_iter(folded), functions);
        }
    }
}
