//! A running firmware that times one call of a kernel: under the model, or under QEMU's cache plugin.

use super::best_of_two;
use crate::{
    compile::Unit,
    files,
    parts::Parts,
    targets::{
        Link, QemuOptions, Session, Transcript,
        qemu::{Launch, escape},
    },
};
use anyhow::Result;
use baremeter_model::{config::Config, profile::Profile, trace::qemu::executor};
use baremeter_protocol::placement::Given;
use baremeter_protocol::{command::Command, plan::Plan, program::Program};
use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

const PATIENCE: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy)]
pub enum Simulator<'a> {
    /// With the core's L1D and L2.
    CachePlugin(&'a Path),
    Model,
    /// It follows each instruction, as it does for branch and cycle events.
    ModelWithTiming,
}

pub struct Runner<'a> {
    session: Session,
    unit: &'a Unit,
}

impl<'a> Runner<'a> {
    /// Keep one at a time: without the model, an idle QEMU spins.
    pub fn new(simulator: Simulator, cpu: &str, qemu: &QemuOptions, unit: &'a Unit) -> Result<Self> {
        let parts = Parts::get()?;
        let config = Config::new(Profile::named(cpu)?);
        let mut launch = Launch::new(qemu)?;
        if let Simulator::CachePlugin(path) = simulator {
            let path = fs::canonicalize(path).map_err(files::cannot_read(path))?;
            let Profile { l1d, l2, .. } = &config.profile;
            launch.command.args([
                "-machine",
                "virt",
                "-m",
                "256M",
                "-cpu",
                &executor(&config.profile),
                "-plugin",
            ]);
            launch.command.arg(format!(
                "file={},dcachesize={},dassoc={},l2=on,l2cachesize={},l2assoc={}",
                escape(path),
                l1d.size,
                l1d.ways,
                l2.size,
                l2.ways
            ));
        } else {
            launch.modelled(&config, &parts)?;
        }
        launch.firmware(&parts, &[])?;
        launch.finish(qemu, 1)?;
        let mut session =
            Session::after_boot(Link::to_qemu(launch, PATIENCE, Transcript::default())?, PATIENCE)?;
        session.upload(unit)?;
        if let Simulator::ModelWithTiming = simulator {
            for text in ["os", "set CPU_CYCLES", "enable"] {
                session.send_command(Command::Echo {
                    text: text.into(),
                    file: Some("/dev/core0000/ctr31ctl".into()),
                })?;
            }
        }
        Ok(Self { session, unit })
    }

    /// The time of a call with so much `work` in `x1`, less that of one with hardly any. So start-up and
    /// cache preparation drop out.
    pub fn seconds(&mut self, function: &str, work: u64) -> Result<f64> {
        let program = Program::Uploaded {
            name: function.into(),
            entry: self.unit.function(function)?,
            baseline: 0,
            copies: 1,
        };
        let mut time = |work| -> Result<f64> {
            let mut plan = Plan::new(program.clone());
            plan.set_parameter("x1", Given::Number(work))?;
            let started = Instant::now();
            self.session.send_command(Command::Exec(Box::new(plan)))?;
            Ok(started.elapsed().as_secs_f64())
        };
        let overhead = best_of_two(|| time(1))?;
        Ok(best_of_two(|| time(work + 1))? - overhead)
    }

    /// QEMU's peak resident memory, where the host has Linux's `/proc`.
    pub fn peak_memory(&self) -> String {
        let qemu = self.session.link.qemu();
        let status = qemu
            .and_then(|qemu| fs::read_to_string(format!("/proc/{}/status", qemu.child.id())).ok())
            .unwrap_or_default();
        let kib = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
        kib.map_or("unknown".into(), |kib| format!("{:.1} MiB", kib / 1024.0))
    }
}
