//! `run`: measures kernels.

use super::{
    Conclusion,
    measure::{MeasureOptions, set_parameter},
};
use crate::suite::{self, CommandLineText, SuiteOptions};
use anyhow::Result;
use baremeter_protocol::plan::CacheState;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    given: CommandLineText,
    /// A built-in's name; a C, C++, assembly or Rust file, an object, an archive, a Cargo package or a Linux executable; or FILE:function
    #[arg(value_name = "KERNEL")]
    kernels: Vec<String>,
    #[command(flatten)]
    pub measure: MeasureOptions,
    #[command(flatten)]
    pub suite: SuiteOptions,
}

pub fn run(Options { given, kernels, measure, suite: options }: Options) -> Result<Conclusion> {
    if let Some(path) = &options.suite {
        return suite::run(path, &kernels, options.shard, &given);
    }
    if measure.target.model.cpu.as_deref().is_some_and(|list| suite::split_cpus(list).len() > 1) {
        return suite::run_on_several_cores(kernels, measure, &options);
    }
    let obtain = |expectations: Option<&_>| {
        let mut jobs = measure.jobs(&kernels, CacheState::Cold)?;
        measure.add_expected_events(&mut jobs, expectations)?;
        for setting in &measure.parameters {
            set_parameter(&mut jobs, setting)?;
        }
        measure.measure(&jobs)
    };
    let show = |log: &_, _: &mut _| measure.results.style.results(log);
    measure.results.conclude_with(measure.files(&kernels), obtain, show, |log| measure.judge(log))
}
