//! `probe`: runs the experiments of [`crate::probe`] on a target, through the same console as any run.

mod forms;
mod pairs;
mod show;

use super::placement::CoreOption;
use crate::{
    files,
    log::Log,
    probe::{self, Meter, instructions},
    report::{self, Format},
    targets::{MachineSpec, Session, TargetOptions},
};
use anyhow::{Result, bail};
use baremeter_kernels::ring::Ring;
use baremeter_pmu::event::Event;
use baremeter_protocol::{bad, command::Command, placement::Cores, plan::Plan, reading::Source};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::path::PathBuf;

/// Samples of each ring on hardware, of which the median counts.
const HARDWARE_REPEAT: u16 = 5;

#[derive(clap::Args)]
pub struct Options {
    /// Write a core file for --cpu
    #[arg(long, value_name = "FILE")]
    write: Option<PathBuf>,
    /// Also measure the latency and the throughput of each form of instruction
    #[arg(long)]
    instructions: bool,
    /// Measure only these instructions, such as 9b007c00 for `mul x0, x0, x0`
    #[arg(long, value_name = "HEX,...", value_delimiter = ',', value_parser = forms::opcode, conflicts_with = "write")]
    opcode: Vec<u32>,
    #[command(flatten)]
    core: CoreOption,
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
    /// Save the UART log
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    #[command(flatten)]
    target: TargetOptions,
}

/// Measures one plan as a log of its own.
fn run_plan(session: &mut Session, plan: Plan) -> Result<Log> {
    session.record(|session| Ok(session.send_command(Command::Run(Box::new(plan))).map(drop)?))
}

struct OnTarget<'a> {
    session: &'a mut Session,
    core: usize,
    repeat: u16,
    progress: ProgressBar,
}

impl Meter for OnTarget<'_> {
    fn rates(&mut self, ring: &Ring, warmups: u16, events: &[Event]) -> Result<Vec<Option<f64>>> {
        let plan = Plan {
            warmup: warmups,
            events: events.iter().map(|&event| event.into()).collect(),
            cores: Cores::These(vec![self.core]),
            repeat: Some(self.repeat),
            ..Plan::of_ring(ring)?
        };
        let log = run_plan(self.session, plan)?;
        self.progress.inc(1);
        match (&log.results[..], &log.failure) {
            ([result], None) => Ok(events
                .iter()
                .map(|&event| Some(result.count(event).ok()? / ring.steps() as f64))
                .collect()),
            (_, Some(failure)) => bail!("{failure}"),
            (_, None) => bail!("a ring gave no result"),
        }
    }

    fn announce(&mut self, what: &str) {
        self.progress.set_message(format!("core {}: {what}", self.core));
    }
}

pub fn run(Options { write, instructions, opcode, core, format, log, target }: &Options) -> Result<()> {
    if let Some(file) = write {
        if core.chosen.as_ref().is_some_and(|chosen| !matches!(chosen, Cores::These(one) if one.len() == 1)) {
            return Err(bad!("--write describes one core; choose it with --core N").into());
        }
        show::check_may_replace(file)?;
    }
    // The core file is a TOML file that may be replaced, so it is an input as far as the log is concerned.
    files::keep_apart(
        log.as_deref().as_slice(),
        &target.inputs().into_iter().chain(write.clone()).collect::<Vec<_>>(),
    )?;
    // A second core, for the latency between them.
    let usual = if opcode.is_empty() { 2 } else { 1 };
    let mut session =
        Session::open(target, MachineSpec::cores(core.cores_for_qemu().unwrap_or(usual)), log.as_deref())?;
    let head = session.describe()?;
    if head.source == Source::Qemu {
        bail!(
            "there is nothing to probe: {} and counts no refill; use the model, or a board",
            report::source_line(head.source)
        );
    }
    let online: Vec<usize> = head.cores.iter().map(|core| core.number).collect();
    let cores = core.numbers(|| session.describe())?;
    let style = ProgressStyle::with_template("{spinner} Probing {msg} ({pos} loops, {elapsed})")?;
    let progress = ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear);
    let repeat = if head.source == Source::Hardware { HARDWARE_REPEAT } else { 1 };
    let mut probed = Vec::new();
    let opcodes = if opcode.is_empty() && *instructions { instructions::examples() } else { opcode.clone() };
    for &core in &cores {
        let on_target = &mut OnTarget { session: &mut session, core, repeat, progress: progress.clone() };
        let caches = if opcode.is_empty() { Some(probe::probe(on_target)?) } else { None };
        let timed = forms::time(on_target, &opcodes, target)?;
        probed.push(show::OfCore { core: head.core(core), caches, timed });
    }
    let mut pairs = Vec::new();
    let paired = if core.chosen.is_some() { &cores } else { &online };
    for [one, other] in pairs::among(if opcode.is_empty() { paired } else { &[] }, &online) {
        progress.set_message(format!("cores {one} and {other}"));
        pairs.push(pairs::measure(&mut session, [one, other], repeat)?);
    }
    drop(progress);
    files::print(show::results(&head, &probed, &pairs, *format)?)?;
    if probed.iter().all(show::OfCore::is_empty) {
        bail!("nothing could be told; `baremeter doctor` says why counters do not count");
    }
    if let Some(file) = write {
        files::write(file, show::core_file(head.source, &probed[0], &pairs))?;
        tell!("Wrote {}.", file.display());
    }
    Ok(())
}
