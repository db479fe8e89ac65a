//! Builds and measures benchmarks on several threads. What comes of it does not depend on how many there are.

use super::benchmark::Benchmark;
use crate::{
    commands::jobs::{Measured, run_jobs},
    compile::{CompileCache, Job, copy_of},
    log::Log,
    process,
    report::{hide_progress_of_this_thread, progress},
    targets::{Cause, TargetOptions},
};
use anyhow::Result;
use baremeter_protocol::{reading::Source, wire::Part};
use std::{
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

/// One benchmark on one target.
pub struct Task<'a> {
    pub benchmark: &'a Benchmark,
    /// Its target's index among the benchmark's.
    pub target: usize,
    pub part: Part,
    /// The benchmark's index among those that are run.
    slot: usize,
}

/// A benchmark's own failure, which does not stop the others.
pub type Attempt = Result<Measured>;

/// `chosen` are benchmarks, each with the order of its first part in the whole suite.
pub fn tasks<'a>(chosen: &[(&'a Benchmark, u32)]) -> Vec<Task<'a>> {
    let steps = chosen.iter().map(|(benchmark, _)| benchmark.targets.len() as u32).sum();
    let mut tasks = Vec::new();
    for (slot, &(benchmark, first)) in chosen.iter().enumerate() {
        for (target, (name, _)) in benchmark.targets.iter().enumerate() {
            let step = tasks.len() as u32 + 1;
            let part = Part {
                step,
                steps,
                order: first + target as u32,
                target: name.clone(),
                bench: benchmark.name.clone(),
            };
            tasks.push(Task { benchmark, target, part, slot });
        }
    }
    tasks
}

/// The outer error is the target's: it cannot be reached, and so no benchmark can be measured.
fn carry_out(task: &Task, jobs: &Result<Vec<Job>>, threads: usize) -> Result<Attempt> {
    let jobs = match jobs {
        Ok(jobs) => jobs,
        Err(error) => return Ok(Err(copy_of(error))),
    };
    let Benchmark { options, targets, .. } = task.benchmark;
    let target = TargetOptions { neighbours: threads - 1, ..targets[task.target].1.clone() };
    let mut session = options.open(&target, jobs, None, None)?;
    Ok(Ok(run_jobs(&mut session, jobs)))
}

/// An attempt for each task, in their order.
pub fn carry_out_all(tasks: &[Task], threads: usize) -> Result<Vec<Attempt>> {
    let threads = threads.min(tasks.len());
    let cache = CompileCache::default();
    let built: Vec<OnceLock<Result<Vec<Job>>>> = tasks.iter().map(|_| OnceLock::new()).collect();
    let attempts: Vec<OnceLock<Result<Attempt>>> = tasks.iter().map(|_| OnceLock::new()).collect();
    // Each benchmark's first target comes first, so that no thread waits for another's build.
    let mut queue: Vec<usize> = (0..tasks.len()).collect();
    queue.sort_by_key(|&index| tasks[index].target);
    let next = AtomicUsize::new(0);
    let must_stop = AtomicBool::new(false);
    let bar = progress("Measuring", tasks.len());
    let work = || {
        hide_progress_of_this_thread();
        while let Some(&index) = queue.get(next.fetch_add(1, SeqCst)) {
            if must_stop.load(SeqCst) || process::was_signalled() {
                break;
            }
            let task = &tasks[index];
            let jobs = built[task.slot].get_or_init(|| task.benchmark.jobs(&cache));
            must_stop
                .fetch_or(attempts[index].get_or_init(|| carry_out(task, jobs, threads)).is_err(), SeqCst);
            bar.inc(1);
        }
    };
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(work);
        }
    });
    if process::was_signalled() {
        return Err(Cause::Signal.into());
    }
    attempts.into_iter().filter_map(OnceLock::into_inner).collect()
}

/// The log of a part that has not run, with the source of those that have.
pub fn empty_like(measured: Option<&Log>) -> Log {
    match measured {
        Some(log) => Log { firmware: log.firmware.clone(), ..Log::empty(log.source, log.model.clone()) },
        // It has no count, and this source claims the least.
        None => Log::empty(Source::Qemu, None),
    }
}
