//! `run --suite` and `run --cpu A,B`: many measurements, into one log and one report.
//!
//! `file` reads the suite, `settings` and `benchmark` make options of it, and `work` measures. Each benchmark
//! on each core is a *part*, which has a boot of its own.

mod benchmark;
mod file;
mod settings;
mod work;

use crate::{
    commands::{
        Conclusion,
        conclude::{Files, ResultOptions},
        diff::Limit,
        measure::MeasureOptions,
    },
    expect::{Expectations, Finding},
    files,
    log::{Log, Measurement, parts},
    parts::Parts,
    program::Outputs,
};
use anyhow::Result;
use baremeter_protocol::{
    bad,
    failure::Failure,
    input::{BadInput, number},
};
use benchmark::Benchmark;
use file::{SuiteFile, over};
use settings::Parser;
pub use settings::{CommandLineText, split_cpus};
use std::{
    collections::HashMap,
    env,
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
    thread,
};
use work::Task;

/// So much of why a benchmark failed goes into its log. The user is shown all of it.
const MAX_REASON: usize = 800;

/// The `number`th of `count` parts of a suite, from 1.
#[derive(Clone, Copy)]
pub struct Shard {
    number: usize,
    count: usize,
}

impl FromStr for Shard {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        let wrong = || bad!("expected K/N with K from 1 to N, such as 2/3");
        let (first, second) = text.split_once('/').ok_or_else(wrong)?;
        let shard = Self { number: number(first)?, count: number(second)? };
        if (1..=shard.count).contains(&shard.number) { Ok(shard) } else { Err(wrong()) }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Suites")]
pub struct SuiteOptions {
    /// Measure the benchmarks of this file: all, or those that are named in place of kernels
    #[arg(long, value_name = "FILE", conflicts_with_all = ["asm", "output"])]
    pub suite: Option<PathBuf>,
    /// QEMUs at once, for a suite or for --cpu A,B [default: the host's cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub jobs: Option<u16>,
    /// Only the Kth of N parts of the suite, for a CI matrix
    #[arg(long, value_name = "K/N", requires = "suite")]
    pub shard: Option<Shard>,
}

/// The limits of each benchmark of a suite, by its name. The files that it names need not exist.
pub fn read_limits(path: &Path) -> Result<HashMap<String, Vec<Limit>>, BadInput> {
    let file = SuiteFile::read(path, &Parser::new().keys())?;
    let of_one = |section: &file::Section| {
        Ok((section.name.clone(), benchmark::limits(&file, &over(&section.settings, &file.defaults))?))
    };
    file.sections.iter().map(of_one).collect()
}

/// What is done with all of the parts together.
struct Whole<'a> {
    results: &'a ResultOptions,
    log: Option<&'a Path>,
    threads: Option<u16>,
    /// Some benchmarks are left out, so an expectation may find no result.
    is_partial: bool,
}

/// Shows why each part failed and what its program wrote, and returns its run.
fn runs_of(tasks: &[Task], attempts: Vec<work::Attempt>) -> Result<Vec<Log>> {
    let measured = attempts.iter().flatten().find_map(|measured| measured.log.as_ref().ok());
    let mut runs: Vec<Log> = tasks.iter().map(|_| work::empty_like(measured)).collect();
    for ((task, attempt), run) in tasks.iter().zip(attempts).zip(&mut runs) {
        // A program does the same on every core, so its output is passed on once.
        let is_first = task.target == 0;
        let has_built = attempt.is_ok();
        let options = &task.benchmark.options;
        let log =
            attempt.and_then(|measured| measured.finish(is_first.then(|| Outputs::new(options.output()))));
        let problem = match log {
            Ok(log) => {
                *run = log;
                run.ensure_measured().err().filter(|_| run.failure.is_none())
            }
            Err(error) if task.benchmark.name.is_none() && !has_built => return Err(error),
            Err(error) => Some(error),
        };
        if let Some(problem) = problem {
            let text = format!("{problem:#}");
            if text.contains('\n') && is_first {
                tell!("{}: {text}", task.part.title(false));
            }
            let first_line = text.lines().next().unwrap_or_default().trim_end_matches(':');
            run.failure = Some(Failure::new(first_line.chars().take(MAX_REASON).collect::<String>()));
        }
        run.become_part(task.part.clone());
    }
    Ok(runs)
}

/// Each expectation file is held against the results of all benchmarks that name it.
fn judge(benchmarks: &[&Benchmark], log: &Log, is_partial: bool) -> Vec<Finding> {
    let mut by_name: HashMap<Option<&str>, Vec<&Measurement>> = HashMap::new();
    for result in &log.results {
        by_name.entry(result.bench.as_deref()).or_default().push(result);
    }
    let mut findings = Vec::new();
    let mut files: Vec<(&Arc<Expectations>, Vec<&Measurement>)> = Vec::new();
    for benchmark in benchmarks {
        let results = by_name.remove(&benchmark.name.as_deref()).unwrap_or_default();
        findings.extend(benchmark.options.judge(&results));
        let Some(expectations) = &benchmark.expectations else { continue };
        match files.iter_mut().find(|known| Arc::ptr_eq(known.0, expectations)) {
            Some((_, all)) => all.extend(results),
            None => files.push((expectations, results)),
        }
    }
    for (expectations, results) in files {
        findings.extend(expectations.judge(log.source, &results, !is_partial));
    }
    findings
}

fn measure(chosen: &[(&Benchmark, u32)], whole: &Whole, mut inputs: Vec<PathBuf>) -> Result<Conclusion> {
    let benchmarks: Vec<&Benchmark> = chosen.iter().map(|chosen| chosen.0).collect();
    let mut outputs: Vec<&Path> = whole.log.into_iter().collect();
    for Benchmark { options, kernels, targets, .. } in benchmarks.iter().copied() {
        inputs.extend(options.files(kernels).inputs.into_iter().chain(options.results.expect.clone()));
        inputs.extend(targets.iter().flat_map(|target| target.1.inputs()));
        outputs.extend(options.output());
    }
    inputs.sort();
    inputs.dedup();
    let obtain = || {
        let tasks = work::tasks(chosen);
        let target = &benchmarks[0].targets[0].1;
        // Once, and before there are threads, since these may build or ask to install something.
        if target.port.port.is_none() {
            Parts::get()?;
            target.qemu.program()?;
        }
        // A board runs one thing at a time, and guests under KVM would disturb each other's caches.
        let usual = thread::available_parallelism().map_or(1, usize::from);
        let threads = if target.kvm || target.port.port.is_some() {
            1
        } else {
            whole.threads.map_or(usual, usize::from)
        };
        let runs = runs_of(&tasks, work::carry_out_all(&tasks, threads)?)?;
        if let Some(path) = whole.log {
            files::write(path, runs.iter().map(Log::text).collect::<String>())?;
        }
        parts::join(runs)
    };
    let show = |log: &Log, _: &mut _| whole.results.style.results(log);
    whole
        .results
        .conclude_by(Files { inputs, outputs }, obtain, show, |log| judge(&benchmarks, log, whole.is_partial))
}

/// `run --cpu A,B` with no suite.
pub fn run_on_several_cores(
    kernels: Vec<String>,
    options: MeasureOptions,
    suite: &SuiteOptions,
) -> Result<Conclusion> {
    let benchmark = Benchmark::of_command_line(kernels, options)?;
    let options = &benchmark.options;
    let whole = Whole {
        results: &options.results,
        log: options.log.as_deref(),
        threads: suite.jobs,
        is_partial: false,
    };
    measure(&[(&benchmark, 0)], &whole, Vec::new())
}

/// Runs the benchmarks with these `names`, or all of them. It leaves the suite's folder as the working one.
pub fn run(
    path: &Path,
    names: &[String],
    shard: Option<Shard>,
    command_line: &CommandLineText,
) -> Result<Conclusion> {
    let mut parser = Parser::new();
    let file = SuiteFile::read(path, &parser.keys())?;
    let given = parser.settings_of(command_line)?;
    let known = || file.sections.iter().map(|section| section.name.as_str());
    if let Some(name) = names.iter().find(|name| !known().any(|known| known == *name)) {
        return Err(BadInput::unknown(&format!("benchmark in {}", path.display()), name, known()).into());
    }
    // Paths start from the file, also those in a compiler's flags and a program's arguments.
    let own_path = std::path::absolute(path)?;
    env::set_current_dir(own_path.parent().unwrap_or(&own_path))?;

    let is_named = |section: &&file::Section| names.is_empty() || names.contains(&section.name);
    let is_in_shard = |index: usize| shard.is_none_or(|shard| index % shard.count + 1 == shard.number);
    let mut expectation_files: HashMap<PathBuf, Arc<Expectations>> = HashMap::new();
    let mut read_expectations = |path: &Path| match expectation_files.get(path) {
        Some(known) => Ok(known.clone()),
        None => {
            Ok(expectation_files.entry(path.into()).or_insert(Arc::new(Expectations::read(path)?)).clone())
        }
    };
    let mut all = Vec::new();
    for section in file.sections.iter().filter(is_named) {
        all.push(Benchmark::of_section(&file, section, &given, &mut parser, &mut read_expectations)?);
    }
    let mut chosen = Vec::new();
    let mut order = 0;
    for (index, benchmark) in all.iter().enumerate() {
        if is_in_shard(index) {
            chosen.push((benchmark, order));
        }
        order += benchmark.targets.len() as u32;
    }
    if chosen.is_empty() {
        return Err(bad!("this shard has none of the {} benchmarks; use fewer shards", all.len()).into());
    }

    let top = benchmark::under_command_line(&given, &file.defaults);
    let of_report: Vec<_> =
        top.into_iter().filter(|setting| file::OF_THE_REPORT.contains(&setting.key.as_str())).collect();
    let top = parser.options(&file, &of_report, None)?;
    let whole = Whole {
        results: &top.measure.results,
        log: top.measure.log.as_deref(),
        threads: top.suite.jobs,
        is_partial: chosen.len() < file.sections.len(),
    };
    measure(&chosen, &whole, vec![own_path])
}
