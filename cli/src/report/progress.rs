//! Bars that show on a terminal while work is under way, and go when it is done.

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use std::{cell::Cell, sync::LazyLock, time::Duration};

/// Gives each bar a line of its own, as when an upload is part of a measurement.
static ALL: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

thread_local! {
    static IS_HIDDEN: Cell<bool> = const { Cell::new(false) };
}

/// For one of several threads, whose work has one bar for all of it.
pub fn hide_progress_of_this_thread() {
    IS_HIDDEN.set(true);
}

/// Whether anybody would see a bar.
pub fn shows_progress() -> bool {
    !IS_HIDDEN.get() && !ALL.is_hidden()
}

fn bar(template: &str, steps: usize) -> ProgressBar {
    if IS_HIDDEN.get() {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    ALL.add(ProgressBar::new(steps as u64).with_style(style).with_finish(ProgressFinish::AndClear))
}

pub fn progress(what: &'static str, steps: usize) -> ProgressBar {
    bar("{msg} {wide_bar} {pos}/{len} {eta}", steps).with_message(what)
}

/// For so many measurements. Its message says how far the current one has got.
pub fn measuring_progress(measurements: usize) -> ProgressBar {
    let template = match measurements {
        ..=1 => "Measuring, {elapsed}  {wide_msg}",
        _ => "Measuring {pos}/{len} {bar:12} {eta}  {wide_msg}",
    };
    let bar = bar(template, measurements);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(250));
    }
    bar
}
