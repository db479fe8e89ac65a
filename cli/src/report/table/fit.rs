//! Fits a table to a terminal. A table of results loses nothing that way, while one of places may be cut.

use super::{Table, plain};
use crate::{
    report::Format,
    terminal::{self, BAD, HEADING, Screen},
};
use anstyle::Style;
use std::{env, ops::Range};

/// Text is cut no shorter than this.
const NARROWEST_TEXT: usize = 18;
const GAP: &str = "  ";

fn total(widths: &[usize]) -> usize {
    widths.iter().sum::<usize>() + GAP.len() * widths.len().saturating_sub(1)
}

fn without(range: &Range<usize>, column: usize) -> Range<usize> {
    range.start - usize::from(column < range.start)..range.end - usize::from(column < range.end)
}

impl Table {
    fn cell(&self, row: usize, column: usize, screen: Screen) -> String {
        let text = plain(&self.rows[row][column]);
        if self.counts.contains(&column) { screen.counts(&text) } else { text }
    }

    fn widths(&self, screen: Screen) -> Vec<usize> {
        let width = |(column, head): (usize, &String)| {
            let cells = (0..self.rows.len()).map(|row| self.cell(row, column, screen).chars().count());
            cells.fold(head.chars().count(), usize::max)
        };
        self.columns.iter().enumerate().map(width).collect()
    }

    /// The widths, with the widest texts made narrower until all fit in `room`, or each has its `least`.
    /// Code is what a reader has come for, so it gives way last.
    fn narrowed_widths(&self, screen: Screen, room: usize, least: impl Fn(usize) -> usize) -> Vec<usize> {
        let mut widths = self.widths(screen);
        let least: Vec<usize> = (0..widths.len()).map(least).collect();
        while total(&widths) > room {
            let may_shrink =
                |column: &usize| !self.counts.contains(column) && widths[*column] > least[*column];
            let urgency = |&column: &usize| (self.columns[column] != "code", widths[column]);
            match (0..widths.len()).filter(may_shrink).max_by_key(urgency) {
                Some(column) => widths[column] -= 1,
                None => break,
            }
        }
        widths
    }

    fn remove(&mut self, column: usize) {
        self.columns.remove(column);
        for row in &mut self.rows {
            row.remove(column);
        }
        self.counts = without(&self.counts, column);
        self.numbers = self.numbers.as_ref().map(|numbers| without(numbers, column));
    }

    /// Makes a table of places no wider than the terminal, or than `COLUMNS`. It cuts long text, and then gives up
    /// the `spare` columns in that order, and then numbers from the right. Returns a remark if any of those are gone.
    pub fn cut_to_fit(&mut self, spare: &[&str], format: Format) -> Option<String> {
        if format == Format::Markdown {
            return None;
        }
        let screen = format.screen();
        let room = screen.width().or_else(|| env::var("COLUMNS").ok()?.parse().ok())?;
        let mut has_lost_numbers = false;
        loop {
            let widths = self.narrowed_widths(screen, room, |_| NARROWEST_TEXT);
            // The first two numbers are the first event's.
            let kept = self.counts.start + 2;
            let last_spare = |name: &&str| {
                let column = self.columns.iter().rposition(|own| own == name);
                column.filter(|column| !self.counts.contains(column) || *column >= kept)
            };
            let last_number = self.counts.clone().next_back().filter(|&last| last >= kept);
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

    fn remove_empty_columns(&mut self) {
        for column in (0..self.columns.len()).rev() {
            if self.rows.iter().all(|row| plain(&row[column]).is_empty()) {
                self.remove(column);
            }
        }
    }

    /// Takes out the column that it is grouped by. Returns each row's title, which is empty inside a group.
    fn take_titles(&mut self) -> Vec<String> {
        let Some(column) = self.columns.iter().position(|name| Some(name.as_str()) == self.group) else {
            return Vec::new();
        };
        let mut titles: Vec<String> = self.rows.iter().map(|row| plain(&row[column])).collect();
        for row in (1..titles.len()).rev() {
            if titles[row] == titles[row - 1] {
                titles[row].clear();
            }
        }
        self.remove(column);
        titles
    }

    /// If it is too wide and ends with its numbers, several tables that each have all labels and some of the numbers.
    fn split(self, screen: Screen, room: usize) -> Vec<Self> {
        let widths = self.widths(screen);
        if total(&widths) <= room || self.counts.is_empty() || self.counts.end < widths.len() {
            return vec![self];
        }
        let for_numbers = room - total(&widths[..self.counts.start]).min(room / 2);
        let mut parts = Vec::new();
        let mut start = self.counts.start;
        while start < widths.len() {
            let fits = |end: &usize| GAP.len() + total(&widths[start..*end]) <= for_numbers;
            let end = (start + 1..=widths.len()).rfind(fits).unwrap_or(start + 1);
            let mut part = self.clone();
            for column in self.counts.clone().rev().filter(|column| !(start..end).contains(column)) {
                part.remove(column);
            }
            parts.push(part);
            start = end;
        }
        parts
    }

    /// One row. It takes several lines if a cell is wider than its column.
    fn lines(&self, cells: &[String], widths: &[usize]) -> Vec<String> {
        let pieces: Vec<Vec<String>> =
            cells.iter().zip(widths).map(|(cell, &width)| terminal::wrap(cell, width, "")).collect();
        let mut lines = Vec::new();
        for line in 0..pieces.iter().map(Vec::len).max().unwrap_or(0) {
            let pad = |(column, &width): (usize, &usize)| {
                let piece = pieces[column].get(line).map_or("", String::as_str);
                if self.counts.contains(&column) {
                    format!("{piece:>width$}")
                } else {
                    format!("{piece:width$}")
                }
            };
            let padded: Vec<String> = widths.iter().enumerate().map(pad).collect();
            lines.push(padded.join(GAP).trim_end().into());
        }
        lines
    }

    fn draw(&self, titles: &[String], screen: Screen, room: usize) -> String {
        let longest_word = |column: usize| {
            let of_cell =
                |row: &Vec<_>| plain(&row[column]).split(' ').map(|word| word.chars().count()).max();
            self.rows.iter().filter_map(of_cell).fold(self.columns[column].len(), usize::max)
        };
        let indent = if titles.is_empty() { "" } else { GAP };
        let widths = self.narrowed_widths(screen, room.saturating_sub(indent.len()), longest_word);
        let draw_row = |cells: &[String], style: Style| -> String {
            let lines = self.lines(cells, &widths);
            lines.iter().map(|line| format!("{indent}{}\n", screen.paint(style, line))).collect()
        };
        let columns = || 0..self.columns.len();
        let headings: Vec<String> = columns().map(|column| self.heading(column)).collect();
        let mut text = draw_row(&headings, HEADING);
        for row in 0..self.rows.len() {
            if let Some(title) = titles.get(row).filter(|title| !title.is_empty()) {
                text += &screen.paint(HEADING, &screen.sentence(title));
                text += "\n";
            }
            let cells: Vec<String> = columns().map(|column| self.cell(row, column, screen)).collect();
            let style = if self.failures.binary_search(&row).is_ok() { BAD } else { Style::new() };
            text += &draw_row(&cells, style);
        }
        text
    }

    /// While it is too wide, it drops empty columns, groups its rows, splits its numbers, and breaks its text.
    pub(super) fn for_terminal(&self, screen: Screen, room: usize) -> String {
        let is_too_wide = |table: &Self| total(&table.widths(screen)) > room;
        let mut table = self.clone();
        if is_too_wide(&table) {
            table.remove_empty_columns();
        }
        let titles = if is_too_wide(&table) { table.take_titles() } else { Vec::new() };
        let parts =
            table.split(screen, if titles.is_empty() { room } else { room.saturating_sub(GAP.len()) });
        parts.iter().map(|part| part.draw(&titles, screen, room)).collect::<Vec<_>>().join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(mut table: Table, rows: &[&[&str]], room: usize) -> Vec<String> {
        for row in rows {
            table.push(row.iter().map(|&cell| cell.into()));
        }
        table.text(Screen::without_colour(room)).lines().map(String::from).collect()
    }

    #[test]
    fn numbers_that_do_not_fit_go_to_a_second_table_with_the_same_labels() {
        let table = Table::of_numbers(vec!["n".into()], ["A", "B", "C"].map(String::from).into());
        assert_eq!(
            shown(table, &[&["4096", "1000", "~2000", "3000"]], 20),
            ["n         A       B", "4096  1,000  ~2,000", "", "n         C", "4096  3,000"]
        );
    }

    #[test]
    fn a_group_is_named_once_and_long_text_is_broken() {
        let table = Table::new(&["result", "n", "unused", "why"]).with_counts(1..2).grouped_by("result");
        assert_eq!(
            shown(table, &[&["a long name", "1000", "", "one two three"], &["a long name", "2", "", ""]], 16),
            ["      N  WHY", "a long name", "  1,000  one two", "         three", "      2"]
        );
    }
}
