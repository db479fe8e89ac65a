//! `doctor`: the host's tools, then each core's PMU and known-answer checks. It installs nothing.

mod page;

use super::Conclusion;
use crate::{
    compile, files,
    log::Log,
    process, report,
    targets::{MachineSpec, Session, TargetOptions, kvm},
    terminal::{BAD, DOUBTFUL, GOOD, HEADING, Screen},
};
use anyhow::{Context, Result, anyhow};
use baremeter_protocol::{
    command,
    reading::Source,
    wire::{INTERRUPT_CHECK, Verdict},
};
use baremeter_setup::{
    install, output,
    rust::{HARD_FLOAT, SOFT_FLOAT, Toolchain, rustc},
};
use page::Page;
use std::{
    path::{Path, PathBuf},
    process::Command,
};

/// Where a check's line has its detail, behind its name and its verdict.
const DETAIL_COLUMN: usize = 25;

#[derive(clap::Args)]
pub struct Options {
    /// Also run kernels with known answers on each kind of core and on the model, and write a Markdown page
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    target: TargetOptions,
}

fn line(name: &str, verdict: &str, detail: &str, screen: Screen) -> String {
    let style = match verdict {
        "ok" => GOOD,
        "failed" => BAD,
        _ => DOUBTFUL,
    };
    let start = format!("  {name:14}{}", screen.paint(style, &format!("{verdict:9}")));
    screen.fit(&(start + detail), DETAIL_COLUMN) + "\n"
}

fn qemu(target: &TargetOptions) -> Result<String> {
    let program = target.qemu.qemu.clone().or_else(install::find_qemu).unwrap_or(install::QEMU.into());
    let cure = install::qemu_command().unwrap_or("install QEMU 7.2 or later".into());
    let version = output(Command::new(&program).arg("--version"))
        .map_err(|_| anyhow!("{} does not run; {cure}", program.display()))?;
    Ok(version.lines().next().unwrap_or_default().into())
}

fn rust_target(name: &'static str, needed_for: &str) -> Result<String> {
    let target = Toolchain::find().ok().and_then(|toolchain| toolchain.ready(name));
    target.map(|_| name.into()).with_context(|| format!("for {needed_for}: rustup target add {name}"))
}

fn cores(log: &Log, screen: Screen) -> String {
    let mut text = format!("\n{}\n", report::source_line(log.source));
    for core in &log.cores {
        let width = if core.pmu.has_long_counters() { 64 } else { 32 };
        text += &format!(
            "\n{}\n  MPIDR {:#x}, MIDR {:#x}, entered at EL{}\n",
            screen.paint(HEADING, &report::describe_core(core)),
            core.mpidr,
            core.midr.0,
            core.entry
        );
        text += &format!("  PMU{}, {} event counters of {width} bits\n", core.pmu, core.counters);
        let checks = log.checks.iter().filter(|check| check.core == core.number);
        text.extend(
            checks.map(|check| {
                line(&check.name, check.verdict.into_str(), &screen.counts(&check.detail), screen)
            }),
        );
    }
    text.extend(log.offline.iter().map(|(core, why)| format!("\ncore {core}: offline ({why})\n")));
    text
}

/// Prints what the host has, and fails if it lacks what the target needs.
fn check_host(target: &TargetOptions) -> Result<()> {
    let in_checkout = !cfg!(embedded);
    let on_qemu = target.port.port.is_none();
    // Each with whether the target cannot be reached without it.
    let tools = [
        ("qemu", qemu(target), on_qemu),
        (
            "rust",
            output(rustc().arg("--version"))
                .map_err(|_| anyhow!("for --asm, .S and .rs kernels: install rustup")),
            false,
        ),
        (
            "soft-float",
            rust_target(SOFT_FLOAT, "building the firmware, --asm and .S kernels"),
            on_qemu && in_checkout,
        ),
        ("hard-float", rust_target(HARD_FLOAT, ".rs kernels"), false),
        ("c compiler", compile::c_compiler().map(|path| path.display().to_string()), false),
    ];
    let screen = Screen::stdout();
    let lines = tools.iter().map(|(name, found, _)| match found {
        Ok(what) => line(name, "ok", what, screen),
        Err(why) => line(name, "missing", &why.to_string(), screen),
    });
    files::print(format!("{}\n{}", screen.paint(HEADING, "host"), lines.collect::<String>()))?;
    for (_, found, is_needed) in tools {
        if is_needed {
            found?;
        }
    }
    Ok(())
}

/// The target, or under KVM a guest on each kind of the host's cores.
fn each_kind(target: &TargetOptions) -> Result<Vec<TargetOptions>> {
    let kinds = if target.kvm && target.host_cpu.is_none() { kvm::kinds()? } else { Vec::new() };
    if kinds.len() < 2 {
        return Ok(vec![target.clone()]);
    }
    let on =
        |kind| Ok(Some(kvm::CpuList(kvm::choose(std::slice::from_ref(kind), None, target.qemu.smp, 1)?)));
    kinds.iter().map(|kind| on(kind).map(|host_cpu| TargetOptions { host_cpu, ..target.clone() })).collect()
}

/// Prints each core's checks. With a page, it adds to that, and saves the UART log at the path.
fn check_target(target: &TargetOptions, page: Option<(&mut Page, &Path)>) -> Result<()> {
    let mut session = Session::open(target, MachineSpec::cores(1), page.as_ref().map(|page| page.1))?;
    let log = session.record(|session| Ok(session.send_command(command::Command::Doctor).map(drop)?))?;
    files::print(cores(&log, Screen::stdout()))?;
    if let Some((page, _)) = page {
        page.add(&mut session, target, &log)?;
    }
    // An emulator has no caches, which is how we know that it is one. One that runs a whole Linux
    // machine seldom counts instructions either.
    let emulators_lack: &[&str] = if target.kvm { &["refills", "instructions"] } else { &["refills"] };
    let is_expected = |name: &str| {
        name == INTERRUPT_CHECK || (log.source == Source::Qemu && emulators_lack.contains(&name))
    };
    let blocked =
        log.checks.iter().find(|check| check.verdict != Verdict::Passed && !is_expected(&check.name));
    blocked.map_or(Ok(()), |check| Err(anyhow!("core {}: {}", check.core, check.detail)))
}

pub fn run(Options { target, report }: &Options) -> Result<Conclusion> {
    files::keep_apart(report.as_deref().as_slice(), &target.inputs())?;
    check_host(target)?;
    let targets = each_kind(target)?;
    let Some(path) = report else {
        for target in &targets {
            check_target(target, None)?;
        }
        return Ok(Conclusion::Passed);
    };
    let mut page = Page::default();
    let mut uart = Vec::new();
    let mut checked = Ok(());
    for target in &targets {
        let log = process::scratch()?.join("uart.log");
        checked = check_target(target, Some((&mut page, &log)));
        uart.extend(std::fs::read(log).unwrap_or_default());
        if checked.is_err() {
            break;
        }
    }
    // A target that fails is what a report is for. One that never spoke leaves nothing to report.
    if !uart.is_empty() {
        if let Err(why) = &checked {
            page.cut_short(why);
        }
        files::write(path, page.finish(&String::from_utf8_lossy(&uart)))?;
        tell!("Wrote {}: {}.", path.display(), page.summary());
    }
    checked.map(|()| if page.missed == 0 { Conclusion::Passed } else { Conclusion::Failed })
}
