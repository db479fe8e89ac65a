//! `run`: measures kernels.

use super::{
    Conclusion,
    measure::{MeasureOptions, set_parameter},
};
use anyhow::Result;
use baremeter_protocol::plan::CacheState;

#[derive(clap::Args)]
pub struct Options {
    /// A built-in's name; a C, C++, assembly or Rust file, an object, an archive, a Cargo package or a Linux executable; or FILE:function
    #[arg(value_name = "KERNEL")]
    kernels: Vec<String>,
    #[command(flatten)]
    measure: MeasureOptions,
}

pub fn run(Options { kernels, measure }: &Options) -> Result<Conclusion> {
    let obtain = |expectations: Option<&_>| {
        let mut jobs = measure.jobs(kernels, CacheState::Cold)?;
        measure.add_expected_events(&mut jobs, expectations)?;
        for setting in &measure.parameters {
            set_parameter(&mut jobs, setting)?;
        }
        measure.measure(&jobs)
    };
    let show = |log: &_| measure.results.style.results(log);
    measure.results.conclude_with(measure.files(kernels), obtain, show, |log| measure.judge(log))
}
