//! Drops repeats from a list whose order matters.

use std::{collections::HashSet, hash::Hash};

/// Each item once, in order.
pub fn distinct<T: Clone + Eq + Hash>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::new();
    items.into_iter().filter(|item| seen.insert(item.clone())).collect()
}
