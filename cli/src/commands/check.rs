//! `check`: a saved log, through the same judgement as a live run.

use super::{
    Conclusion,
    conclude::{Files, ResultOptions},
};
use crate::{
    expect, files,
    log::{self, Log},
};
use anyhow::Result;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Options {
    /// The saved log, - for standard input, or a folder with a suite's logs. Of several boots, the last is judged
    log: PathBuf,
    /// Write a new expectation file that this log meets
    #[arg(long, value_name = "FILE", conflicts_with = "expect")]
    write_expect: Option<PathBuf>,
    #[command(flatten)]
    results: ResultOptions,
}

pub fn run(Options { log: path, write_expect, results }: &Options) -> Result<Conclusion> {
    write_expect.as_deref().map(files::ensure_unused).transpose()?;
    let show = |log: &Log, _: &mut _| {
        if let Some(file) = write_expect.as_ref().filter(|_| log.ensure_measured().is_ok()) {
            files::write(file, expect::starter(log))?;
            tell!("Wrote {}.", file.display());
        }
        results.style.results(log)
    };
    let input = if path == "-" { Path::new("/dev/stdin") } else { path };
    // Only an empty file gets this far, so it is an input as far as the others are concerned.
    let files = Files {
        inputs: log::files_in(input)?.into_iter().chain(write_expect.clone()).collect(),
        outputs: Vec::new(),
    };
    results.conclude_with(files, |_| Log::read(path), show, |_| Vec::new())
}
