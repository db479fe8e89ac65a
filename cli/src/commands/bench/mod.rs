//! `bench`: how fast baremeter is, as ratios to other programs. Timings are noisy, so both sides of each
//! ratio are timed one after the other, and the whole is done several times.

mod programs;
mod runner;

use crate::{
    compile::{BuildOptions, Builder, Unit, c_compiler},
    files,
    process::{self, write_scratch},
    report::{progress, table::Table},
    targets::QemuOptions,
};
use anyhow::Result;
use programs::Cachegrind;
use runner::{Runner, Simulator};
use std::{ffi::OsString, path::PathBuf, sync::Arc};

const USUAL_CORE: &str = "neoverse-n2";
/// Its caches differ from the usual core's in every way that the model is compiled for.
const OTHER_CORE: &str = "cortex-a55";
/// The functions of `loops.s`, and what each does.
const LOOPS: [(&str, &str); 6] = [
    ("missing", "missing loads"),
    ("hitting", "hitting loads"),
    ("computing", "computing alone"),
    ("storing", "missing stores"),
    ("scattered", "random loads"),
    ("branching", "random branches"),
];
const USUAL_ITERATIONS: u64 = 3_000_000;
const SWEEP_POINTS: u64 = 256;
const SORTED_INTEGERS: u64 = 1_000_000;
/// How many times the work the check of growth does.
const GROWTH: u64 = 10;
/// The cache plugin's loops go round this many times as often. Under it the firmware takes over a second
/// to empty the caches, and the noise of that would drown a short loop.
const PLUGIN_STRETCH: u64 = 5;

#[derive(clap::Args)]
pub struct Options {
    /// QEMU's contrib/plugins/cache.c, built as a shared library for this QEMU
    #[arg(long, value_name = "FILE")]
    cache_plugin: Option<PathBuf>,
    /// Iterations of each loop. With fewer, the sweep and the sort shrink too
    #[arg(long, value_name = "N", default_value_t = USUAL_ITERATIONS, value_parser = clap::value_parser!(u64).range(1..=1 << 40))]
    iterations: u64,
    /// How often each ratio is measured
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    #[command(flatten)]
    qemu: QemuOptions,
}

/// The shorter of two times. The first try also warms the host up.
fn best_of_two(mut seconds: impl FnMut() -> Result<f64>) -> Result<f64> {
    Ok(seconds()?.min(seconds()?))
}

/// What is compared, and the ratio unless one side cannot run here.
type Row = (String, Option<f64>);

struct Bench<'a> {
    options: &'a Options,
    loops: Unit,
    /// The path of `loops.s`, for this program's own command line.
    loops_file: PathBuf,
    hello: Option<PathBuf>,
    heapsort: Option<(Arc<Unit>, Cachegrind)>,
}

impl<'a> Bench<'a> {
    fn new(options: &'a Options) -> Result<Self> {
        let build = BuildOptions::default();
        let folder = process::scratch()?;
        let loops = include_str!("loops.s");
        let mut builder = Builder::new(&build);
        let source = write_scratch(&folder, "heapsort.c", include_str!("heapsort.c"))?;
        let kernel =
            c_compiler().ok().map(|_| builder.kernels(&[source.to_string_lossy().into()])).transpose()?;
        Ok(Self {
            options,
            loops: builder.assembly("loops.s", loops)?.unit,
            loops_file: write_scratch(&folder, "loops.s", loops)?,
            hello: programs::static_hello(&folder)?,
            heapsort: kernel.and_then(|jobs| jobs[0].unit.clone().zip(Cachegrind::build(&source))),
        })
    }

    fn scaled(&self, usual: u64) -> u64 {
        (usual * self.options.iterations.min(USUAL_ITERATIONS) / USUAL_ITERATIONS).max(2)
    }

    fn commands(&self) -> Result<Vec<Row>> {
        let Options { qemu, iterations, .. } = self.options;
        let points = self.scaled(SWEEP_POINTS);
        let bare = programs::boot_and_power_off(qemu)?;
        let time = |words: &str| programs::baremeter(words, None, qemu);
        let on_missing = |words: &str| {
            let kernel: OsString = [self.loops_file.as_os_str(), ":missing".as_ref()].into_iter().collect();
            programs::baremeter(words, Some(&kernel), qemu)
        };
        let mut rows = vec![
            ("run / QEMU's boot".into(), Some(time("run")? / bare)),
            ("run --asm nop / QEMU's boot".into(), Some(time("run --asm nop")? / bare)),
        ];
        let hello =
            self.hello.as_ref().map(|hello| programs::baremeter("run", Some(hello.as_os_str()), qemu));
        rows.push((
            "run of a static hello / QEMU's boot".into(),
            hello.transpose()?.map(|seconds| seconds / bare),
        ));
        rows.push(self.jobs_of_a_suite()?);
        for (events, what) in [("", "the usual events"), (" -e l1d_cache_refill", "one event")] {
            let sweep = on_missing(&format!("sweep -p x1=1..{points}{events}"))?;
            rows.push((format!("sweep of {points} points, {what} / QEMU's boot"), Some(sweep / bare)));
        }
        for event in ["l1d_cache_refill", "cycles"] {
            let time =
                |command| on_missing(&format!("{command} -p x1={iterations} -e {event} --timeout 3600"));
            rows.push((
                format!("missing loads, {event}: annotate / run"),
                Some(time("annotate")? / time("run")?),
            ));
        }
        Ok(rows)
    }

    fn jobs_of_a_suite(&self) -> Result<Row> {
        let work = self.options.iterations;
        let section = |(name, _): &(&str, &str)| {
            format!("[bench.{name}]\nkernel = 'loops.s:{name}'\nparam = {{ x1 = {work} }}\n")
        };
        let folder = self.loops_file.parent().unwrap_or(&self.loops_file);
        let text = format!(
            "cpu = ['{USUAL_CORE}', '{OTHER_CORE}']\n{}",
            LOOPS.iter().map(section).collect::<String>()
        );
        let suite = write_scratch(folder, "baremeter.toml", text)?;
        let time = |jobs| {
            programs::baremeter(
                &format!("run --jobs {jobs} --suite"),
                Some(suite.as_os_str()),
                &self.options.qemu,
            )
        };
        Ok(("a suite: --jobs 1 / --jobs 2".into(), Some(time(1)? / time(2)?)))
    }

    fn time_loops(&self, simulator: Simulator, cpu: &str, loops: &[(&str, &str)]) -> Result<Vec<f64>> {
        let mut runner = Runner::new(simulator, cpu, &self.options.qemu, &self.loops)?;
        let stretch = if let Simulator::CachePlugin(_) = simulator { PLUGIN_STRETCH } else { 1 };
        let work = stretch * self.options.iterations;
        loops.iter().map(|(function, _)| Ok(runner.seconds(function, work)? / stretch as f64)).collect()
    }

    /// Some loops on one core, against QEMU's cache plugin.
    fn against_plugin(
        &self,
        cpu: &str,
        loops: &[(&str, &str)],
        models: &[(Simulator, &str)],
    ) -> Result<Vec<Row>> {
        let plugin = self.options.cache_plugin.as_deref().map(Simulator::CachePlugin);
        let theirs = plugin.map(|plugin| self.time_loops(plugin, cpu, loops)).transpose()?;
        let mut rows = Vec::new();
        for (model, name) in models {
            let ours = theirs.as_ref().map(|_| self.time_loops(*model, cpu, loops)).transpose()?;
            let ratio = |index: usize| Some(theirs.as_ref()?[index] / ours.as_ref()?[index]);
            rows.extend(
                loops
                    .iter()
                    .enumerate()
                    .map(|(index, (_, what))| (format!("{what}: cache plugin / {name}"), ratio(index))),
            );
        }
        Ok(rows)
    }

    fn against_cachegrind(&self) -> Result<Row> {
        let integers = self.scaled(SORTED_INTEGERS);
        let ratio = self.heapsort.as_ref().map(|(unit, cachegrind)| -> Result<f64> {
            let ours = Runner::new(Simulator::Model, USUAL_CORE, &self.options.qemu, unit)?
                .seconds("heapsort", integers)?;
            Ok(ours / cachegrind.seconds(integers)?)
        });
        Ok((format!("heapsort of {integers}: model / cachegrind"), ratio.transpose()?))
    }

    /// Also returns what became of the memory.
    fn growth(&self, simulator: Simulator, name: &str) -> Result<(Row, String)> {
        let Options { qemu, iterations, .. } = self.options;
        let mut runner = Runner::new(simulator, USUAL_CORE, qemu, &self.loops)?;
        let once = runner.seconds("missing", *iterations)?;
        let before = runner.peak_memory();
        let grown = runner.seconds("missing", GROWTH * iterations)?;
        let after = runner.peak_memory();
        let memory = format!(
            "At {GROWTH} times the work, the {name} takes QEMU's peak memory from {before} to {after}."
        );
        Ok(((format!("{name}: {GROWTH} times the work / once"), Some(grown / once)), memory))
    }

    /// Every ratio once, and the remarks on memory.
    fn round(&self) -> Result<(Vec<Row>, Vec<String>)> {
        let models = [(Simulator::Model, "model"), (Simulator::ModelWithTiming, "model with timing")];
        let mut rows = self.commands()?;
        let mut remarks = Vec::new();
        rows.push(self.against_cachegrind()?);
        rows.extend(self.against_plugin(USUAL_CORE, &LOOPS, &models)?);
        rows.extend(self.against_plugin(OTHER_CORE, &LOOPS[..2], &[(Simulator::Model, OTHER_CORE)])?);
        for (simulator, name) in models {
            let (row, remark) = self.growth(simulator, name)?;
            rows.push(row);
            remarks.push(remark);
        }
        Ok((rows, remarks))
    }
}

pub fn run(options: &Options) -> Result<()> {
    let bench = Bench::new(options)?;
    let rounds =
        progress("Timing", options.rounds.into()).wrap_iter(0..options.rounds).map(|_| bench.round());
    let rounds: Vec<_> = rounds.collect::<Result<_>>()?;
    let (first, mut remarks) = rounds[0].clone();
    let mut table = Table::of_numbers(
        vec!["ratio of times".into()],
        ["median", "least", "most"].map(String::from).into(),
    );
    for (index, (name, _)) in first.into_iter().enumerate() {
        let mut ratios: Vec<f64> = rounds.iter().filter_map(|round| round.0[index].1).collect();
        ratios.sort_by(f64::total_cmp);
        let shown = [ratios.get(ratios.len() / 2), ratios.first(), ratios.last()].map(|ratio| match ratio {
            None => "not run".into(),
            // Subtracting start-up has left less than nothing.
            Some(..=0.0) => "too short".into(),
            Some(ratio) => format!("{ratio:.1}"),
        });
        table.push([name].into_iter().chain(shown).map(Into::into));
    }
    remarks.extend(
        options.cache_plugin.is_none().then(|| "The rows of the cache plugin need --cache-plugin.".into()),
    );
    remarks.extend(
        bench
            .heapsort
            .is_none()
            .then(|| "The heapsort needs Valgrind, and C compilers for AArch64 and for the host.".into()),
    );
    if bench.hello.is_none() {
        remarks.push("The static hello needs aarch64-linux-gnu-gcc.".into());
    }
    let method = format!("rounds: {}; iterations of each loop: {}", options.rounds, options.iterations);
    files::print(table.page(&[method], &remarks, Default::default()))
}
