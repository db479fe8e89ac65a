//! Draws a sweep's curves, in the terminal and as SVG.

use super::curve::{Axis, Curve};
use crate::terminal::Screen;
use anyhow::Result;
use baremeter_protocol::input::Size;
use plotters::{coord::Shift, element::DashedPathElement, prelude::*};
use std::ops::Range;

/// A mark for the terminal and a colour for SVG, for as many curves as can be told apart.
const STYLES: [(char, RGBColor); 12] = [
    ('*', RGBColor(0, 114, 178)),
    ('o', RGBColor(213, 94, 0)),
    ('+', RGBColor(0, 158, 115)),
    ('x', RGBColor(204, 121, 167)),
    ('#', RGBColor(230, 159, 0)),
    ('@', RGBColor(86, 86, 86)),
    ('%', RGBColor(86, 180, 233)),
    ('&', RGBColor(136, 34, 85)),
    ('$', RGBColor(51, 34, 136)),
    ('^', RGBColor(153, 153, 51)),
    ('v', RGBColor(17, 119, 51)),
    ('s', RGBColor(0, 0, 0)),
];
/// The most events in one picture.
pub const MAX_EVENTS: usize = 6;
pub const MAX_CURVES: usize = STYLES.len();
const COLUMNS: usize = 64;
const ROWS: usize = 11;
/// The room for the labels at the left of a chart in text.
const LEAST_MARGIN: usize = 9;
/// Of one chart in an SVG file, in pixels.
const WIDTH: u32 = 820;
const HEIGHT: u32 = 400;
const LEGEND_ROW: u32 = 20;
/// Values that span this factor, most of them low, get a logarithmic axis.
const WIDE: f64 = 64.0;

fn calls_for_logarithm(values: impl Iterator<Item = f64>) -> bool {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    let [low, .., high] = values[..] else { return false };
    low > 0.0 && high >= WIDE * low && values[(values.len() - 1) / 2] < high / 4.0
}

/// One chart: its curves with their labels, and the area that they cover.
pub struct Plot<'a> {
    axis: &'a Axis,
    /// What the vertical axis shows.
    quantity: String,
    curves: Vec<(String, &'a Curve)>,
    ends: (u64, u64),
    is_logarithmic: [bool; 2],
    /// On the vertical axis's own scale.
    height: Range<f64>,
}

impl<'a> Plot<'a> {
    /// `None` if there is nothing to draw.
    pub fn new(
        axis: &'a Axis,
        quantity: String,
        curves: impl Iterator<Item = (String, &'a Curve)>,
    ) -> Option<Self> {
        let curves: Vec<_> = curves.take(MAX_CURVES).collect();
        let points = || curves.iter().flat_map(|(_, curve)| &curve.points);
        let places = || points().map(|point| point.0);
        let order = |left: &u64, right: &u64| axis.order(*left, *right);
        let ends = (places().min_by(order)?, places().max_by(order)?);
        let is_logarithmic = [
            axis.is_size()
                || (!axis.is_floating() && calls_for_logarithm(places().map(|place| place as f64))),
            !axis.is_per_load() && calls_for_logarithm(points().map(|point| point.1)),
        ];
        let (low, high) =
            points().fold((f64::MAX, f64::MIN), |(low, high), point| (low.min(point.1), high.max(point.1)));
        let height = match (is_logarithmic[1], axis.is_per_load() || high <= 0.0) {
            (true, _) => low.log10().floor()..high.log10().ceil(),
            (false, true) => low.min(0.0)..high.max(1.0),
            (false, false) => low.min(0.0)..high,
        };
        Some(Self { axis, quantity, curves, ends, is_logarithmic, height })
    }

    /// From the first value, so that addresses keep their precision.
    fn x(&self, value: u64) -> f64 {
        if self.axis.is_floating() {
            self.axis.argument(value).as_f64()
        } else if self.is_logarithmic[0] {
            (value as f64).log2()
        } else {
            (value - self.origin()) as f64
        }
    }

    fn origin(&self) -> u64 {
        if self.ends.0 >> 32 == 0 { 0 } else { self.ends.0 }
    }

    fn y(&self, value: f64) -> f64 {
        if self.is_logarithmic[1] { value.log10() } else { value }
    }

    fn x_label(&self, x: f64) -> String {
        if self.axis.is_floating() {
            return format!("{:?}", x as f32);
        }
        match (x.fract() == 0.0, self.is_logarithmic[0]) {
            (true, true) => Size(x.exp2() as u64).to_string(),
            (true, false) => self.axis.show(self.origin().saturating_add(x as u64)),
            (false, _) => String::new(),
        }
    }

    fn y_label(&self, y: f64) -> String {
        let value = if self.is_logarithmic[1] { 10f64.powf(y) } else { y };
        super::ratio(value).parse::<f64>().unwrap_or(value).to_string()
    }

    fn width(&self) -> Range<f64> {
        let start = self.x(self.ends.0);
        let end = self.x(self.ends.1);
        if self.axis.is_floating() && end > start { start..end } else { start..end.max(start + 1.0) }
    }

    pub fn as_text(&self, screen: Screen) -> String {
        let cell = |value: f64, range: &Range<f64>, cells: usize| {
            ((value - range.start) / (range.end - range.start) * (cells - 1) as f64).round() as usize
        };
        let mut grid = [[' '; COLUMNS]; ROWS];
        for ((_, curve), (mark, _)) in self.curves.iter().zip(STYLES) {
            for &(x, y) in &curve.points {
                let place =
                    &mut grid[cell(self.y(y), &self.height, ROWS)][cell(self.x(x), &self.width(), COLUMNS)];
                *place = if [' ', mark].contains(place) { mark } else { '=' };
            }
        }
        let label = |row: usize| {
            let level =
                self.height.start + (self.height.end - self.height.start) * row as f64 / (ROWS - 1) as f64;
            if row.is_multiple_of(5) { screen.counts(&self.y_label(level)) } else { String::new() }
        };
        let margin = (0..ROWS).map(|row| label(row).len()).fold(LEAST_MARGIN, usize::max);
        let mut text = format!("{}\n", self.quantity);
        for (row, cells) in grid.iter().enumerate().rev() {
            text += &format!("{:>margin$} |{}\n", label(row), String::from_iter(cells).trim_end());
        }
        let blank = " ".repeat(margin);
        let first = self.axis.show(self.ends.0);
        let last = self.axis.show(self.ends.1);
        text += &format!("{blank} +{}\n", "-".repeat(COLUMNS));
        text += &format!("{blank}  {first:<20}{:^24}{last:>20}\n", self.axis.name);
        let legend = self.curves.iter().zip(STYLES).map(|((label, _), (mark, _))| format!("{mark} {label}"));
        let legend: Vec<String> = legend.chain((self.curves.len() > 1).then(|| "= several".into())).collect();
        let line = format!("{blank}  {}", legend.join("   "));
        if screen.width().is_some_and(|width| line.len() > width) {
            return text + &legend.iter().map(|entry| format!("{blank}  {entry}\n")).collect::<String>();
        }
        text + &line + "\n"
    }

    /// Two labels to a row, above the chart, where they hide no curve.
    fn legend_height(&self) -> u32 {
        LEGEND_ROW * self.curves.len().div_ceil(2) as u32
    }

    fn draw(&self, area: &DrawingArea<SVGBackend, Shift>) -> Result<()> {
        let width = self.width();
        let room = if self.is_logarithmic[1] { 0.0 } else { (self.height.end - self.height.start) * 0.05 };
        let mut chart = ChartBuilder::on(area);
        chart.margin(24).margin_top(self.legend_height() + 20).x_label_area_size(44).y_label_area_size(88);
        let mut chart = chart.build_cartesian_2d(width.clone(), self.height.start..self.height.end + room)?;
        let whole_steps = |range: &Range<f64>| ((range.end - range.start) as usize).saturating_add(1);
        let mut mesh = chart.configure_mesh();
        mesh.light_line_style(TRANSPARENT).bold_line_style(BLACK.mix(0.1)).label_style(("sans-serif", 16));
        mesh.x_labels(if self.axis.is_floating() { 8 } else { whole_steps(&width).min(16) })
            .y_labels(if self.is_logarithmic[1] { whole_steps(&self.height).min(10) } else { 7 });
        let x_label = |x: &f64| self.x_label(*x);
        let y_label = |y: &f64| self.y_label(*y);
        mesh.x_label_formatter(&x_label)
            .y_label_formatter(&y_label)
            .x_desc(&self.axis.name)
            .y_desc(&self.quantity)
            .draw()?;
        for (index, ((label, curve), (_, colour))) in (0..).zip(self.curves.iter().zip(STYLES)) {
            let points = || curve.points.iter().map(|&(x, y)| (self.x(x), self.y(y)));
            let x = 112 + (index % 2) as i32 * 350;
            let y = 8 + (index / 2 * LEGEND_ROW) as i32;
            let key = [(x, y + 6), (x + 20, y + 6)];
            let stroke = colour.stroke_width(3);
            // Neighbours often lie on each other, so every second one is dashed and lets the other show.
            if index % 2 == 0 {
                chart.draw_series(
                    LineSeries::new(points(), stroke.filled()).point_size(if curve.points.len() <= 64 {
                        4
                    } else {
                        0
                    }),
                )?;
                area.draw(&PathElement::new(key, stroke))?;
            } else {
                chart.draw_series(DashedLineSeries::new(points(), 7, 6, stroke))?;
                chart.draw_series(
                    points()
                        .filter(|_| curve.points.len() <= 64)
                        .map(|point| Circle::new(point, 2, colour.filled())),
                )?;
                area.draw(&DashedPathElement::new(key, 7, 6, stroke))?;
            }
            area.draw_text(label, &("sans-serif", 16).into(), (x + 26, y))?;
        }
        Ok(())
    }
}

/// The charts below each other. `notes` go under the title.
pub fn svg(plots: &[Plot], title: &str, notes: &[String]) -> Result<String> {
    let mut svg = String::new();
    let head = 48 + 20 * notes.len() as u32;
    let height = |plot: &Plot| HEIGHT + plot.legend_height();
    {
        let page = SVGBackend::with_string(&mut svg, (WIDTH, head + plots.iter().map(height).sum::<u32>()))
            .into_drawing_area();
        page.fill(&WHITE)?;
        page.draw_text(title, &("sans-serif", 24).into(), (24, 16))?;
        for (line, note) in (0..).zip(notes) {
            page.draw_text(
                note,
                &("sans-serif", 16).into_font().color(&RGBColor(70, 70, 70)),
                (24, 46 + 20 * line),
            )?;
        }
        let mut top = head;
        for plot in plots {
            plot.draw(&page.clone().shrink((0, top), (WIDTH, height(plot))))?;
            top += height(plot);
        }
        page.present()?;
    }
    Ok(svg)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubling_over_a_wide_range_calls_for_a_logarithm_and_counting_does_not() {
        let calls = |values: &[f64]| calls_for_logarithm(values.iter().copied());
        assert!(calls(&[16.0, 64.0, 256.0, 1024.0, 4096.0]));
        assert!(!calls(&[1.0, 2.0, 4.0, 8.0]) && !calls(&[0.0, 1.0, 1000.0]) && !calls(&[]));
        assert!(!calls_for_logarithm((1..=1000).map(f64::from)));
    }
}
