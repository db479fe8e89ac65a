//! A flame graph: a frame for each function on each stack, as wide as its count, under its caller.
//!
//! It is drawn here because the licence of `inferno`, the CDDL, is not among those that we ship.

use crate::places::flame::Flame;
use baremeter_protocol::wire::CRC32;
use maud::{Markup, PreEscaped, html};

pub const SCRIPT: &str = include_str!("zoom.js");
pub const STYLE: &str = "
.frame { cursor: pointer; }
.frame rect { stroke: #fff8; }
.frame:hover rect { stroke: #000; }
.frame text { font: 12px sans-serif; fill: #111; }
";

const ROW: usize = 18;
/// A frame with a smaller share is left out, which bounds the size of a file.
const LEAST_SHARE: f64 = 0.0002;
const ALL: &str = "all";

/// One event of some stacks.
#[derive(Clone, Copy)]
pub struct Graph<'a> {
    pub flame: &'a Flame,
    pub event: usize,
    /// The event's name, and `~` if it is estimated.
    pub name: &'a str,
    pub mark: &'a str,
    /// Counts are of so many copies of a snippet.
    pub copies: u32,
}

/// What a graph's colours compare it with.
#[derive(Clone, Copy)]
pub enum Against<'a> {
    Nothing,
    Earlier(Graph<'a>),
    Later(Graph<'a>),
}

struct Bar {
    depth: usize,
    start: f64,
    count: f64,
    name: String,
    /// From the earlier graph to the later one.
    change: Option<f64>,
}

/// XML cannot hold these, not even escaped.
fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), " ")
}

impl Bar {
    /// Warm, by its name. In a comparison it is red for growth and blue for the opposite.
    fn colour(&self) -> String {
        match self.change {
            None => format!("hsl({} 85% 68%)", 8 + CRC32.checksum(self.name.as_bytes()) % 42),
            Some(0.0) => "hsl(0 0% 86%)".into(),
            Some(change) => {
                let strength = (change.abs() / self.count).min(1.0).sqrt();
                format!("hsl({} 85% {:.0}%)", if change > 0.0 { 4 } else { 212 }, 88.0 - 22.0 * strength)
            }
        }
    }
}

impl Graph<'_> {
    fn totals(self) -> Vec<f64> {
        self.flame.totals(self.event).into_iter().map(|total| total / f64::from(self.copies)).collect()
    }

    fn sum(self) -> f64 {
        self.flame
            .frames
            .iter()
            .zip(self.totals())
            .filter(|(frame, _)| frame.0.is_none())
            .map(|own| own.1)
            .sum()
    }

    /// The first is the whole.
    fn bars(self, against: Against) -> Vec<Bar> {
        let Self { flame, .. } = self;
        let totals = self.totals();
        let sum = self.sum();
        let other = match against {
            Against::Nothing => None,
            Against::Earlier(other) => Some((other, 1.0)),
            Against::Later(other) => Some((other, -1.0)),
        };
        let changes = other.map(|(other, sign)| {
            let theirs = other.totals();
            let pairs = flame.counterparts(other.flame).into_iter().zip(&totals);
            pairs
                .map(|(found, own)| sign * (own - found.map_or(0.0, |index| theirs[index])))
                .collect::<Vec<_>>()
        });
        let mut shown: Vec<usize> = (0..totals.len())
            .filter(|&index| totals[index] > 0.0 && totals[index] >= sum * LEAST_SHARE)
            .collect();
        // Callers come before their callees, and those are in order of name.
        shown.sort_by_key(|&index| (flame.frames[index].0, flame.name(index)));
        let change = other.map(|(other, sign)| sign * (sum - other.sum()));
        let mut bars = vec![Bar { depth: 0, start: 0.0, count: sum, name: ALL.into(), change }];
        let mut bar_of = vec![0; totals.len()];
        let mut filled = vec![0.0];
        for index in shown {
            let parent = flame.frames[index].0.map_or(0, |parent| bar_of[parent]);
            bar_of[index] = bars.len();
            bars.push(Bar {
                depth: bars[parent].depth + 1,
                start: bars[parent].start + filled[parent],
                count: totals[index],
                name: printable(flame.name(index)),
                change: changes.as_ref().map(|changes| changes[index]),
            });
            filled[parent] += totals[index];
            filled.push(0.0);
        }
        bars
    }

    /// Its element, from `top` down, and its height. A page must have [`STYLE`] and [`SCRIPT`].
    fn draw(self, against: Against, top: usize) -> (Markup, usize) {
        let bars = self.bars(against);
        let height = ROW * (1 + bars.iter().map(|bar| bar.depth).max().unwrap_or(0));
        let sum = bars[0].count;
        let percent = |count: f64| 100.0 * count / sum;
        let tip = |bar: &Bar| {
            let change = bar.change.map(|change| format!(", {}{change:+}", self.mark)).unwrap_or_default();
            format!(
                "{}: {}{} {} ({:.1}%){change}",
                bar.name,
                self.mark,
                bar.count,
                self.name,
                percent(bar.count)
            )
        };
        let markup = html! {
            svg.flame y=(top) width="100%" height=(height) {
                @if sum == 0.0 {
                    text y="13" fill="currentColor" { (self.name) " is " (self.mark) "0 everywhere." }
                }
                @for bar in bars.iter().filter(|_| sum > 0.0) {
                    // An inner picture cuts its text off at its edge.
                    svg.frame x=(format!("{:.5}%", percent(bar.start))) y=(ROW * bar.depth)
                        width=(format!("{:.5}%", percent(bar.count))) height=(ROW) {
                        title { (tip(bar)) }
                        rect width="100%" height=(ROW) fill=(bar.colour()) {}
                        text x="4" y="13" { (bar.name) }
                    }
                }
            }
        };
        (markup, height)
    }

    pub fn html(self, against: Against) -> Markup {
        self.draw(against, 0).0
    }

    /// A file of its own, under these lines.
    pub fn svg(self, lines: &[String]) -> String {
        let top = ROW * (lines.len() + 1);
        let (graph, height) = self.draw(Against::Nothing, top);
        let file = html! {
            svg xmlns="http://www.w3.org/2000/svg" width="100%" height=(top + height) {
                style { (PreEscaped(STYLE)) }
                rect width="100%" height="100%" fill="white" {}
                @for (index, line) in lines.iter().enumerate() {
                    text x="4" y=(ROW * (index + 1)) font-family="sans-serif" font-size="13" { (printable(line)) }
                }
                (graph)
                script { (PreEscaped(format!("//<![CDATA[\n{SCRIPT}//]]>"))) }
            }
        };
        file.into_string() + "\n"
    }
}
