//! The code that one core runs, and the arguments that it gets.

use crate::{
    input::{BadInput, Size, number},
    name::checked_name,
    placement::{ByRank, Given},
};
use alloc::{format, string::String, vec::Vec};
use baremeter_kernels::{CATALOGUE, InvalidValue, Kernel, Parameter, layout::REGION};
use baremeter_pmu::event::*;
use core::{fmt, str::FromStr};

/// What users' code is counted with. Every core has these, and the six counters for one pass.
const DEFAULT_EVENTS: &[Event] =
    &[CPU_CYCLES, INST_RETIRED, L1D_CACHE, L1D_CACHE_REFILL, L2D_CACHE_REFILL, L1D_TLB_REFILL, BR_MIS_PRED];

/// The parameters of an uploaded kernel. Those that are not given are 0, but for `x0`, which is the big region.
pub const INTEGERS: [&str; 8] = ["x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7"];
/// Its floating-point parameters, each a `double` or a `float` in the register of that number. Their values are bits.
pub const DOUBLES: [&str; 8] = ["d0", "d1", "d2", "d3", "d4", "d5", "d6", "d7"];
pub const FLOATS: [&str; 8] = ["s0", "s1", "s2", "s3", "s4", "s5", "s6", "s7"];

const LINUX: &str = "linux";

#[derive(Clone)]
pub enum Program {
    BuiltIn(&'static Kernel),
    /// A function of the last upload. Its value is net of `baseline` and divided by `copies`;
    /// both functions are offsets into the code.
    Uploaded {
        name: String,
        entry: u32,
        baseline: u32,
        copies: u32,
    },
    /// The Linux program of the last upload, or one of the functions in its manifest.
    Linux {
        name: String,
        function: Option<u16>,
    },
}

/// Parameters by name.
pub type Parameters = Vec<(String, u64)>;

/// What a function finds in its registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Arguments {
    /// `x0` to `x7`.
    pub general: [u64; 8],
    /// The bits of `d0` to `d7`.
    pub floats: [u64; 8],
}

impl Arguments {
    /// These from `x0` on, and zeros in all other registers.
    pub fn starting_with(first: &[u64]) -> Self {
        let mut arguments = Self::default();
        arguments.general[..first.len()].copy_from_slice(first);
        arguments
    }
}

/// A program with its parameters.
#[derive(Clone)]
pub struct Invocation {
    pub program: Program,
    /// In order of name.
    pub parameters: Parameters,
    /// The parameters whose values are not known until the cores are.
    pub by_rank: Vec<(&'static str, ByRank)>,
}

/// The built-in kernel with this name.
pub fn built_in(name: &str) -> Result<&'static Kernel, BadInput> {
    let names = CATALOGUE.iter().map(|kernel| kernel.name);
    Kernel::find(name).ok_or_else(|| BadInput::unknown("kernel", name, names))
}

fn check_value(parameter: &Parameter, value: u64) -> Result<(), BadInput> {
    parameter.check(value).map_err(|InvalidValue { problem, nearest_valid }| {
        let nearest: &dyn fmt::Display =
            if parameter.is_size() { &Size(nearest_valid) } else { &nearest_valid };
        bad!("{}={value} {problem}; the nearest valid value is {nearest}", parameter.name)
    })
}

impl Program {
    pub fn name(&self) -> &str {
        match self {
            Self::BuiltIn(kernel) => kernel.name,
            Self::Uploaded { name, .. } | Self::Linux { name, .. } => name,
        }
    }

    /// What its counts are divided by.
    pub fn copies(&self) -> u32 {
        match self {
            Self::BuiltIn(_) | Self::Linux { .. } => 1,
            Self::Uploaded { copies, .. } => *copies,
        }
    }

    pub fn built_in(&self) -> Option<&'static Kernel> {
        match self {
            Self::BuiltIn(kernel) => Some(kernel),
            Self::Uploaded { .. } | Self::Linux { .. } => None,
        }
    }

    pub fn is_linux(&self) -> bool {
        matches!(self, Self::Linux { .. })
    }

    /// Which function of a Linux program is counted, if only one is.
    pub fn function(&self) -> Option<u16> {
        match self {
            Self::Linux { function, .. } => *function,
            Self::BuiltIn(_) | Self::Uploaded { .. } => None,
        }
    }

    /// What is counted unless the user says.
    pub fn default_events(&self) -> &'static [Event] {
        self.built_in().map_or(DEFAULT_EVENTS, |kernel| kernel.events)
    }

    pub fn parameter_names(&self) -> Vec<&'static str> {
        match self {
            Self::BuiltIn(kernel) => kernel.parameters.iter().map(|parameter| parameter.name).collect(),
            Self::Uploaded { .. } => [INTEGERS, DOUBLES, FLOATS].concat(),
            Self::Linux { .. } => Vec::new(),
        }
    }

    /// The parameter that `name` spells in any letter case, if the program has it.
    pub fn parameter(&self, name: &str) -> Option<&'static str> {
        self.parameter_names().into_iter().find(|known| known.eq_ignore_ascii_case(name))
    }
}

/// `name` for a built-in, `name@ENTRY[:BASELINE:COPIES]` for uploaded code, or `name@linux[:FUNCTION]`.
impl FromStr for Program {
    type Err = BadInput;

    fn from_str(word: &str) -> Result<Self, BadInput> {
        let Some((name, place)) = word.split_once('@') else {
            return built_in(word).map(Self::BuiltIn);
        };
        let name = checked_name(name)?;
        if let Some(rest) = place.strip_prefix(LINUX) {
            let function = if rest.is_empty() { None } else { Some(number(rest.trim_start_matches(':'))?) };
            return Ok(Self::Linux { name, function });
        }
        let numbers: Vec<u32> = place.split(':').map(number).collect::<Result<_, _>>()?;
        match numbers[..] {
            [entry] => Ok(Self::Uploaded { name, entry, baseline: 0, copies: 1 }),
            [entry, baseline, copies @ (1..)] => Ok(Self::Uploaded { name, entry, baseline, copies }),
            _ => Err(bad!("expected NAME@ENTRY or NAME@ENTRY:BASELINE:COPIES, not `{word}`")),
        }
    }
}

impl Invocation {
    /// With a built-in's default parameters.
    pub fn new(program: Program) -> Self {
        let defaults = program.built_in().map_or(&[][..], |kernel| kernel.parameters);
        let mut parameters: Parameters = defaults.iter().map(|own| (own.name.into(), own.default)).collect();
        parameters.sort_unstable();
        Self { program, parameters, by_rank: Vec::new() }
    }

    pub fn value_of(&self, parameter: &str) -> Option<u64> {
        self.parameters.iter().find(|(name, _)| name == parameter).map(|&(_, value)| value)
    }

    pub fn set_parameter(&mut self, name: &str, value: Given) -> Result<(), BadInput> {
        let Some(name) = self.program.parameter(name) else {
            let what = format!("parameter of {}", self.program.name());
            return Err(BadInput::unknown(&what, name, self.program.parameter_names()));
        };
        self.by_rank.retain(|&(old, _)| old != name);
        match value {
            Given::Number(number) => self.set_number(name, number)?,
            Given::ByRank(by_rank) => self.by_rank.push((name, by_rank)),
        }
        Ok(())
    }

    fn set_number(&mut self, name: &str, value: u64) -> Result<(), BadInput> {
        let own =
            self.program.built_in().and_then(|kernel| kernel.parameters.iter().find(|own| own.name == name));
        if let Some(parameter) = own {
            check_value(parameter, value)?;
        }
        for (double, float) in DOUBLES.into_iter().zip(FLOATS) {
            let has = |wanted| name == wanted || self.value_of(wanted).is_some();
            if has(double) && has(float) {
                return Err(bad!(
                    "{double} and {float} are one register; the next argument has the next number"
                ));
            }
        }
        self.parameters.retain(|(old, _)| old != name);
        self.parameters.push((name.into(), value));
        self.parameters.sort_unstable();
        Ok(())
    }

    /// With the values that one of so many cores gets.
    pub fn for_rank(&self, rank: usize, ranks: usize) -> Result<Self, BadInput> {
        let mut own = Self { by_rank: Vec::new(), ..self.clone() };
        for &(name, by_rank) in &self.by_rank {
            let value = if by_rank == ByRank::Rank { rank } else { ranks };
            own.set_number(name, value as u64)?;
        }
        Ok(own)
    }

    /// The kernel's registers, on a core whose L1D ways are `way_size` bytes.
    pub fn arguments(&self, way_size: u64) -> Arguments {
        let mut arguments = Arguments::starting_with(&[REGION]);
        if let Program::BuiltIn(kernel) = self.program {
            arguments.general[2] = way_size;
            for (register, parameter) in arguments.general[1..].iter_mut().zip(kernel.parameters) {
                *register = self.value_of(parameter.name).unwrap_or(parameter.default);
            }
            return arguments;
        }
        for (register, name) in arguments.general.iter_mut().zip(INTEGERS) {
            *register = self.value_of(name).unwrap_or(*register);
        }
        for (index, register) in arguments.floats.iter_mut().enumerate() {
            *register = self.value_of(DOUBLES[index]).or(self.value_of(FLOATS[index])).unwrap_or(0);
        }
        arguments
    }
}

/// The program's word, and then a `NAME=VALUE` word for each parameter.
impl fmt::Display for Invocation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.program.name())?;
        match self.program {
            Program::BuiltIn(_) => {}
            Program::Uploaded { entry, baseline, copies, .. } => write!(f, "@{entry}:{baseline}:{copies}")?,
            Program::Linux { function: None, .. } => write!(f, "@{LINUX}")?,
            Program::Linux { function: Some(index), .. } => write!(f, "@{LINUX}:{index}")?,
        }
        for (name, value) in &self.parameters {
            write!(f, " {name}={value}")?;
        }
        for (name, value) in &self.by_rank {
            write!(f, " {name}={value}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::plan::Plan;

    #[test]
    fn parameters_land_in_their_registers() {
        let arguments = |text: &str| text.parse::<Plan>().unwrap().kernel.arguments(0x4000).general;
        assert_eq!(arguments("conflict ways=5")[..3], [0x3_c000_0000, 5, 0x4000]);
        assert_eq!(arguments("mine@64 x7=1K X2=3")[1..], [0, 3, 0, 0, 0, 0, 1024]);
    }
}
