//! `doctor --report`: kernels whose answers are known, on each kind of core and on the model, as a page.

use super::cores;
use crate::{
    commands::jobs::run_jobs,
    compile::Job,
    expect::{Expectations, Finding},
    log::{Log, Measurement},
    report::{self, Format, table::Table},
    targets::{MachineSpec, ModelOptions, Session, TargetOptions},
    terminal::Screen,
};
use anyhow::Result;
use baremeter_model::profile::Profile;
use baremeter_pmu::event::INST_RETIRED;
use baremeter_protocol::{
    event::EventKey,
    plan::{CacheState, Plan},
    wire::Core,
};
use std::path::Path;

const SUITE: &str = include_str!("../../../../tests/silicon-l1d.toml");
const OTHERS: &str = include_str!("known-answers.toml");
/// The kernels that `OTHERS` is about.
const OTHER_KERNELS: [&str; 4] = [
    "chase size=4K cache=warm",
    "chase size=1M cache=warm",
    "pages pages=4 cache=warm",
    "pages pages=1024 cache=warm",
];
/// Common events, which every core describes in its ID registers.
const EVENTS: &str =
    "INST_RETIRED,MEM_ACCESS,L1D_CACHE,L1D_CACHE_REFILL,L1D_CACHE_WB,L1D_TLB_REFILL,CPU_CYCLES";

#[derive(Default)]
pub struct Page {
    sections: String,
    pub held: usize,
    pub missed: usize,
}

fn run_kernels(session: &mut Session, core: usize) -> Result<Log> {
    let words = format!("core={core} events={EVENTS}");
    let others = OTHER_KERNELS.iter().map(|kernel| format!("{kernel} {words}").parse());
    let plans = [Plan::suite(&words)?, others.collect::<Result<_, _>>()?].concat();
    let jobs: Vec<Job> = plans.into_iter().map(|plan| Job { plan, unit: None }).collect();
    run_jobs(session, &jobs).log
}

/// The same kernels on the modelled core that is most like this one.
fn run_on_model(target: &TargetOptions, core: &Core) -> Result<Log> {
    let cpu = Some(core.midr.to_string()).filter(|name| Profile::named(name).is_ok());
    let as_built_in = ModelOptions { cpu, ..ModelOptions::default() };
    let shape = |level: usize| core.caches.get(level).and_then(|cache| ModelOptions::shape_like(*cache));
    let with_its_caches = ModelOptions { l1d: shape(0), l2: shape(1), l3: shape(2), ..as_built_in.clone() };
    let model = if with_its_caches.config().is_ok() { with_its_caches } else { as_built_in };
    run_kernels(&mut Session::open(&target.on_model(model), MachineSpec::cores(1), None)?, 0)
}

fn value(result: Option<&Measurement>, event: EventKey) -> String {
    let Some(reading) = result.and_then(|result| result.reading(event)) else { return "not run".into() };
    match reading.summary() {
        Ok(summary) if summary.min != summary.max => {
            format!("{reading}, from {} to {}", summary.min, summary.max)
        }
        _ => reading.to_string(),
    }
}

/// Text that Markdown shows as it is, whatever it holds.
fn verbatim(text: &str) -> String {
    text.trim().lines().map(|line| format!("    {}\n", line.replace(char::is_control, ""))).collect()
}

impl Page {
    /// Adds what `doctor` found on a target, and measures on the first of each kind of its cores.
    pub fn add(&mut self, session: &mut Session, target: &TargetOptions, found: &Log) -> Result<()> {
        let how = match (&target.port.port, target.kvm) {
            (Some(_), _) => "On a serial line",
            (None, true) => "In a KVM guest",
            (None, false) => "On QEMU",
        };
        self.sections += &format!("\n## {how}\n\n{}", verbatim(&cores(found, Screen::PLAIN)));
        let is_alike = |one: &Core, other: &Core| (one.midr, &one.caches) == (other.midr, &other.caches);
        for (index, core) in found.cores.iter().enumerate() {
            if !found.cores[..index].iter().any(|earlier| is_alike(earlier, core)) {
                self.sections += &format!("\n### Core {}\n\n", core.number);
                let log = run_kernels(session, core.number)?;
                self.compare(&log, run_on_model(target, core), target.kvm)?;
            }
        }
        Ok(())
    }

    fn compare(&mut self, log: &Log, model: Result<Log>, is_under_kvm: bool) -> Result<()> {
        let expectations = Expectations::parse(Path::new("known answers"), &format!("{SUITE}\n{OTHERS}"))?;
        let findings = expectations.judge(log.source, &log.results.iter().collect::<Vec<_>>(), true);
        let mut table = Table::new(&["kernel", "event", "this core", "the model", "known answer"]);
        for (index, result) in log.results.iter().enumerate() {
            let modelled = model.as_ref().ok().and_then(|model| model.results.get(index));
            for (event, reading) in &result.readings {
                let is_its =
                    |finding: &&Finding| finding.group == result.title() && finding.name == event.to_string();
                // The host runs after a guest's warm-up, so only the instructions of a warm sample are known.
                let is_disturbed = is_under_kvm
                    && result.heading.cache == Some(CacheState::Warm)
                    && *event != INST_RETIRED.into();
                let verdict =
                    match findings.iter().find(is_its).filter(|_| reading.value().is_some() && !is_disturbed)
                    {
                        None => String::new(),
                        Some(Finding { failure: None, .. }) => {
                            self.held += 1;
                            "holds".into()
                        }
                        Some(Finding { failure: Some(why), .. }) => {
                            self.missed += 1;
                            format!("MISSED: {why}")
                        }
                    };
                let kernel = format!(
                    "{} {}, {}",
                    result.heading.kernel,
                    result.parameters(),
                    result.heading.cache_word()
                );
                let values = [Some(result), modelled].map(|result| value(result, *event));
                table.push(
                    [kernel, event.to_string()].into_iter().chain(values).chain([verdict]).map(Into::into),
                );
            }
        }
        let about_model = match &model {
            Ok(model) => format!(
                "The model's column is not measured. It is from {}.",
                report::describe_core(&model.cores[0])
            ),
            Err(why) => format!("The model was not run: {why:#}"),
        };
        let failure = log.failure.iter().map(|failure| format!("A kernel failed: {failure}"));
        self.missed += failure.len();
        let below: Vec<String> = report::notes(log).into_iter().chain(failure).collect();
        self.sections +=
            &table.page(&[report::source_line(log.source), about_model], &below, Format::Markdown);
        Ok(())
    }

    /// Says why the page ends here.
    pub fn cut_short(&mut self, why: &anyhow::Error) {
        self.sections += &format!("\n## What went wrong\n\n{}", verbatim(&format!("{why:#}")));
    }

    pub fn summary(&self) -> String {
        format!("{} of {} known answers hold", self.held, self.held + self.missed)
    }

    /// The whole page, with what the UARTs said at its end.
    pub fn finish(&self, uart: &str) -> String {
        format!(
            "# baremeter {}: doctor's report\n\n{}.\n{}\n## UART log\n\n<details>\n\n{}\n</details>\n",
            env!("CARGO_PKG_VERSION"),
            self.summary(),
            self.sections,
            verbatim(uart)
        )
    }
}
