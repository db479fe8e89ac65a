//! The keys `pipes.KIND` and `cycles.CLASS`, which give one figure to a whole class of forms. Core files had only
//! these before they had rows, and they mean what they meant then: an instruction of the class is one
//! operation, on pipes that only its kind uses.

use super::{FormTable, PipeUse, keys::Kind};
use crate::isa::Form::{self, *};
use baremeter_protocol::{bad, input::BadInput};
use std::ops::RangeInclusive;

/// In the order in which they are applied, and in which a file's checksum has them.
pub const KEYS: [&str; 22] = [
    "pipes.integer",
    "pipes.multiply",
    "pipes.vector",
    "pipes.load",
    "pipes.store",
    "pipes.branch",
    "cycles.integer",
    "cycles.shifted",
    "cycles.multiply32",
    "cycles.multiply64",
    "cycles.divide32",
    "cycles.divide64",
    "cycles.float_add",
    "cycles.float_multiply",
    "cycles.fused",
    "cycles.float_divide32",
    "cycles.float_divide64",
    "cycles.vector",
    "cycles.vector_multiply",
    "cycles.crypto",
    "cycles.transfer",
    "cycles.vector_load",
];

struct Class {
    name: &'static str,
    /// Of pipe.
    kind: &'static str,
    forms: &'static [RangeInclusive<Form>],
}

const fn class(name: &'static str, kind: &'static str, forms: &'static [RangeInclusive<Form>]) -> Class {
    Class { name, kind, forms }
}

const CLASSES: [Class; 19] = [
    class("integer", "integer", &[Zero..=AddScaled, LogicShifted..=TestShifted]),
    class("shifted", "multiply", &[AddShifted..=AddShifted, BitInsert..=BitInsert, SveCount..=SveWhile]),
    class("multiply32", "multiply", &[Multiply32..=MultiplyAdd32, Crc..=Crc]),
    class("multiply64", "multiply", &[Multiply64..=MultiplyHigh]),
    class("divide32", "multiply", &[Divide32..=Divide32]),
    class("divide64", "multiply", &[Divide64..=Divide64]),
    class("float_add", "vector", &[Float..=FloatSelect, SveOrderedSum..=SveOrderedSum]),
    class("float_multiply", "vector", &[FloatMultiply..=FloatMultiplyQ, Convert..=Convert8]),
    class("fused", "vector", &[Fused..=FusedLaneQ]),
    class("float_divide32", "vector", &[FloatDivide32..=FloatDivide32Q, Root32..=Root32Q]),
    class("float_divide64", "vector", &[FloatDivide64..=FloatDivide64Q, Root64..=Root64Q]),
    class("vector", "vector", &[VectorZero..=Table4, SveCompare..=SveReduce, SveDivide..=SveDivide]),
    class("vector_multiply", "vector", &[VectorMultiply..=Dot]),
    class("crypto", "vector", &[Polynomial..=Sm4]),
    class("transfer", "vector", &[ToVector..=ConvertFromVector]),
    class("vector_load", "load", &[LoadVector..=LoadInterleaved64, SveLoad..=SveGather]),
    class("load", "load", &[Load..=Atomic]),
    class("store", "store", &[Store..=StoreInterleaved64, SveStore..=SveScatter]),
    class("branch", "branch", &[Branch..=Branch]),
];

impl Class {
    fn named(name: &str) -> &'static Self {
        CLASSES.iter().find(|class| class.name == name).expect("each key has its class")
    }

    fn forms(&self) -> impl Iterator<Item = Form> {
        Form::ALL.iter().copied().filter(|form| self.forms.iter().any(|range| range.contains(form)))
    }

    /// One operation on `set`. Above 1, only one of the class can start in `interval` cycles.
    fn pipes(&self, table: &mut FormTable, set: &str, interval: u64) -> Vec<PipeUse> {
        let mut pipes = vec![PipeUse { set: set.into(), cycles: 1 }];
        if interval > 1 {
            let unit = format!("{}_unit", self.name);
            table.sets.insert(unit.clone(), vec![unit.clone()]);
            pipes.push(PipeUse { set: unit, cycles: interval });
        }
        pipes
    }
}

fn set_pipes(table: &mut FormTable, kind: &str, count: u64) {
    let set = format!("any_{kind}");
    table.sets.insert(set.clone(), (0..count).map(|index| format!("{kind}_{index}")).collect());
    for class in CLASSES.iter().filter(|class| class.kind == kind) {
        for form in class.forms() {
            // What held its pipe for several cycles, such as a divide, still does.
            let interval = table.interval(form) as u64;
            table.rows[form as usize].pipes = class.pipes(table, &set, interval);
        }
    }
}

fn set_cycles(table: &mut FormTable, class: &Class, latency: u64, interval: u64) {
    let plainest = match class.kind {
        "integer" => Integer,
        "multiply" => Multiply32,
        _ => Vector,
    };
    let Some(PipeUse { set, .. }) = table.row(plainest).pipes.first().cloned() else { return };
    for form in class.forms() {
        let pipes = class.pipes(table, &set, interval);
        let row = &mut table.rows[form as usize];
        row.latency = latency;
        row.early = 0;
        row.pipes = pipes;
    }
    // The addition at the end of a multiply-and-add takes as long as any other.
    let sums: &[Form] = match class.name {
        "integer" => &[MultiplyAdd32, MultiplyAdd64],
        "float_add" => &[Fused, FusedQ, FusedLaneQ],
        _ => &[],
    };
    for &form in sums {
        table.rows[form as usize].late = Some(latency);
    }
}

/// Applies one of [`KEYS`]. Returns its value as the file's checksum has it.
pub fn set(table: &mut FormTable, key: &str, text: &str) -> Result<String, BadInput> {
    let read = |range: RangeInclusive<u64>, text| range.read(text).map_err(|why| bad!("{key}: {why}"));
    match key.split_once('.').expect("each key has a table") {
        ("pipes", kind) => {
            let count = read(1..=16, text)?;
            set_pipes(table, kind, count);
            Ok(count.to_string())
        }
        (_, "vector_load") => {
            let cycles = read(0..=100, text)?;
            for form in Class::named("vector_load").forms() {
                table.rows[form as usize].latency = cycles;
            }
            Ok(cycles.to_string())
        }
        (_, class) => {
            // A file's `[20, 20]` comes here as `20:20`.
            let (latency, interval) = text.split_once(':').unwrap_or((text, "1"));
            let latency = read(1..=500, latency)?;
            let interval = read(1..=500, interval)?;
            set_cycles(table, Class::named(class), latency, interval);
            Ok(format!("{latency}:{interval}"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::{Profile, built_in_names};

    #[test]
    fn each_form_that_takes_a_pipe_is_in_one_class() {
        for &form in Form::ALL {
            let classes = CLASSES.iter().filter(|class| class.forms().any(|own| own == form)).count();
            let has_none = matches!(form, Hint | Barrier | Restart | Authenticate | Writeback);
            assert_eq!(classes, usize::from(!has_none), "{form:?}");
        }
    }

    #[test]
    fn the_largest_figures_that_a_file_could_have_still_fit_every_base() {
        let line = |key: &&str| match *key {
            "cycles.vector_load" => format!("{key} = 100\n"),
            _ if key.starts_with("pipes") => format!("{key} = 16\n"),
            _ => format!("{key} = [500, 500]\n"),
        };
        for base in built_in_names() {
            let text = format!("base = '{base}'\n{}", KEYS.iter().map(line).collect::<String>());
            let table = Profile::from_file("a", &text).unwrap().table;
            assert_eq!([table.interval(Load), table.interval(Aes)], [1.0 / 16.0, 500.0], "{base}");
        }
    }
}
