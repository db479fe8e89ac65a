//! Rows and columns, shown as aligned text, Markdown, CSV or JSON objects.

use super::Format;
use anyhow::Result;
use maud::{Markup, html};
use serde_json::Value as Json;
use std::ops::Range;

/// Text is cut no shorter than this to fit a terminal.
const NARROWEST_TEXT: usize = 20;

/// The headings of columns that name a row from behind its numbers.
const NAMES: [&str; 4] = ["function", "caller", "stack", "data"];

pub struct Table {
    columns: Vec<String>,
    rows: Vec<Vec<Json>>,
    /// The columns that hold numbers. If there are any, each heading is shown as it is.
    numbers: Option<Range<usize>>,
}

/// Text that Markdown shows as it is. An underscore inside a word means nothing there.
pub fn escape_markdown(text: &str) -> String {
    let characters: Vec<char> = text.chars().collect();
    let is_in_word = |at: usize| {
        [at.wrapping_sub(1), at + 1]
            .iter()
            .all(|&side| characters.get(side).is_some_and(char::is_ascii_alphanumeric))
    };
    let escape = |(at, &c): (usize, &char)| match c {
        '_' if is_in_word(at) => c.to_string(),
        // Only between two of them could there be an emoji's name.
        ':' if characters.get(at + 1).is_none_or(|next| *next == ' ') => c.to_string(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '&' | '~' | '#' | '!' | '@' | '$' | ':' => {
            format!("\\{c}")
        }
        _ if c.is_control() => " ".into(),
        _ => c.to_string(),
    };
    characters.iter().enumerate().map(escape).collect()
}

/// Lines that stand above or below a table, as plain text or as Markdown's paragraphs.
fn paragraphs(lines: &[String], format: Format) -> String {
    let line = |line: &String| {
        if format == Format::Markdown { escape_markdown(line) + "\n\n" } else { format!("{line}\n") }
    };
    lines.iter().map(line).collect()
}

fn plain(cell: &Json) -> String {
    match cell {
        Json::Null => String::new(),
        Json::String(text) => text.clone(),
        other => other.to_string(),
    }
}

impl Table {
    pub fn new(columns: &[&str]) -> Self {
        Self { columns: columns.iter().map(|&name| name.into()).collect(), rows: Vec::new(), numbers: None }
    }

    /// Columns that say what a row is, then columns of numbers.
    pub fn of_numbers(labels: Vec<String>, numbers: Vec<String>) -> Self {
        let range = labels.len()..labels.len() + numbers.len();
        Self { numbers: Some(range), columns: [labels, numbers].concat(), rows: Vec::new() }
    }

    /// With more columns of text at its right.
    pub fn followed_by(mut self, labels: &[&str]) -> Self {
        self.columns.extend(labels.iter().map(|&label| label.into()));
        self
    }

    pub fn push(&mut self, row: impl IntoIterator<Item = Json>) {
        self.rows.push(row.into_iter().collect());
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    fn is_number(&self, column: usize) -> bool {
        self.numbers.as_ref().is_some_and(|numbers| numbers.contains(&column))
    }

    /// The head and the rows, with each cell padded to its column's width.
    fn aligned(&self, show: impl Fn(&str) -> String) -> Vec<Vec<String>> {
        let head = self
            .columns
            .iter()
            .map(|name| show(&if self.numbers.is_some() { name.clone() } else { name.to_uppercase() }));
        let rows: Vec<Vec<String>> = [head.collect()]
            .into_iter()
            .chain(self.rows.iter().map(|row| row.iter().map(|cell| show(&plain(cell))).collect()))
            .collect();
        let widths: Vec<usize> = (0..self.columns.len())
            .map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0))
            .collect();
        let pad = |(column, (cell, width)): (usize, (&String, &usize))| {
            if self.is_number(column) { format!("{cell:>width$}") } else { format!("{cell:width$}") }
        };
        rows.iter().map(|row| row.iter().zip(&widths).enumerate().map(pad).collect()).collect()
    }

    pub fn text(&self) -> String {
        self.aligned(str::to_owned).iter().map(|row| format!("{}\n", row.join("  ").trim_end())).collect()
    }

    fn widths(&self) -> Vec<usize> {
        let width = |(column, head): (usize, &String)| {
            let cells = self.rows.iter().map(|row| plain(&row[column]).chars().count());
            cells.fold(head.chars().count(), usize::max)
        };
        self.columns.iter().enumerate().map(width).collect()
    }

    fn remove(&mut self, column: usize) {
        self.columns.remove(column);
        for row in &mut self.rows {
            row.remove(column);
        }
        if let Some(numbers) = &mut self.numbers {
            *numbers = numbers.start - usize::from(column < numbers.start)
                ..numbers.end - usize::from(column < numbers.end);
        }
    }

    /// Makes it no wider than the terminal, if there is one. It cuts long text, and then gives up the `spare` columns
    /// in that order, and then numbers from the right. Returns a remark if any of those are gone.
    pub fn fit_terminal(&mut self, spare: &[&str]) -> Option<String> {
        let given = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
        let of_terminal =
            terminal_size::terminal_size_of(std::io::stdout()).map(|(width, _)| usize::from(width.0));
        let room: usize = of_terminal.or(given)?;
        let total = |widths: &[usize]| widths.iter().map(|width| width + 2).sum::<usize>().saturating_sub(2);
        let mut has_lost_numbers = false;
        loop {
            let mut widths = self.widths();
            while total(&widths) > room {
                let texts = (0..widths.len()).filter(|&column| !self.is_number(column));
                match texts
                    .max_by_key(|&column| widths[column])
                    .filter(|&column| widths[column] > NARROWEST_TEXT)
                {
                    Some(column) => widths[column] -= 1,
                    None => break,
                }
            }
            // The first two numbers are the first event's.
            let kept = self.numbers.as_ref().map_or(0, |numbers| numbers.start + 2);
            let last_spare = |name: &&str| {
                self.columns
                    .iter()
                    .rposition(|own| own == name)
                    .filter(|&at| !self.is_number(at) || at >= kept)
            };
            let last_number = self.numbers.clone().and_then(Iterator::last).filter(|&last| last >= kept);
            match spare.iter().find_map(last_spare).or(last_number).filter(|_| total(&widths) > room) {
                Some(column) => {
                    has_lost_numbers |= !spare.contains(&self.columns[column].as_str());
                    self.remove(column);
                }
                None => {
                    self.cut_to(&widths);
                    break;
                }
            }
        }
        has_lost_numbers.then(|| "Not all events fit; --format csv and --html have them.".into())
    }

    /// The end of a place or of a stack says more than its start, and the start of anything else.
    fn cut_to(&mut self, widths: &[usize]) {
        for row in &mut self.rows {
            for ((cell, &width), column) in row.iter_mut().zip(widths).zip(&self.columns) {
                let characters: Vec<char> = plain(cell).chars().collect();
                if characters.len() > width {
                    let kept = width - "...".len();
                    *cell = match column.as_str() {
                        "place" | "stack" | "data" => {
                            format!("...{}", String::from_iter(&characters[characters.len() - kept..])).into()
                        }
                        _ => format!("{}...", String::from_iter(&characters[..kept])).into(),
                    };
                }
            }
        }
    }

    /// A page's script makes it sort by any column. A row's name comes first, so that a narrow window shows it.
    pub fn html(&self) -> Markup {
        let name = self.columns.iter().position(|head| NAMES.contains(&head.as_str())).unwrap_or(0);
        let order =
            || [name].into_iter().chain((0..self.columns.len()).filter(move |&column| column != name));
        html! {
            div.scrolls {
                table.sorts {
                    thead { tr {
                        @for column in order() {
                            th.number[self.is_number(column)] scope="col" {
                                button type="button" { (self.columns[column]) }
                            }
                        }
                    } }
                    tbody {
                        @for row in &self.rows {
                            tr {
                                @for column in order() {
                                    td.number[self.is_number(column)] { (plain(&row[column])) }
                                }
                            }
                        }
                    }
                }
            }
        }
    }

    fn markdown(&self) -> String {
        let mut rows = self.aligned(escape_markdown);
        let rule = |(column, head): (usize, &String)| {
            "-".repeat(head.len().max(2) - 1) + if self.is_number(column) { ":" } else { "-" }
        };
        rows.insert(1, rows[0].iter().enumerate().map(rule).collect());
        rows.iter().map(|row| format!("| {} |\n", row.join(" | "))).collect()
    }

    /// For people, between the lines `above` and `below`.
    pub fn page(&self, above: &[String], below: &[String], format: Format) -> String {
        let is_markdown = format == Format::Markdown;
        let table = if self.is_empty() {
            String::new()
        } else if is_markdown {
            self.markdown()
        } else {
            self.text()
        };
        let parts = [paragraphs(above, format), table, paragraphs(below, format)];
        parts
            .iter()
            .map(|part| part.trim_end())
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join("\n\n")
            + "\n"
    }

    pub fn csv(&self) -> Result<String> {
        // A spreadsheet would run text that starts like a formula.
        let cell = |cell: &Json| match cell {
            Json::String(text) if text.starts_with(['=', '+', '-', '@']) => format!("'{text}"),
            other => plain(other),
        };
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(&self.columns)?;
        for row in &self.rows {
            writer.write_record(row.iter().map(cell))?;
        }
        Ok(String::from_utf8(writer.into_inner()?)?)
    }

    /// Empty cells are left out.
    pub fn objects(&self) -> Json {
        let object = |row: &Vec<Json>| {
            self.columns
                .iter()
                .cloned()
                .zip(row.iter().cloned())
                .filter(|cell| !cell.1.is_null())
                .collect::<Json>()
        };
        self.rows.iter().map(object).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markdown_leaves_names_readable_and_lets_no_text_become_markup() {
        assert_eq!(escape_markdown("L1D_CACHE (core 0): +3.0%"), "L1D_CACHE (core 0): +3.0%");
        assert_eq!(
            escape_markdown("__f__ a|b <i> [x](y) :tada:\n"),
            r"\_\_f\_\_ a\|b \<i\> \[x\](y) \:tada\: "
        );
    }
}
