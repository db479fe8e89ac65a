//! The model's tree of calls, by the functions of the source: with those that are inlined, and without the
//! harness, the stubs of libraries, and branches that only looked like tail calls.

use super::{
    Breakdown, Place, add_to,
    annotation::{Chains, Share},
    stubs,
};
use baremeter_model::attribution::{Call, StackSite};
use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::PathBuf,
};

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Function {
    pub name: String,
    pub file: Option<PathBuf>,
}

impl Function {
    pub fn of(place: &Place) -> Self {
        Self { name: place.function.clone(), file: place.file.clone() }
    }

    /// It stands for a whole file that has no symbols, or for the harness.
    fn is_nameless(&self) -> bool {
        self.name.starts_with('[')
    }
}

/// A function on one stack.
pub struct Node {
    /// It comes earlier.
    pub parent: Option<usize>,
    pub function: usize,
    /// The line of the parent that leads here.
    line: Option<u32>,
    pub own: Vec<i64>,
    calls: u64,
}

/// What a function has caused, with all that it calls.
#[derive(Clone)]
pub struct Inclusive {
    pub counts: Vec<i64>,
    /// 0 if no call was seen: it is inlined, or was called before counting began.
    pub calls: u64,
}

/// The calls from one line to one function.
pub struct Edge<'a> {
    pub caller: Option<&'a Function>,
    pub line: Option<u32>,
    pub callee: &'a Function,
    /// Recursive calls add no counts, since the outermost call has them already.
    pub cost: Inclusive,
}

#[derive(Default)]
pub struct Stacks {
    event_count: usize,
    pub functions: Vec<Function>,
    numbers: HashMap<Function, usize>,
    pub nodes: Vec<Node>,
    children: HashMap<(Option<usize>, usize, Option<u32>), usize>,
    /// Each stub, with a function that it has led to.
    behind_stubs: BTreeSet<(usize, usize)>,
}

/// A function's number, and a line in it.
type Link = (usize, Option<u32>);

impl Stacks {
    /// `None` if the model has had to leave them out. Each function's own counts are those of `breakdown`.
    pub(super) fn of(shares: &[Share], chains: &Chains, breakdown: &Breakdown) -> Option<Self> {
        let mut stacks = Self { event_count: breakdown.events.len(), ..Self::default() };
        let mut addresses: Vec<u64> = chains.keys().copied().collect();
        addresses.sort_unstable();
        let mut link = |place: &Place| (stacks.number_of(Function::of(place)), place.line);
        let links: HashMap<u64, Vec<Link>> = addresses
            .into_iter()
            .map(|address| (address, chains[&address].iter().map(&mut link).collect()))
            .collect();
        for share in shares.iter().filter(|share| share.sign > 0) {
            let sample = share.sample;
            let has_counts = sample.sites.iter().any(|site| site.counts.iter().any(|&count| count > 0));
            if has_counts && sample.stack_sites.is_empty() {
                return None;
            }
            let mut frames = vec![None];
            for (index, call) in sample.calls.iter().enumerate().skip(1) {
                let made = sample.calls_made.get(index).copied().filter(|_| share.is_of_first_pass());
                frames.push(stacks.add_call(frames[call.parent as usize], call, made.unwrap_or(0), &links));
            }
            let is_counted = |site: &&StackSite| {
                share.left_out.is_none_or(|marks| !marks.contains(&(site.address, site.opcode)))
            };
            for site in sample.stack_sites.iter().filter(is_counted) {
                let chain = &links[&site.address];
                if let Some(node) =
                    stacks.descend(frames[site.call as usize], chain).filter(|_| !chain.is_empty())
                {
                    for (event, count) in share.counts(&site.counts) {
                        stacks.nodes[node].own[event] += count;
                    }
                }
            }
        }
        stacks.reconcile(breakdown);
        Some(stacks)
    }

    fn number_of(&mut self, function: Function) -> usize {
        *self.numbers.entry(function).or_insert_with_key(|function| {
            self.functions.push(function.clone());
            self.functions.len() - 1
        })
    }

    fn child(&mut self, parent: Option<usize>, function: usize, line: Option<u32>) -> usize {
        *self.children.entry((parent, function, line)).or_insert_with(|| {
            self.nodes.push(Node { parent, function, line, own: vec![0; self.event_count], calls: 0 });
            self.nodes.len() - 1
        })
    }

    /// The lines of one function may lie in several files, so the name decides.
    fn is_same(&self, one: usize, other: usize) -> bool {
        one == other || self.functions[one].name == self.functions[other].name
    }

    /// From the node of a real call to that of the innermost function of an instruction.
    fn descend(&mut self, frame: Option<usize>, chain: &[Link]) -> Option<usize> {
        let Some(&(outermost, _)) = chain.first() else { return frame };
        let own = frame.filter(|&frame| self.is_same(self.nodes[frame].function, outermost));
        let mut node = own.unwrap_or_else(|| self.child(frame, outermost, None));
        for pair in chain.windows(2) {
            node = self.child(Some(node), pair[1].0, pair[0].1);
        }
        Some(node)
    }

    /// Returns the node of the code that runs after it.
    fn add_call(
        &mut self,
        frame: Option<usize>,
        call: &Call,
        made: u64,
        links: &HashMap<u64, Vec<Link>>,
    ) -> Option<usize> {
        let from = &links[&call.from];
        let Some(&(callee, _)) = links[&call.to].first() else { return frame };
        let is_nameless = self.functions[callee].is_nameless();
        let stays_inside = from.first().is_some_and(|link| self.is_same(link.0, callee));
        if stays_inside && (call.is_jump || is_nameless) {
            return self.descend(frame, &from[..1]);
        }
        let mut caller = self.descend(frame, from);
        let mut line = from.last().and_then(|link| link.1);
        // A stub is kept only where it is all that we know of its function.
        if let Some(stub) = caller.map(|node| &self.nodes[node])
            && self.functions[stub.function].name.ends_with(stubs::SUFFIX)
            && !is_nameless
        {
            caller = stub.parent;
            line = stub.line;
            self.behind_stubs.insert((stub.function, callee));
        }
        let node = self.child(caller, callee, line);
        self.nodes[node].calls += made;
        Some(node)
    }

    /// The breakdown is net of a baseline, and has the harness's share. A function's first node takes the difference.
    fn reconcile(&mut self, breakdown: &Breakdown) {
        let mut missing: BTreeMap<String, (Option<usize>, Function, Vec<i64>)> = BTreeMap::new();
        let empty = |function: Function| (None, function, vec![0; self.event_count]);
        for (place, counts) in breakdown.places() {
            if !missing.contains_key(&place.function) {
                missing.insert(place.function.clone(), empty(Function::of(place)));
            }
            add_to(&mut missing.get_mut(&place.function).expect("it has been put in").2, counts);
        }
        for (index, node) in self.nodes.iter().enumerate().filter(|(_, node)| is_any(&node.own)) {
            let function = &self.functions[node.function];
            let (first, _, counts) =
                missing.entry(function.name.clone()).or_insert_with(|| empty(function.clone()));
            first.get_or_insert(index);
            for (count, own) in counts.iter_mut().zip(&node.own) {
                *count -= own;
            }
        }
        for (first, function, counts) in missing.into_values() {
            let function = self.number_of(function);
            let node = first.unwrap_or_else(|| self.child(None, function, None));
            add_to(&mut self.nodes[node].own, &counts);
        }
    }

    fn is_recursive(&self, node: &Node) -> bool {
        let mut callers = std::iter::successors(node.parent, |&parent| self.nodes[parent].parent);
        callers.any(|caller| self.nodes[caller].function == node.function)
    }

    /// Those that have any count or any call, in the order of their callers.
    pub fn edges(&self) -> Vec<Edge<'_>> {
        let mut totals: Vec<Vec<i64>> = self.nodes.iter().map(|node| node.own.clone()).collect();
        let mut costs = BTreeMap::new();
        for node in self.nodes.iter().rev() {
            let total = totals.pop().expect("each node has one");
            if node.calls == 0 && !is_any(&total) {
                continue;
            }
            let caller = node.parent.map(|parent| &self.functions[self.nodes[parent].function]);
            let cost = costs
                .entry((caller, node.line, &self.functions[node.function]))
                .or_insert_with(|| Inclusive { counts: vec![0; self.event_count], calls: 0 });
            cost.calls += node.calls;
            if !self.is_recursive(node) {
                add_to(&mut cost.counts, &total);
            }
            if let Some(parent) = node.parent {
                add_to(&mut totals[parent], &total);
            }
        }
        costs.into_iter().map(|((caller, line, callee), cost)| Edge { caller, line, callee, cost }).collect()
    }

    /// The functions that a user means by `wanted`: that of this name and those that its stub has led to, such as
    /// `__memcpy_generic` for `memcpy`. If there are none, all that have it in their names.
    pub fn matching(&self, wanted: &str) -> BTreeSet<&str> {
        let stub = format!("{wanted}{}", stubs::SUFFIX);
        let names = || self.functions.iter().map(|function| function.name.as_str());
        let behind_stub = self.behind_stubs.iter().filter(|pair| self.functions[pair.0].name == stub);
        let mut found: BTreeSet<&str> =
            behind_stub.map(|pair| self.functions[pair.1].name.as_str()).collect();
        // A library without symbols leaves us only the stub.
        let needs_stub = found.is_empty();
        found.extend(names().filter(|&name| name == wanted || (needs_stub && name == stub)));
        if found.is_empty() {
            names().filter(|name| name.contains(wanted) && !name.ends_with(stubs::SUFFIX)).collect()
        } else {
            found
        }
    }

    pub fn inclusive(&self) -> BTreeMap<&Function, Inclusive> {
        let mut all: BTreeMap<&Function, Inclusive> = BTreeMap::new();
        for Edge { callee, cost, .. } in self.edges() {
            all.entry(callee).and_modify(|sum| sum.add(&cost)).or_insert(cost);
        }
        all
    }
}

impl Inclusive {
    pub fn add(&mut self, more: &Self) {
        self.calls += more.calls;
        add_to(&mut self.counts, &more.counts);
    }
}

pub fn is_any(counts: &[i64]) -> bool {
    counts.iter().any(|&count| count != 0)
}
