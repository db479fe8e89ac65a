//! Finds the latency and the throughput of instructions, and the rows of a core file that would give them.

use super::loops::{self, Instruction};
use anyhow::Result;
use baremeter_model::{
    isa::Form,
    profile::{PipeUse, Profile},
};
use baremeter_protocol::program::Program;

/// So many instructions' loops go into one upload.
const BATCH: usize = 16;
/// A figure that is within this share of what the base gives leaves the base's row as it is.
const CLOSE: f64 = 0.07;

/// Whatever runs code and counts its cycles.
pub trait Stopwatch {
    fn load(&mut self, code: &[u32]) -> Result<()>;

    /// The cycles of a function of that code. The inner error says why there are none.
    fn cycles(&mut self, program: Program) -> Result<Result<f64, String>>;
}

/// In cycles for each instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Speed {
    /// From the start of one to that of the next, if none waits for another.
    pub interval: f64,
    /// `None` if it cannot wait for itself.
    pub latency: Option<f64>,
    /// From a late source, if it has one.
    pub late: Option<f64>,
}

pub struct Timed {
    pub opcode: u32,
    pub form: Form,
    pub speed: Result<Speed, String>,
}

/// The example of each form that a loop can have.
pub fn examples() -> Vec<u32> {
    let opcodes = Form::ALL.iter().filter_map(|form| Some(form.example()?.opcode));
    opcodes.filter(|&opcode| Instruction::new(opcode).is_ok()).collect()
}

/// The functions that time one instruction.
struct Loops {
    independent: Program,
    chain: Option<Program>,
    late_chain: Option<Program>,
}

fn add_loops(code: &mut Vec<u32>, instruction: &Instruction) -> Loops {
    let mut add = |body: loops::Body| {
        let [baseline, entry] = [1, 2].map(|halves| {
            // Both start a line, so that they are fetched alike.
            code.resize(code.len().next_multiple_of(16), 0);
            let offset = 4 * code.len() as u32;
            code.extend(instruction.function(&body, halves));
            offset
        });
        Program::Uploaded {
            name: instruction.form().name().into(),
            entry,
            baseline,
            copies: loops::INSTRUCTIONS,
        }
    };
    Loops {
        independent: add(instruction.independent()),
        chain: instruction.chain().map(&mut add),
        late_chain: instruction.late_chain().map(&mut add),
    }
}

fn run(
    stopwatch: &mut dyn Stopwatch,
    Loops { independent, chain, late_chain }: Loops,
) -> Result<Result<Speed, String>> {
    let interval = match stopwatch.cycles(independent)? {
        Ok(cycles) if cycles > 0.0 => cycles,
        Ok(_) => return Ok(Err("it took no cycles".into())),
        Err(why) => return Ok(Err(why)),
    };
    let mut of_chain = |chain: Option<Program>| -> Result<Option<f64>> {
        Ok(chain.map(|chain| stopwatch.cycles(chain)).transpose()?.and_then(Result::ok))
    };
    Ok(Ok(Speed { interval, latency: of_chain(chain)?, late: of_chain(late_chain)? }))
}

pub fn time(stopwatch: &mut dyn Stopwatch, opcodes: &[u32]) -> Result<Vec<Timed>> {
    let mut timed = Vec::new();
    for batch in opcodes.chunks(BATCH) {
        let instructions: Vec<_> = batch
            .iter()
            .map(|&opcode| Instruction::new(opcode))
            .collect::<Result<_, _>>()
            .map_err(anyhow::Error::msg)?;
        let mut code = Vec::new();
        let all: Vec<Loops> =
            instructions.iter().map(|instruction| add_loops(&mut code, instruction)).collect();
        stopwatch.load(&code)?;
        for ((&opcode, instruction), loops) in batch.iter().zip(&instructions).zip(all) {
            timed.push(Timed { opcode, form: instruction.form(), speed: run(stopwatch, loops)? });
        }
    }
    Ok(timed)
}

fn is_close(one: f64, other: f64) -> bool {
    (one - other).abs() <= CLOSE * other
}

/// The lines of a core file that give a form this interval. The base's busiest operation changes, on its own
/// pipes if that comes close, and else on as many as do.
fn pipe_lines(form: Form, interval: f64, base: &Profile) -> Vec<String> {
    let name = form.name();
    let table = &base.table;
    let share = |one: &PipeUse| one.cycles as f64 / table.sets[&one.set].len() as f64;
    let mut uses = table.row(form).pipes.clone();
    let busiest =
        (0..uses.len()).rev().max_by(|&one, &other| share(&uses[one]).total_cmp(&share(&uses[other])));
    let mut set = busiest.map_or(name.into(), |index| uses.remove(index).set);
    let mut pipes = table.sets.get(&set).cloned().unwrap_or_default();
    let cycles_on = |pipes: usize| (interval * pipes as f64).round().clamp(1.0, 500.0);
    let error = |&pipes: &usize| (cycles_on(pipes) / pipes as f64 / interval - 1.0).abs();
    let mut lines = Vec::new();
    if pipes.is_empty() || error(&pipes.len()) > CLOSE {
        let count = (1..=16).find(|count| error(count) <= CLOSE).unwrap_or(16);
        pipes.extend((pipes.len()..count).map(|index| format!("{set:.16}_{index}")));
        pipes.truncate(count);
        set = format!("{set:.16}_of_{count}");
        lines.push(format!("sets.{set} = \"{}\"\n", pipes.join(" ")));
    }
    // Its other operations must not be slower.
    for other in &mut uses {
        other.cycles = other.cycles.min((interval * table.sets[&other.set].len() as f64) as u64);
    }
    uses.retain(|other| other.cycles > 0);
    let changed = PipeUse { set, cycles: cycles_on(pipes.len()) as u64 };
    uses.insert(busiest.unwrap_or(0).min(uses.len()), changed);
    let text: Vec<String> = uses.iter().map(PipeUse::to_string).collect();
    lines.push(format!("forms.{name}.pipes = \"{}\"\n", text.join(" ")));
    let slots = ((interval * base.timing.width as f64).round() as u64).max(1);
    if slots < table.row(form).slots {
        lines.push(format!("forms.{name}.slots = {slots}\n"));
    }
    lines
}

/// The lines of a core file that has `base`, for what was measured of the forms' examples.
pub fn core_file_lines(timed: &[Timed], base: &Profile) -> Vec<String> {
    let speeds = || timed.iter().filter_map(|one| Some((one.form, *one.speed.as_ref().ok()?)));
    let of_plain_load = speeds().find(|one| one.0 == Form::Load).and_then(|one| one.1.latency);
    // No instruction is faster than the core is wide, so such a figure says nothing of its pipes.
    let fastest = speeds().map(|one| one.1.interval).fold(f64::INFINITY, f64::min);
    let mut lines: Vec<String> = Vec::new();
    for (form, speed) in speeds() {
        let row = base.table.row(form);
        let of_base = base.table.interval(form).max(row.slots as f64 * fastest);
        // A chain cannot beat the interval, so one that only equals it shows no more than an upper limit.
        let figure = |measured: f64, of_base: u64| {
            let cycles = measured.round() as u64;
            if is_close(measured, speed.interval) { cycles.min(of_base) } else { cycles }
        };
        let cache = if form.is_load() { of_plain_load.map(|cycles| cycles.round() as u64) } else { Some(0) };
        if let (Some(measured), Some(cache)) = (speed.latency, cache) {
            // An address from a load is never needed early.
            let more = if form.is_load() { cache } else { row.early };
            let latency = figure(measured, row.latency + more).saturating_sub(more);
            lines.push(format!("forms.{}.latency = {latency}\n", form.name()));
        }
        if let Some(measured) = speed.late {
            let late = figure(measured, row.late.unwrap_or(u64::MAX));
            lines.push(format!("forms.{}.late = {late}\n", form.name()));
        }
        if !is_close(speed.interval, of_base) {
            for line in pipe_lines(form, speed.interval, base) {
                if !lines.contains(&line) {
                    lines.push(line);
                }
            }
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use baremeter_model::profile::built_in_names;

    #[test]
    fn any_interval_of_any_form_can_be_written_on_any_base() {
        for name in built_in_names() {
            let base = Profile::named(name).unwrap();
            for form in [
                Form::Hint,
                Form::Integer,
                Form::Divide64,
                Form::LoadInterleaved64,
                Form::Table3,
                Form::Root32,
            ] {
                for interval in [0.17, 0.33, 0.75, 1.0, 2.5, 33.0] {
                    let text = format!("base = '{name}'\n{}", pipe_lines(form, interval, &base).concat());
                    let written = Profile::from_file("a", &text).unwrap().table.interval(form);
                    assert!(is_close(written, interval), "{text} gives {written}, not {interval}");
                }
            }
        }
    }
}
