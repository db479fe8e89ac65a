//! `soak`: many boots of many cores. Every core of every run must count the same.

use super::jobs::run_jobs;
use crate::{
    compile::Job,
    files,
    report::progress,
    targets::{MachineSpec, Session, TargetOptions},
};
use anyhow::{Context, Result, ensure};
use baremeter_protocol::reading::Source;
use std::time::Instant;

const CORES: u8 = 8;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    #[command(flatten)]
    target: TargetOptions,
}

pub fn run(Options { runs, target }: &Options) -> Result<()> {
    let job = |el| {
        format!("write_eviction core=all el={el} events=L1D_CACHE_REFILL,L1D_CACHE,INST_RETIRED")
            .parse()
            .map(|plan| Job { plan, unit: None })
    };
    let jobs = [job(1)?, job(0)?];
    let started = Instant::now();
    let mut first = None;
    let mut cores = 0;
    for run in progress("Soaking", *runs as usize).wrap_iter(1..=*runs) {
        let log = Session::open(target, MachineSpec::cores(CORES), None)
            .and_then(|mut session| run_jobs(&mut session, &jobs).log)
            .with_context(|| format!("run {run}"))?;
        log.ensure_measured().with_context(|| format!("run {run}"))?;
        ensure!(log.offline.is_empty(), "run {run}: cores did not start: {:?}", log.offline);
        cores = log.cores.len();
        // Hardware has noise, so there it is enough that every run ends.
        for result in log.results.into_iter().filter(|_| log.source != Source::Hardware) {
            let first = first.get_or_insert_with(|| result.readings.clone());
            ensure!(
                result.readings == *first,
                "run {run}: {} counted differently from the first",
                result.title()
            );
        }
    }
    files::print(format!("{runs} runs in a row on {cores} cores, in {:.0?}.\n", started.elapsed()))
}
