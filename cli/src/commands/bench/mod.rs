//! `bench`: how long whole commands take, as ratios to other programs. Timings are noisy, so both sides of each
//! ratio are timed one after the other, and the whole is done several times.

mod programs;

use crate::{
    files,
    report::{progress, table::Table},
    targets::QemuOptions,
};
use anyhow::Result;
use programs::{Programs, seconds, seconds_and_memory};
use std::path::PathBuf;

const USUAL_ITERATIONS: u64 = 3_000_000;
const SWEEP_POINTS: u64 = 256;
const SORTED_INTEGERS: u64 = 1_000_000;
/// The long runs of missing loads do this many times the iterations.
const GROWTH: u64 = 10;
/// A command of a fraction of a second is timed so often, and its shortest time is taken.
const TRIES_OF_SHORT: usize = 3;
const ONE_EVENT: &str = " -e l1d_cache_refill";
/// The options for each choice of events, and its name.
const EVENTS: [(&str, &str); 2] = [("", "default events"), (ONE_EVENT, "one cache event")];

#[derive(clap::Args)]
pub struct Options {
    /// QEMU's contrib/plugins/cache.c, built as a shared library for this QEMU
    #[arg(long, value_name = "FILE")]
    cache_plugin: Option<PathBuf>,
    /// Iterations of the loop of missing loads; its long runs have ten times as many. With fewer, the sweep and the sort shrink too
    #[arg(long, value_name = "N", default_value_t = USUAL_ITERATIONS, value_parser = clap::value_parser!(u64).range(1..=1 << 40))]
    iterations: u64,
    /// How often each ratio is measured
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    #[command(flatten)]
    qemu: QemuOptions,
}

/// One round's ratios: what is compared, and the ratio unless one side cannot run here.
type Rows = Vec<(String, Option<f64>)>;

/// The `ratio`, if it `can_run`.
fn when(can_run: bool, ratio: impl FnOnce() -> Result<f64>) -> Result<Option<f64>> {
    can_run.then(ratio).transpose()
}

fn shortest(mut time: impl FnMut() -> Result<f64>) -> Result<f64> {
    (0..TRIES_OF_SHORT).try_fold(f64::MAX, |least, _| Ok(least.min(time()?)))
}

struct Bench<'a> {
    options: &'a Options,
    programs: Programs<'a>,
}

impl Bench<'_> {
    fn scaled(&self, usual: u64) -> u64 {
        (usual * self.options.iterations.min(USUAL_ITERATIONS) / USUAL_ITERATIONS).max(2)
    }

    fn time(&self, words: &str) -> Result<f64> {
        seconds(&mut self.programs.baremeter(words)?)
    }

    fn against_other_simulators(&self, rows: &mut Rows) -> Result<()> {
        let integers = self.scaled(SORTED_INTEGERS);
        let loads = GROWTH * self.options.iterations;
        let comparisons = [
            ("heapsort", integers, EVENTS[0], "callgrind", &["--branch-sim=yes"][..]),
            ("heapsort", integers, EVENTS[1], "cachegrind", &[]),
            ("missing", loads, EVENTS[1], "cachegrind", &[]),
        ];
        for (kernel, work, (events, what), tool, flags) in comparisons {
            let ratio = when(self.programs.has_valgrind, || {
                let ours = self.time(&format!("run {kernel}.c -p x1={work}{events}"))?;
                Ok(ours / seconds(&mut self.programs.valgrind(tool, flags, kernel, work))?)
            })?;
            rows.push((format!("{kernel}.c, {what} / {tool}"), ratio));
        }
        let against_plugin = |plugin: &PathBuf| -> Result<f64> {
            Ok(seconds(&mut self.programs.cache_plugin(plugin)?)? / seconds(&mut self.programs.emulate()?)?)
        };
        let ratio = self.options.cache_plugin.as_ref().map(against_plugin).transpose()?;
        rows.push(("missing loads: cache plugin / emulate".into(), ratio));
        Ok(())
    }

    fn in_boots(&self, rows: &mut Rows) -> Result<()> {
        let points = self.scaled(SWEEP_POINTS);
        let boot = shortest(|| seconds(&mut self.programs.boot_and_power_off()?))?;
        for (words, can_run) in
            [("run", true), ("run --asm nop", true), ("run hello", self.programs.has_hello)]
        {
            let ratio = when(can_run, || Ok(shortest(|| self.time(words))? / boot))?;
            rows.push((format!("{words} / QEMU's boot"), ratio));
        }
        for (events, what) in EVENTS {
            let sweep = format!("sweep missing.c -p x1=1..{points}{events}");
            let ratio = when(self.programs.has_c, || Ok(self.time(&sweep)? / boot))?;
            rows.push((format!("sweep of {points}, {what} / QEMU's boot"), ratio));
        }
        Ok(())
    }

    fn against_ourselves(&self, rows: &mut Rows) -> Result<()> {
        let has_c = self.programs.has_c;
        let sort = format!("heapsort.c -p x1={}", self.scaled(SORTED_INTEGERS / 10));
        for (events, what) in [(" -e cycles", "cycles"), EVENTS[1]] {
            let time = |command| self.time(&format!("{command} {sort}{events}"));
            rows.push((
                format!("annotate / run, {what}"),
                when(has_c, || Ok(time("annotate")? / time("run")?))?,
            ));
        }
        let benchmark =
            |name| format!("[bench.{name}]\nkernel = 'missing.c'\nparam.x1 = {}\n", self.options.iterations);
        self.programs.write("suite.toml", &["a", "b", "c", "d"].map(benchmark).concat())?;
        let time = |jobs| self.time(&format!("run --suite suite.toml --jobs {jobs}"));
        rows.push(("a suite: --jobs 1 / --jobs 2".into(), when(has_c, || Ok(time(1)? / time(2)?))?));
        Ok(())
    }

    fn growth(&self, rows: &mut Rows) -> Result<()> {
        for (events, what) in EVENTS {
            let mut time = None;
            let mut memory = None;
            if self.programs.has_c {
                let [once, grown] = [1, GROWTH].map(|factor| {
                    let words = format!("run missing.c -p x1={}{events}", factor * self.options.iterations);
                    seconds_and_memory(&mut self.programs.baremeter(&words)?)
                });
                let (once, grown) = (once?, grown?);
                time = Some(grown.0 / once.0);
                memory = grown.1.zip(once.1).map(|(grown, once)| grown as f64 / once as f64);
            }
            rows.push((format!("{GROWTH} times the work, {what}: time"), time));
            rows.push((format!("{GROWTH} times the work, {what}: memory"), memory));
        }
        Ok(())
    }

    /// What must be installed or given for the rows that were not run.
    fn remarks(&self) -> Vec<String> {
        let needs = [
            (self.programs.has_c, "The kernels need a C compiler for AArch64."),
            (self.programs.has_valgrind, "The rows of Valgrind need it, and a C compiler for the host."),
            (self.options.cache_plugin.is_some(), "The row of the cache plugin needs --cache-plugin."),
            (self.programs.has_hello, "The static hello needs aarch64-linux-gnu-gcc."),
        ];
        needs.into_iter().filter(|need| !need.0).map(|need| need.1.into()).collect()
    }
}

pub fn run(options: &Options) -> Result<()> {
    let bench = Bench { options, programs: Programs::new(&options.qemu, GROWTH * options.iterations)? };
    let parts = [Bench::against_other_simulators, Bench::in_boots, Bench::against_ourselves, Bench::growth];
    let bar = progress("Timing", usize::from(options.rounds) * parts.len());
    let mut rounds = vec![Rows::new(); options.rounds.into()];
    for rows in &mut rounds {
        for part in parts {
            part(&bench, rows)?;
            bar.inc(1);
        }
    }
    drop(bar);
    let mut table = Table::of_numbers(
        vec!["whole commands".into()],
        ["median", "least", "most"].map(String::from).into(),
    );
    for (index, (name, _)) in rounds[0].iter().enumerate() {
        let mut ratios: Vec<f64> = rounds.iter().filter_map(|round| round[index].1).collect();
        ratios.sort_by(f64::total_cmp);
        let shown = [ratios.get(ratios.len() / 2), ratios.first(), ratios.last()]
            .map(|ratio| ratio.map_or("not run".into(), |ratio| format!("{ratio:.2}")));
        table.push([name.clone()].into_iter().chain(shown).map(Into::into));
    }
    let method = format!("rounds: {}; iterations: {}", options.rounds, options.iterations);
    files::print(table.page(&[method], &bench.remarks(), Default::default()))
}
