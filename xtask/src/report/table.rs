//! Rows and columns, shown as aligned text, CSV or JSON objects.

use anyhow::Result;
use serde_json::Value as Json;

pub struct Table {
    columns: &'static [&'static str],
    rows: Vec<Vec<Json>>,
}

fn plain(cell: &Json) -> String {
    match cell {
        Json::Null => String::new(),
        Json::String(text) => text.clone(),
        other => other.to_string(),
    }
}

impl Table {
    pub fn new(columns: &'static [&'static str]) -> Self {
        Self { columns, rows: Vec::new() }
    }

    pub fn push(&mut self, row: impl IntoIterator<Item = Json>) {
        self.rows.push(row.into_iter().collect());
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn text(&self) -> String {
        let head = self.columns.iter().map(|name| name.to_uppercase()).collect();
        let rows: Vec<Vec<String>> =
            [head].into_iter().chain(self.rows.iter().map(|row| row.iter().map(plain).collect())).collect();
        let widths: Vec<usize> = (0..self.columns.len())
            .map(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0))
            .collect();
        let line = |row: &Vec<String>| {
            row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>()
        };
        rows.iter().map(|row| format!("{}\n", line(row).trim_end())).collect()
    }

    pub fn csv(&self) -> Result<String> {
        // A spreadsheet would run text that starts like a formula.
        let cell = |cell: &Json| match cell {
            Json::String(text) if text.starts_with(['=', '+', '-', '@']) => format!("'{text}"),
            other => plain(other),
        };
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(self.columns)?;
        self.rows.iter().try_for_each(|row| writer.write_record(row.iter().map(cell)))?;
        Ok(String::from_utf8(writer.into_inner()?)?)
    }

    /// Empty cells are left out.
    pub fn objects(&self) -> Json {
        let object = |row: &Vec<Json>| {
            self.columns
                .iter()
                .copied()
                .zip(row.iter().cloned())
                .filter(|cell| !cell.1.is_null())
                .collect::<Json>()
        };
        self.rows.iter().map(object).collect()
    }
}
