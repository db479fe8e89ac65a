//! What `run` and `sweep` share: the measuring options, and carrying a list of requests out.

use super::{
    conclude::{Files, ResultOptions},
    jobs::{Traces, run_jobs},
    placement::{CoreOption, at_once, cores_for},
};
use crate::{
    arguments::{self, Type},
    compile::{self, BuildOptions, Builder, Job, MAX_UNROLL, Snippet, Unit},
    expect::{Expectations, Finding, Returns},
    log::{Log, Measurement},
    program::{self, Outputs, ProgramOptions},
    targets::{AttributionFile, MachineSpec, Session, TargetOptions},
};
use anyhow::Result;
use baremeter_kernels::Kernel;
use baremeter_protocol::{
    bad,
    event::EventList,
    input::{BadInput, assignment},
    placement::Given,
    plan::{self, CacheState, El, MemoryType, Plan},
};
use clap::Args;
use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

#[derive(Args)]
#[command(next_help_heading = "Measuring")]
pub struct MeasureOptions {
    /// Measure these instructions, split by `;` or newlines; values are per copy
    #[arg(long, value_name = "TEXT", conflicts_with = "kernels")]
    asm: Option<String>,
    /// Instructions to run before the copies, uncounted
    #[arg(long, value_name = "TEXT", requires = "asm", conflicts_with = "kernels")]
    init: Option<String>,
    /// Copies of the snippet [default: 100]
    #[arg(long, value_name = "N", requires = "asm", conflicts_with = "kernels", value_parser = clap::value_parser!(u32).range(1..=MAX_UNROLL.into()))]
    unroll: Option<u32>,
    /// Events by name, number (0x03, r03) or group (@l1d, @l1i, @l2, @ll, @tlb, @cycles, @branch, @mix, @topdown), or as for perf
    #[arg(short, long, value_name = "LIST")]
    pub events: Vec<String>,
    /// A kernel parameter; sizes take K, M and G. Your own kernels take x0 to x7, which may be dst, src+3, rank or ranks, and d0 to d7 (double) or s0 to s7 (float)
    #[arg(short, long = "param", value_name = "NAME=VALUE")]
    pub parameters: Vec<String>,
    /// Samples, of which the value is the median [default: 1 under an emulator, 11 on hardware, or fewer for a long kernel]
    #[arg(long, value_name = "N", value_parser = plan::repeat)]
    repeat: Option<u16>,
    /// Start with empty caches, or call the kernel once first [default: cold, but warm for --asm and sweep]
    #[arg(long, value_name = "cold|warm")]
    cache: Option<CacheState>,
    /// Uncounted calls before a warm sample; implies --cache warm [default: 1]
    #[arg(long, value_name = "N", value_parser = plan::warmup)]
    warmup: Option<u16>,
    /// Exit 1 unless each kernel returns this
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    returns: Option<Returns>,
    /// The test regions' memory type
    #[arg(long, value_name = "cacheable|noncacheable", default_value = "cacheable")]
    memory: MemoryType,
    /// Where the kernel runs, and the only level that is counted [default: 1, or 0 with :u]
    #[arg(long, value_name = "0|1")]
    el: Option<El>,
    #[command(flatten)]
    core: CoreOption,
    /// Run the cores at once: one kernel on all of them, or a kernel on each
    #[arg(long)]
    pub together: bool,
    /// Save the UART log
    #[arg(long, value_name = "FILE", help_heading = "Results")]
    pub log: Option<PathBuf>,
    #[command(flatten)]
    pub build: BuildOptions,
    #[command(flatten)]
    program: ProgramOptions,
    #[command(flatten)]
    pub results: ResultOptions,
    #[command(flatten)]
    pub target: TargetOptions,
}

impl MeasureOptions {
    pub fn files<'a>(&'a self, kernels: &'a [String]) -> Files<'a> {
        let sources = kernels.iter().filter_map(|word| Some(compile::file_and_function(word)?.0.to_owned()));
        let inputs =
            sources.chain(self.build.link.clone()).chain(self.target.inputs()).chain(self.program.inputs());
        Files {
            inputs: inputs.collect(),
            outputs: self.log.iter().chain(&self.program.output).map(PathBuf::as_path).collect(),
        }
    }

    /// The snippet, or the kernels that the words name, or else the suite, with every option but the parameters.
    pub fn jobs(&self, kernels: &[String], usual_cache: CacheState) -> Result<Vec<Job>> {
        self.jobs_from(Builder::new(&self.build), kernels, usual_cache)
    }

    pub fn jobs_from(
        &self,
        mut builder: Builder,
        kernels: &[String],
        usual_cache: CacheState,
    ) -> Result<Vec<Job>> {
        let events: Option<EventList> =
            (!self.events.is_empty()).then(|| self.events.join(",").parse()).transpose()?;
        let cache = match (self.cache, self.warmup) {
            (Some(CacheState::Cold), Some(1..)) => {
                return Err(bad!("--warmup is for a warm sample, not --cache cold").into());
            }
            (Some(chosen), _) => chosen,
            (None, warmup) if warmup.is_some() || self.asm.is_some() => CacheState::Warm,
            (None, _) => usual_cache,
        };
        let (programs, others): (Vec<String>, Vec<String>) =
            kernels.iter().cloned().partition(|word| self.program.is_program(word));
        let mut jobs = self.jobs_of_programs(&programs, builder.needs_lines())?;
        jobs.extend(match self.asm.clone() {
            Some(text) => {
                let init = self.init.clone().unwrap_or_default();
                let copies = self.unroll.unwrap_or(100);
                vec![Snippet { text, init, copies }.build(&mut builder)?]
            }
            None if kernels.is_empty() => {
                builder.kernels(&Kernel::suite().map(|kernel| kernel.name.into()).collect::<Vec<_>>())?
            }
            None if self.together => builder.kernels_in_one_unit(&others)?,
            None => builder.kernels(&others)?,
        });
        for Job { plan, .. } in &mut jobs {
            plan.select(events.clone(), self.el)?;
            plan.warmup = self.warmup.filter(|_| cache == CacheState::Warm).unwrap_or(plan.warmup);
            plan.repeat = self.repeat;
            plan.memory = self.memory;
            let is_always_warm = plan.kernel.program.built_in().is_some_and(|kernel| kernel.is_always_warm);
            if self.cache.is_some() || !is_always_warm {
                plan.cache = cache;
            }
            if let Some(cores) = &self.core.chosen {
                plan.cores = cores.clone();
            }
            Plan { is_together: self.together, ..plan.clone() }.check_for_linux()?;
        }
        let chosen = self.core.chosen.as_ref();
        if !self.together {
            return Ok(jobs);
        }
        if kernels.is_empty() {
            return Ok(jobs.into_iter().map(|job| at_once(vec![job], chosen)).collect::<Result<_, _>>()?);
        }
        Ok(vec![at_once(jobs, chosen)?])
    }

    fn jobs_of_programs(&self, words: &[String], needs_lines: bool) -> Result<Vec<Job>> {
        let context = program::Context {
            options: &self.program,
            build: &self.build,
            needs_lines,
            is_on_a_serial_line: self.target.port.port.is_some(),
            accepted_status: self.returns.and_then(Returns::as_exit_status).unwrap_or(0),
        };
        let jobs = context.jobs(&words.iter().map(String::as_str).collect::<Vec<_>>())?;
        if jobs.is_empty() {
            self.program.refuse_without_program()?;
        }
        Ok(jobs)
    }

    /// Unless `-e` has chosen the events, each kernel also gets those that are expected of it.
    pub fn add_expected_events(&self, jobs: &mut [Job], expectations: Option<&Expectations>) -> Result<()> {
        let Some(expectations) = expectations.filter(|_| self.events.is_empty()) else { return Ok(()) };
        for Job { plan, .. } in jobs {
            let mut words: Vec<String> =
                plan.programs().flat_map(|program| expectations.events_of(program.name())).collect();
            // The names of a program's regions are not known until it has run.
            if plan.kernel.program.is_linux() {
                words.extend(expectations.all_events());
            }
            plan.add_events(&words)?;
        }
        Ok(())
    }

    pub fn measure(&self, jobs: &[Job]) -> Result<Log> {
        Ok(self.measure_into(jobs, None, self.log.as_deref())?.0)
    }

    pub fn output(&self) -> Option<&Path> {
        self.program.output.as_deref()
    }

    /// The model writes where the events came from to `attribution`. What the firmware says is saved in `transcript`.
    pub fn measure_into(
        &self,
        jobs: &[Job],
        attribution: Option<AttributionFile>,
        transcript: Option<&Path>,
    ) -> Result<(Log, Traces)> {
        let given = jobs.iter().flat_map(|job| job.plan.members()).flat_map(|member| {
            let numbers = member.parameters.iter().map(|given| given.0.as_str());
            numbers.chain(member.by_rank.iter().map(|given| given.0))
        });
        self.results.style.check_divisor(given)?;
        let mut measured = run_jobs(&mut self.open(&self.target, jobs, attribution, transcript)?, jobs);
        let traces = std::mem::take(&mut measured.traces);
        let mut log = measured.finish(Some(Outputs::new(self.output())))?;
        self.add_return_types(&mut log, jobs);
        Ok((log, traces))
    }

    /// A kernel's own type decides. Without one, `--returns` says that `x0` holds an answer.
    fn add_return_types(&self, log: &mut Log, jobs: &[Job]) {
        let units = jobs.iter().filter_map(|job| job.unit.as_deref());
        let known: HashMap<_, _> = units.flat_map(|unit| unit.return_types.iter().cloned()).collect();
        for result in &mut log.results {
            let own = known.get(&result.heading.kernel).copied();
            result.return_type = own.or(self.returns.map(Returns::integer_type));
        }
    }

    /// Gets to the prompt of a target that can run these jobs. `log` is where to save what it says.
    pub fn open(
        &self,
        target: &TargetOptions,
        jobs: &[Job],
        attribution: Option<AttributionFile>,
        log: Option<&Path>,
    ) -> Result<Session> {
        let mut units: Vec<Arc<Unit>> = jobs.iter().filter_map(|job| job.unit.clone()).collect();
        let mut seen = HashSet::new();
        units.retain(|unit| seen.insert(Arc::as_ptr(unit)));
        let cores = if self.together {
            cores_for(&jobs[0].plan.cores)
        } else {
            self.core.cores_for_qemu().unwrap_or(1)
        };
        let spec = MachineSpec { units, attribution, ..MachineSpec::cores(cores) };
        Session::open(target, spec, log)
    }

    /// Whether each kernel returned what `--returns` says.
    pub fn judge(&self, results: &[&Measurement]) -> Vec<Finding> {
        self.returns.map(|returns| returns.judge(results)).unwrap_or_default()
    }
}

/// Refuses a parameter that no job's kernel takes.
pub fn ensure_taken(jobs: &[Job], name: &str) -> Result<(), BadInput> {
    let programs = || jobs.iter().flat_map(|job| job.plan.programs());
    if programs().any(|program| program.parameter(name).is_some()) {
        return Ok(());
    }
    Err(BadInput::unknown("parameter", name, programs().flat_map(|program| program.parameter_names())))
}

/// Gives `NAME=VALUE` to each job whose kernel takes it; at least one must.
pub fn set_parameter(jobs: &mut [Job], setting: &str) -> Result<(), BadInput> {
    let (name, value) = assignment(setting)?;
    ensure_taken(jobs, name)?;
    let value = match Type::of(name) {
        Type::Integer => Given::read(value, arguments::value)?,
        floating => Given::Number(floating.read(value)?),
    };
    for job in jobs {
        job.plan.set_parameter(name, value)?;
    }
    Ok(())
}
