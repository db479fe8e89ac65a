//! The firmware in a KVM guest: what this machine must have, and which of its CPUs run the guest's cores.
//!
//! A guest's PMU is that of one kind of host core, and counts nothing while the guest runs on another.

use super::qmp::Qmp;
use anyhow::{Context, Result, anyhow, ensure};
use baremeter_pmu::cpu::Midr;
use baremeter_protocol::{bad, input::BadInput, placement::number_list};
use serde_json::json;
use std::{fs::File, io::ErrorKind, path::Path, str::FromStr};

const DEVICE: &str = "/dev/kvm";
const CPUS: &str = "/sys/devices/system/cpu";
/// Linux's `CPU_SETSIZE`.
const MAX_CPUS: usize = 1024;
pub const NO_PMU: &str = "KVM has no PMU to give a guest on this machine: either Linux has no driver for it, or this is itself a virtual machine without one";

/// Host CPUs by Linux's numbers, as in `2,4-7`.
#[derive(Clone, Debug, PartialEq)]
pub struct CpuList(pub Vec<usize>);

impl FromStr for CpuList {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        number_list(text, MAX_CPUS, "CPU").map(Self)
    }
}

/// The host's CPUs of one kind of core.
pub struct Kind {
    midr: Midr,
    /// Linux's measure of its speed.
    capacity: u32,
    pub cpus: Vec<usize>,
}

/// Sorts CPUs into kinds by what `folder` says of them, the fastest kind first.
fn kinds_in(folder: &Path, cpus: &[usize]) -> Result<Vec<Kind>> {
    let mut kinds: Vec<Kind> = Vec::new();
    for &cpu in cpus {
        let read = |name: &str| fs_err::read_to_string(folder.join(format!("cpu{cpu}/{name}")));
        let midr =
            u32::from_str_radix(read("regs/identification/midr_el1")?.trim().trim_start_matches("0x"), 16)?;
        // Only machines with several kinds have it.
        let capacity = read("cpu_capacity").ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0);
        match kinds.iter_mut().find(|kind| kind.midr == Midr(midr)) {
            Some(kind) => kind.cpus.push(cpu),
            None => kinds.push(Kind { midr: Midr(midr), capacity, cpus: vec![cpu] }),
        }
    }
    kinds.sort_by_key(|kind| std::cmp::Reverse(kind.capacity));
    Ok(kinds)
}

/// The kinds of core that this process may use, or what the machine lacks for KVM.
pub fn kinds() -> Result<Vec<Kind>> {
    use std::env::consts::{ARCH, OS};
    ensure!((ARCH, OS) == ("aarch64", "linux"), "--kvm needs an Arm Linux host, and this is {ARCH} {OS}");
    File::options().read(true).write(true).open(DEVICE).map_err(|error| match error.kind() {
        ErrorKind::NotFound => anyhow!(
            "there is no {DEVICE}: Linux must have KVM and be started at EL2, which it is not in most virtual machines"
        ),
        ErrorKind::PermissionDenied => anyhow!("you may not open {DEVICE}; join the group that owns it, often kvm"),
        _ => anyhow!("cannot open {DEVICE}: {error}"),
    })?;
    kinds_in(Path::new(CPUS), &affinity::allowed()?)
}

/// A host CPU for each of the guest's cores. There are `smp` if that is given, else as many as are
/// `chosen`, else up to `usual`.
pub fn choose(
    kinds: &[Kind],
    chosen: Option<&CpuList>,
    smp: Option<u8>,
    usual: u8,
) -> Result<Vec<usize>, BadInput> {
    let kind_of = |cpu: &usize| {
        let kind = kinds.iter().find(|kind| kind.cpus.contains(cpu));
        kind.map(|kind| kind.midr)
            .ok_or_else(|| bad!("--host-cpu: CPU {cpu} is absent, offline or not ours to use"))
    };
    let (mut cpus, usual) = match chosen {
        Some(CpuList(cpus)) => (cpus.clone(), baremeter_monitor::MAX_CORES),
        // From the top, since CPU 0 takes most of the host's interrupts.
        None => (kinds[0].cpus.iter().rev().copied().collect(), usual.into()),
    };
    for pair in cpus.windows(2) {
        let one = kind_of(&pair[0])?;
        let other = kind_of(&pair[1])?;
        if one != other {
            return Err(bad!(
                "--host-cpu: CPU {} is a {one} and CPU {} a {other}, but a guest's PMU is of one kind",
                pair[0],
                pair[1]
            ));
        }
    }
    let kind = kind_of(&cpus[0])?;
    if smp.is_some_and(|cores| usize::from(cores) > cpus.len()) {
        return Err(bad!(
            "--smp asks for more cores than the {} {kind} CPUs that there are to pin them to",
            cpus.len()
        ));
    }
    cpus.truncate(smp.map_or(usual, usize::from));
    Ok(cpus)
}

/// Calls `start` on these CPUs, so that a process which it starts never runs elsewhere. KVM chooses the
/// guest's PMU by the CPU on which QEMU sets the guest up.
pub fn start_on<T>(cpus: &[usize], start: impl FnOnce() -> Result<T>) -> Result<T> {
    const THIS_THREAD: i32 = 0;
    let before = affinity::allowed()?;
    affinity::set(THIS_THREAD, cpus)?;
    let started = start();
    affinity::set(THIS_THREAD, &before).and(started)
}

/// Pins each core of a paused guest to its CPU, through QEMU's machine protocol, and lets it run.
pub fn pin_and_run(mut qmp: Qmp, cpus: &[usize]) -> Result<()> {
    let mut execute = |command| qmp.execute(command, json!({}));
    for (core, &cpu) in execute("query-cpus-fast")?.as_array().into_iter().flatten().zip(cpus) {
        affinity::set(core["thread-id"].as_i64().context("QEMU names no thread")?.try_into()?, &[cpu])?;
    }
    execute("cont").map(drop)
}

#[cfg(target_os = "linux")]
mod affinity {
    use anyhow::{Context, Result};
    use nix::{
        sched::{CpuSet, sched_getaffinity, sched_setaffinity},
        unistd::Pid,
    };

    pub fn allowed() -> Result<Vec<usize>> {
        let set = sched_getaffinity(Pid::from_raw(0))?;
        Ok((0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true)).collect())
    }

    pub fn set(thread: i32, cpus: &[usize]) -> Result<()> {
        let mut set = CpuSet::new();
        for &cpu in cpus.iter() {
            set.set(cpu)?;
        }
        sched_setaffinity(Pid::from_raw(thread), &set)
            .with_context(|| format!("cannot run on the CPUs {cpus:?}"))
    }
}

#[cfg(not(target_os = "linux"))]
mod affinity {
    pub fn allowed() -> anyhow::Result<Vec<usize>> {
        anyhow::bail!("only Linux pins threads")
    }

    pub fn set(_: i32, _: &[usize]) -> anyhow::Result<()> {
        allowed().map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn a_guest_gets_cpus_of_one_kind_and_the_fastest_unless_told() {
        // An RK3588: four Cortex-A55, then four Cortex-A76.
        let folder = tempfile::tempdir().unwrap();
        for cpu in 0..8 {
            let (midr, capacity) = if cpu < 4 { (0x412f_d050, 414) } else { (0x414f_d0b0, 1024) };
            let own = folder.path().join(format!("cpu{cpu}"));
            fs::create_dir_all(own.join("regs/identification")).unwrap();
            fs::write(own.join("regs/identification/midr_el1"), format!("{midr:#018x}\n")).unwrap();
            fs::write(own.join("cpu_capacity"), format!("{capacity}\n")).unwrap();
        }
        let kinds = kinds_in(folder.path(), &[0, 1, 2, 3, 4, 5, 6]).unwrap();
        let choose = |list: Option<&str>, smp, usual| {
            choose(&kinds, list.map(str::parse).transpose()?.as_ref(), smp, usual)
        };
        assert_eq!(choose(None, None, 1), Ok(vec![6]));
        assert_eq!(choose(None, None, 4), Ok(vec![6, 5, 4]));
        assert_eq!(choose(Some("3,0-1"), None, 1), Ok(vec![3, 0, 1]));
        for (list, smp, message) in [
            ("3-4", None, "CPU 3 is a cortex-a55 and CPU 4 a cortex-a76"),
            ("7", None, "CPU 7 is absent"),
            ("4", Some(2), "more cores than the 1 cortex-a76"),
            ("1,0-2", None, "CPU 1 is named twice"),
            ("2-1", None, "such as 2,4-7"),
            ("0-99999999999", None, "below 1024"),
        ] {
            assert!(choose(Some(list), smp, 1).unwrap_err().0.contains(message), "{list}");
        }
    }
}
