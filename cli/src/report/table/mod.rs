//! Rows and columns, shown as aligned text, Markdown, CSV or JSON objects.

mod fit;

use super::Format;
use crate::terminal::Screen;
use anyhow::Result;
use maud::{Markup, html};
use serde_json::Value as Json;
use std::ops::Range;

/// The headings of columns that name a row from behind its numbers.
const NAMES: [&str; 4] = ["function", "caller", "stack", "data"];

#[derive(Clone)]
pub struct Table {
    columns: Vec<String>,
    rows: Vec<Vec<Json>>,
    /// The columns that hold numbers. If there are any, each heading is shown as it is.
    numbers: Option<Range<usize>>,
    /// Those that a terminal or a web page shows as numbers. A pipe may have them as text.
    counts: Range<usize>,
    /// The column that a narrow terminal shows on lines of its own, above the rows that share a value.
    group: Option<&'static str>,
    /// The rows that are failures.
    failures: Vec<usize>,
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
    let line = |line: &String| match format {
        Format::Markdown => escape_markdown(line) + "\n\n",
        _ => format.screen().sentence(line) + "\n",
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
        Self {
            columns: columns.iter().map(|&name| name.into()).collect(),
            rows: Vec::new(),
            numbers: None,
            counts: 0..0,
            group: None,
            failures: Vec::new(),
        }
    }

    /// Columns that say what a row is, then columns of numbers.
    pub fn of_numbers(labels: Vec<String>, numbers: Vec<String>) -> Self {
        let range = labels.len()..labels.len() + numbers.len();
        Self {
            numbers: Some(range.clone()),
            counts: range,
            columns: [labels, numbers].concat(),
            ..Self::new(&[])
        }
    }

    /// With more columns of text at its right.
    pub fn followed_by(mut self, labels: &[&str]) -> Self {
        self.columns.extend(labels.iter().map(|&label| label.into()));
        self
    }

    /// For one that [`Self::new`] has made: these columns hold numbers.
    pub fn with_counts(self, counts: Range<usize>) -> Self {
        Self { counts, ..self }
    }

    /// If the table is too wide for its terminal, this column becomes lines between the rows.
    pub fn grouped_by(self, column: &'static str) -> Self {
        Self { group: Some(column), ..self }
    }

    pub fn push(&mut self, row: impl IntoIterator<Item = Json>) {
        self.rows.push(row.into_iter().collect());
    }

    /// A terminal shows the row that was pushed last in red.
    pub fn mark_as_failure(&mut self) {
        self.failures.push(self.rows.len() - 1);
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    fn is_number(&self, column: usize) -> bool {
        self.numbers.as_ref().is_some_and(|numbers| numbers.contains(&column))
    }

    fn heading(&self, column: usize) -> String {
        let name = &self.columns[column];
        if self.numbers.is_some() { name.clone() } else { name.to_uppercase() }
    }

    /// The head and the rows, with each cell padded to its column's width.
    fn aligned(&self, show: impl Fn(&str) -> String) -> Vec<Vec<String>> {
        let head = (0..self.columns.len()).map(|column| show(&self.heading(column)));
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

    fn text(&self, screen: Screen) -> String {
        if let Some(width) = screen.width() {
            return self.for_terminal(screen, width);
        }
        self.aligned(str::to_owned).iter().map(|row| format!("{}\n", row.join("  ").trim_end())).collect()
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
                            th.number[self.counts.contains(&column)] scope="col" {
                                button type="button" { (self.columns[column]) }
                            }
                        }
                    } }
                    tbody {
                        @for row in &self.rows {
                            tr {
                                @for column in order() {
                                    td.number[self.counts.contains(&column)] { (plain(&row[column])) }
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
            self.text(format.screen())
        };
        let below: Vec<String> = below.iter().map(|line| format.screen().counts(line)).collect();
        let parts = [paragraphs(above, format), table, paragraphs(&below, format)];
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
