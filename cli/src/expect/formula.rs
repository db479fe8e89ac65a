//! Arithmetic over a result's events and parameters and its core's caches.

use crate::{arguments::Argument, expression::Expression, log::Measurement};
use baremeter_kernels::CATALOGUE;
use baremeter_pmu::event::TABLE;
use baremeter_protocol::{
    bad,
    event::EventKey,
    geometry::Cache,
    input::BadInput,
    program::{DOUBLES, FLOATS, INTEGERS},
};

/// The longest formula, which also bounds its nesting.
const MAX_LENGTH: usize = 256;

type Property = fn(Cache) -> u64;

/// Each name of a cache's property, with the cache's level from 0.
const GEOMETRY: &[(&str, usize, Property)] = &[
    ("l1d_size", 0, |cache| cache.size),
    ("l1d_ways", 0, |cache| cache.ways),
    ("l1d_sets", 0, Cache::sets),
    ("line_size", 0, |cache| cache.line),
    ("l2_size", 1, |cache| cache.size),
    ("l2_ways", 1, |cache| cache.ways),
    ("l3_size", 2, |cache| cache.size),
    ("l3_ways", 2, |cache| cache.ways),
];

enum Variable {
    Event(EventKey),
    Parameter(&'static str),
    Geometry(usize, Property),
}

pub struct Formula {
    pub text: String,
    expression: Expression<Variable>,
}

fn variable(name: &str) -> Result<Variable, BadInput> {
    let parameters = CATALOGUE
        .iter()
        .flat_map(|kernel| kernel.parameters.iter())
        .map(|own| own.name)
        .chain(INTEGERS)
        .chain(["x0"])
        .chain(DOUBLES)
        .chain(FLOATS);
    if let Some(&(_, level, property)) = GEOMETRY.iter().find(|known| known.0.eq_ignore_ascii_case(name)) {
        return Ok(Variable::Geometry(level, property));
    }
    if let Some(parameter) = parameters.clone().find(|known| known.eq_ignore_ascii_case(name)) {
        return Ok(Variable::Parameter(parameter));
    }
    let known = GEOMETRY
        .iter()
        .map(|known| known.0)
        .chain(parameters)
        .chain(TABLE.iter().map(|info| info.name))
        .chain(EventKey::names());
    name.parse()
        .map(Variable::Event)
        .map_err(|_| BadInput::unknown("event, parameter or cache property", name, known))
}

impl Formula {
    pub fn new(text: &str) -> Result<Self, BadInput> {
        if text.len() > MAX_LENGTH {
            return Err(bad!("the formula is longer than {MAX_LENGTH} characters"));
        }
        if let Some(odd) = text.chars().find(|&c| !c.is_ascii_alphanumeric() && !" _.,+-*/()".contains(c)) {
            return Err(bad!(
                "{odd:?} cannot be in a formula, which has numbers, names, + - * / ( ), min(a, b) and max(a, b)"
            ));
        }
        Ok(Self { text: text.trim().into(), expression: Expression::parse(text, variable)? })
    }

    pub fn events(&self) -> impl Iterator<Item = EventKey> {
        self.expression.names().into_iter().filter_map(|variable| match variable {
            Variable::Event(event) => Some(*event),
            _ => None,
        })
    }

    /// Its value for a result on a core with these caches, or why it has none.
    pub fn evaluate(&self, result: &Measurement, caches: &[Cache]) -> Result<f64, String> {
        let value = |variable: &Variable| match *variable {
            Variable::Event(event) => result.count(event),
            Variable::Parameter(name) => result
                .parameter(name)
                .map(Argument::as_f64)
                .ok_or_else(|| format!("the kernel has no parameter {name}")),
            Variable::Geometry(level, property) => caches
                .get(level)
                .map(|&cache| property(cache) as f64)
                .ok_or_else(|| format!("the core has no L{} cache", level + 1)),
        };
        self.expression.evaluate(&value).map_err(|undefined| undefined.explain(&self.text))
    }
}
