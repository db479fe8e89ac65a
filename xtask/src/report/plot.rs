//! Draws a sweep's curves, in the terminal and as SVG.

use super::curve::{Axis, Curve};
use anyhow::Result;
use plotters::prelude::*;
use std::ops::Range;

/// A mark for the terminal and a colour for SVG, for as many curves as can be told apart.
const STYLES: [(char, RGBColor); 6] = [
    ('*', RGBColor(0, 114, 178)),
    ('o', RGBColor(213, 94, 0)),
    ('+', RGBColor(0, 158, 115)),
    ('x', RGBColor(204, 121, 167)),
    ('#', RGBColor(230, 159, 0)),
    ('@', RGBColor(86, 86, 86)),
];
const COLUMNS: usize = 64;
const ROWS: usize = 11;

/// The curves that are drawn, and the area that they cover. Sizes are on a log scale.
pub struct Plot<'a> {
    axis: &'a Axis,
    curves: &'a [Curve],
    ends: (u64, u64),
    height: Range<f64>,
}

impl<'a> Plot<'a> {
    /// `None` if there is nothing to draw.
    pub fn new(axis: &'a Axis, curves: &'a [Curve]) -> Option<Self> {
        let curves = &curves[..curves.len().min(STYLES.len())];
        let points = || curves.iter().flat_map(|curve| &curve.points);
        let ends = (points().map(|point| point.0).min()?, points().map(|point| point.0).max()?);
        let (low, high) =
            points().fold((0.0, 1.0), |(low, high): (f64, f64), point| (low.min(point.1), high.max(point.1)));
        Some(Self { axis, curves, ends, height: low..high })
    }

    fn x(&self, value: u64) -> f64 {
        if self.axis.is_size() { (value as f64).log2() } else { value as f64 }
    }

    fn width(&self) -> Range<f64> {
        self.x(self.ends.0)..self.x(self.ends.1).max(self.x(self.ends.0) + 1.0)
    }

    pub fn terminal(&self) -> String {
        let cell = |value: f64, range: &Range<f64>, cells: usize| {
            ((value - range.start) / (range.end - range.start) * (cells - 1) as f64).round() as usize
        };
        let mut grid = [[' '; COLUMNS]; ROWS];
        for (curve, (mark, _)) in self.curves.iter().zip(STYLES) {
            for &(x, y) in &curve.points {
                let place = &mut grid[cell(y, &self.height, ROWS)][cell(self.x(x), &self.width(), COLUMNS)];
                *place = if [' ', mark].contains(place) { mark } else { '=' };
            }
        }
        let mut text = format!("{}\n", self.axis.quantity());
        for (row, cells) in grid.iter().enumerate().rev() {
            let level =
                self.height.start + (self.height.end - self.height.start) * row as f64 / (ROWS - 1) as f64;
            let label =
                if row % 5 == 0 { ((level * 100.0).round() / 100.0).to_string() } else { String::new() };
            text += &format!("{label:>9} |{}\n", String::from_iter(cells).trim_end());
        }
        let (first, last) = (self.axis.show(self.ends.0), self.axis.show(self.ends.1));
        text += &format!(
            "{:9} +{}\n{:11}{first:<20}{:^24}{last:>20}\n",
            "",
            "-".repeat(COLUMNS),
            "",
            self.axis.name
        );
        let legend =
            self.curves.iter().zip(STYLES).map(|(curve, (mark, _))| format!("{mark} {}", curve.label));
        let legend: Vec<String> = legend.chain((self.curves.len() > 1).then(|| "= several".into())).collect();
        text + &format!("{:11}{}\n", "", legend.join("   "))
    }

    /// `notes` go under the title.
    pub fn svg(&self, title: &str, notes: &[String]) -> Result<String> {
        let mut svg = String::new();
        let head = 48 + 20 * notes.len() as u32;
        let page = SVGBackend::with_string(&mut svg, (820, 400 + head)).into_drawing_area();
        page.fill(&WHITE)?;
        page.draw_text(title, &("sans-serif", 24).into(), (24, 16))?;
        for (line, note) in (0..).zip(notes) {
            page.draw_text(
                note,
                &("sans-serif", 16).into_font().color(&RGBColor(70, 70, 70)),
                (24, 46 + 20 * line),
            )?;
        }
        let (width, room) = (self.width(), (self.height.end - self.height.start) * 0.25);
        let mut chart = ChartBuilder::on(&page);
        chart.margin(24).margin_top(head + 8).x_label_area_size(44).y_label_area_size(72);
        let mut chart = chart.build_cartesian_2d(width.clone(), self.height.start..self.height.end + room)?;
        let label = |x: &f64| match (x.fract() == 0.0, self.axis.is_size()) {
            (true, true) => self.axis.show(x.exp2() as u64),
            (true, false) => x.to_string(),
            (false, _) => String::new(),
        };
        let ticks = ((width.end - width.start) as usize + 1).min(16);
        let mut mesh = chart.configure_mesh();
        mesh.light_line_style(TRANSPARENT)
            .bold_line_style(BLACK.mix(0.1))
            .label_style(("sans-serif", 16))
            .x_labels(ticks)
            .y_labels(7);
        mesh.x_label_formatter(&label).x_desc(&self.axis.name).y_desc(self.axis.quantity()).draw()?;
        for (curve, (_, colour)) in self.curves.iter().zip(STYLES) {
            let line = LineSeries::new(
                curve.points.iter().map(|&(x, y)| (self.x(x), y)),
                colour.filled().stroke_width(2),
            );
            let key = move |(x, y)| PathElement::new([(x, y), (x + 18, y)], colour.stroke_width(2));
            chart
                .draw_series(line.point_size(if curve.points.len() <= 64 { 3 } else { 0 }))?
                .label(&curve.label)
                .legend(key);
        }
        let mut legend = chart.configure_series_labels();
        legend
            .position(SeriesLabelPosition::UpperLeft)
            .label_font(("sans-serif", 16))
            .background_style(WHITE.mix(0.9))
            .draw()?;
        page.present()?;
        drop(chart);
        drop(page);
        Ok(svg)
    }
}
