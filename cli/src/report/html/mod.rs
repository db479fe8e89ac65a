//! One HTML file that needs no network. Its templates escape every name and every line of source.

use super::{Style, flame_graph, head, side_by_side, table::Table};
use crate::{distinct::distinct, log::Log};
use maud::{DOCTYPE, Markup, PreEscaped, html};

/// A browser that obeys it fetches nothing, whatever the page holds.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

/// These bound the size of a page: the rows of a table of places, and the events that get a flame graph.
pub const MOST_ROWS: usize = 500;
pub const MOST_GRAPHS: usize = 8;

/// What a command adds to its page, behind the results.
pub struct Page {
    is_wanted: bool,
    sections: Vec<Markup>,
}

impl Page {
    pub fn new(is_wanted: bool) -> Self {
        Self { is_wanted, sections: Vec::new() }
    }

    pub fn is_wanted(&self) -> bool {
        self.is_wanted
    }

    pub fn add(&mut self, title: &str, content: &Markup) {
        self.sections.push(html! { section { h2 { (title) } (content) } });
    }

    /// `svg` is a picture of our own making.
    pub fn add_plot(&mut self, svg: &str) {
        self.add("Plots", &html! { div.plot { (PreEscaped(svg)) } });
    }

    /// Puts a table of a log's results first.
    fn start_with_results(&mut self, log: &Log, style: &Style) {
        let events = distinct(log.results.iter().flat_map(|result| &result.readings).map(|own| own.0));
        let headings = side_by_side::headings(style, events.iter().map(ToString::to_string));
        let mut table = Table::of_numbers(vec!["result".into()], headings);
        for result in &log.results {
            let cells = events.iter().flat_map(|&event| side_by_side::cells(style, Some(result), event));
            table.push([result.title()].into_iter().chain(cells).map(Into::into));
        }
        let failures = log.failed_parts.iter().map(|part| format!("{} failed: {}", part.title, part.failure));
        let failure = log.failure.iter().map(|failure| format!("The run failed: {failure}"));
        let below: Vec<String> =
            failure.chain(failures).chain(side_by_side::remarks_below(log, style)).collect();
        self.add("Results", &html! { (table.html()) (remarks(&below)) });
        self.sections.rotate_right(1);
    }

    pub fn of_log(mut self, log: &Log, style: &Style) -> String {
        self.start_with_results(log, style);
        let kernels = distinct(log.results.iter().map(|result| result.label()));
        let title =
            if kernels.len() > 3 { format!("{} benchmarks", kernels.len()) } else { kernels.join(", ") };
        self.finish(&title, &head(log))
    }

    /// `about` says where the counts came from.
    pub fn finish(self, title: &str, about: &[String]) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta http-equiv="Content-Security-Policy" content=(POLICY);
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (title) " - baremeter" }
                    style { (PreEscaped(include_str!("page.css"))) (PreEscaped(flame_graph::STYLE)) }
                }
                body {
                    header { h1 { (title) } (remarks(about)) }
                    @for section in &self.sections { (section) }
                    script { (PreEscaped(include_str!("sort.js"))) (PreEscaped(flame_graph::SCRIPT)) }
                }
            }
        };
        page.into_string() + "\n"
    }
}

pub fn remarks(lines: &[String]) -> Markup {
    html! { @for line in lines { p.remark { (line) } } }
}
