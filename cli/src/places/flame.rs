//! Stacks by the names of their functions alone, as a flame graph shows them and a log stores them.

use super::{
    add_to,
    stacks::{Stacks, is_any},
};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

/// Its parent, which comes earlier; the index of its name; and its own counts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Frame(pub Option<usize>, pub usize, pub Vec<i64>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Flame {
    pub names: Vec<String>,
    pub frames: Vec<Frame>,
}

impl Flame {
    /// All of these stacks together. Each has the indices of the events that are wanted of it.
    pub fn of<'a>(all: impl IntoIterator<Item = (&'a Stacks, Vec<usize>)>) -> Self {
        let mut flame = Self::default();
        let mut names = HashMap::new();
        let mut known = HashMap::new();
        for (stacks, events) in all {
            let mut is_needed: Vec<bool> = stacks.nodes.iter().map(|node| is_any(&node.own)).collect();
            for (index, node) in stacks.nodes.iter().enumerate().rev() {
                if let Some(parent) = node.parent {
                    is_needed[parent] |= is_needed[index];
                }
            }
            let mut frame_of = vec![0; stacks.nodes.len()];
            for (index, node) in stacks.nodes.iter().enumerate().filter(|&(index, _)| is_needed[index]) {
                let name = *names.entry(&stacks.functions[node.function].name).or_insert_with_key(|&name| {
                    flame.names.push(name.clone());
                    flame.names.len() - 1
                });
                let parent = node.parent.map(|parent| frame_of[parent]);
                frame_of[index] = *known.entry((parent, name)).or_insert_with(|| {
                    flame.frames.push(Frame(parent, name, vec![0; events.len()]));
                    flame.frames.len() - 1
                });
                let own: Vec<i64> = events.iter().map(|&event| node.own[event]).collect();
                add_to(&mut flame.frames[frame_of[index]].2, &own);
            }
        }
        flame
    }

    /// Whether its indices make sense, and each frame has so many counts.
    pub fn is_sound(&self, event_count: usize) -> bool {
        self.frames.iter().enumerate().all(|(index, Frame(parent, name, own))| {
            parent.is_none_or(|parent| parent < index) && *name < self.names.len() && own.len() == event_count
        })
    }

    pub fn name(&self, frame: usize) -> &str {
        &self.names[self.frames[frame].1]
    }

    /// Outermost first.
    pub fn stack(&self, frame: usize) -> Vec<&str> {
        let innermost_first = std::iter::successors(Some(frame), |&frame| self.frames[frame].0);
        let mut stack: Vec<&str> = innermost_first.map(|frame| self.name(frame)).collect();
        stack.reverse();
        stack
    }

    /// Each frame's count of one event, with those of all below it. A picture has no room for less than 0.
    pub fn totals(&self, event: usize) -> Vec<f64> {
        let mut totals: Vec<f64> = self.frames.iter().map(|frame| frame.2[event].max(0) as f64).collect();
        for (index, frame) in self.frames.iter().enumerate().rev() {
            if let Some(parent) = frame.0 {
                totals[parent] += totals[index];
            }
        }
        totals
    }

    /// For each frame, the one of `other` that has the same stack.
    pub fn counterparts(&self, other: &Self) -> Vec<Option<usize>> {
        let key = |index: usize| ((other.frames[index].0, other.name(index)), index);
        let theirs: HashMap<_, _> = (0..other.frames.len()).map(key).collect();
        let mut found: Vec<Option<usize>> = Vec::new();
        for (index, frame) in self.frames.iter().enumerate() {
            let parent = frame.0.map_or(Some(None), |parent| found[parent].map(Some));
            found.push(parent.and_then(|parent| theirs.get(&(parent, self.name(index))).copied()));
        }
        found
    }
}
