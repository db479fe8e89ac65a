//! `probe --instructions`: runs the loops of [`crate::probe::instructions`] on a target, and shows their results.

use crate::{
    compile::Unit,
    places,
    probe::{
        instructions::{self, Speed, Stopwatch, Timed},
        loops::Instruction,
    },
    report::{self, Format, table::Table},
    targets::TargetOptions,
};
use anyhow::{Result, bail};
use baremeter_model::{
    config::Config,
    isa::{InstructionEvent, Operation},
    profile::InstructionSet,
};
use baremeter_pmu::event::CPU_CYCLES;
use baremeter_protocol::{
    bad,
    input::BadInput,
    placement::Cores,
    plan::{CacheState, Plan},
    program::Program,
    reading::Source,
    wire::Core,
};
use baremeter_setup::install;
use serde_json::{Value as Json, json};
use std::process;

/// The value of `--opcode`.
pub fn opcode(text: &str) -> Result<u32, BadInput> {
    let opcode = u32::from_str_radix(text.trim_start_matches("0x"), 16)
        .map_err(|_| bad!("expected an instruction in hexadecimal, such as 9b007c00"))?;
    Instruction::new(opcode).map_err(|why| bad!("{opcode:08x} cannot be timed in a loop: {why}"))?;
    Ok(opcode)
}

/// Whether the target is the model of a core with SVE, on a QEMU that hides SVE's accesses. One would end the run.
fn hides_sve_accesses(target: &TargetOptions) -> bool {
    let has_sve = |config: Config| {
        matches!(config.profile.instructions, InstructionSet::Sve128 | InstructionSet::Sve256)
    };
    let major_version = || {
        let program = target.qemu.qemu.clone().or_else(install::find_qemu)?;
        let said =
            String::from_utf8(process::Command::new(program).arg("--version").output().ok()?.stdout).ok()?;
        said.split_once("version ")?.1.split('.').next()?.parse::<u32>().ok()
    };
    target.is_modelled()
        && target.model.config().is_ok_and(has_sve)
        && major_version().is_some_and(|major| major < 9)
}

/// Times those of the instructions that the target can count.
pub fn time(on_target: &mut super::OnTarget, opcodes: &[u32], target: &TargetOptions) -> Result<Vec<Timed>> {
    let hides_accesses = !opcodes.is_empty() && hides_sve_accesses(target);
    let is_hidden = |&opcode: &u32| {
        let events = Operation::decode(opcode).events;
        hides_accesses && events.has(InstructionEvent::Sve) && events.has(InstructionEvent::LoadOrStore)
    };
    let (hidden, shown): (Vec<u32>, Vec<u32>) = opcodes.iter().partition(|opcode| is_hidden(opcode));
    let mut timed = instructions::time(on_target, &shown)?;
    for opcode in hidden {
        let speed = Err("QEMU hides its accesses from the model before 9.0".into());
        timed.push(Timed { opcode, form: Operation::decode(opcode).form, speed });
    }
    Ok(timed)
}

impl Stopwatch for super::OnTarget<'_> {
    fn load(&mut self, code: &[u32]) -> Result<()> {
        self.progress.set_message(format!("core {}: instructions", self.core));
        Ok(self.session.upload(&Unit::of_code(code.iter().flat_map(|word| word.to_le_bytes()).collect()))?)
    }

    fn cycles(&mut self, program: Program) -> Result<Result<f64, String>> {
        let plan = Plan {
            events: vec![CPU_CYCLES.into()],
            cache: CacheState::Warm,
            cores: Cores::These(vec![self.core]),
            repeat: Some(self.repeat),
            ..Plan::new(program)
        };
        let log = super::run_plan(self.session, plan)?;
        self.progress.inc(1);
        Ok(match (&log.results[..], log.failure) {
            (_, Some(failure)) if failure.fault.is_some_and(|fault| fault.is_undefined_instruction()) => {
                Err(LACKS.into())
            }
            (_, Some(failure)) => Err(failure.to_string()),
            ([result], None) => result.count(CPU_CYCLES),
            (_, None) => bail!("a loop gave no result"),
        })
    }
}

const LACKS: &str = "the core lacks it";

/// The example as it was written, or else a disassembly.
fn text(timed: &Timed) -> String {
    match timed.form.example().filter(|example| example.opcode == timed.opcode) {
        Some(example) => example.text.into(),
        None => places::Instruction { address: 0, opcode: timed.opcode }.disassembly(),
    }
}

/// By their keys in JSON.
pub fn figures(speed: &Speed) -> [(&'static str, Option<f64>); 3] {
    let rounded = |figure: f64| (100.0 * figure).round() / 100.0;
    // A slow instruction needs more digits.
    let per_cycle = (1000.0 / speed.interval).round() / 1000.0;
    [
        ("latency", speed.latency.map(rounded)),
        ("late", speed.late.map(rounded)),
        ("per_cycle", Some(per_cycle)),
    ]
}

pub fn json(timed: &Timed) -> Json {
    let mut object = json!({"form": timed.form.name(), "instruction": text(timed), "opcode": format!("{:08x}", timed.opcode)});
    match &timed.speed {
        Ok(speed) => {
            for (key, figure) in figures(speed).into_iter().filter(|figure| figure.1.is_some()) {
                object[key] = json!(figure);
            }
        }
        Err(why) => object["reason"] = json!(why),
    }
    object
}

pub fn page(source: Source, core: &Core, all: &[Timed], format: Format) -> String {
    let columns = ["latency", "late", "per cycle"].map(String::from);
    let mut table = Table::of_numbers(vec!["form".into()], columns.into()).followed_by(&["instruction"]);
    let mark = if source == Source::Hardware { "" } else { "~" };
    let mut missing: Vec<(&str, Vec<&str>)> = Vec::new();
    for timed in all {
        match &timed.speed {
            Ok(speed) => {
                let shown = figures(speed)
                    .map(|(_, figure)| json!(figure.map(|figure| format!("{mark}{figure:.2}"))));
                table.push([json!(timed.form.name())].into_iter().chain(shown).chain([json!(text(timed))]));
            }
            Err(why) => match missing.iter_mut().find(|known| known.0 == why) {
                Some((_, forms)) => forms.push(timed.form.name()),
                None => missing.push((why, vec![timed.form.name()])),
            },
        }
    }
    let notes: Vec<String> = missing
        .iter()
        .map(|(why, forms)| format!("note: could not tell {}: {why}", forms.join(", ")))
        .collect();
    table.page(&[report::source_line(source), format!("core {}: {}", core.number, core.cpu)], &notes, format)
}
