//! `--asm`: two functions, with N and 2N copies of the text. Their difference is N copies and
//! nothing else, whatever the call and `--init` cost. A third has no copy, and shows whether the first
//! N cost as much; `measure::linearity` says why they may not.

use super::{Builder, Job, Unit, c::has_directive, input::Compiled};
use anyhow::Result;
use baremeter_protocol::{bad, program::Program};
use std::sync::Arc;

pub const MAX_UNROLL: u32 = 100_000;
const NAME: &str = "asm";

#[derive(Clone)]
pub struct Snippet {
    pub text: String,
    pub init: String,
    pub copies: u32,
}

impl Snippet {
    /// Each one's name and number of copies, in the order in which they are linked.
    fn functions(&self) -> [(&'static str, u32); 3] {
        [("once", self.copies), ("twice", 2 * self.copies), ("bare", 0)]
    }

    /// The return address waits in a system register, so the snippet may use x30 and no data is touched.
    fn function(&self, name: &str, copies: u32) -> String {
        let Self { text, init, .. } = self;
        format!(
            ".text\n.balign 64\n.global {name}\n{name}:\nmsr tpidr_el0, x30\n{name}_init:\n{init}\n\
             {name}_copies:\n.rept {copies}\n{text}\n.endr\n{name}_end:\nmrs x30, tpidr_el0\nret\n.ltorg\n"
        )
    }

    pub fn build(self, builder: &mut Builder) -> Result<Job> {
        if self.text.trim().is_empty() {
            return Err(bad!("--asm is empty").into());
        }
        if has_directive(&self.text, false) || has_directive(&self.init, false) {
            return Err(bad!("a snippet is not preprocessed; use .if and .equ, or a .S file").into());
        }
        let source = self.functions().map(|(name, copies)| self.function(name, copies)).concat();
        let linked = builder.assembly("--asm", &source).map_err(|error| {
            // Each part by itself gives its message once, with its own line numbers.
            let alone = |option, text: &str| Compiled::from_assembly(option, text).err();
            alone("--init", &self.init).or_else(|| alone("--asm", &self.text)).unwrap_or(error)
        })?;
        let baseline = linked.unit.function("once")?;
        let entry = linked.unit.function("twice")?;
        let mut plan =
            linked.plan(Program::Uploaded { name: NAME.into(), entry, baseline, copies: self.copies });
        let mut unit = linked.unit;
        plan.bare = Some(unit.function("bare")?);
        unit.snippet = Some(self);
        Ok(Job { plan, unit: Some(Arc::new(unit)) })
    }

    /// Of the function that holds `offset`: where `--init` starts, where its copies start and end, and their number.
    fn layout(&self, unit: &Unit, offset: u32) -> Option<([u32; 3], u32)> {
        let has_begun = |(name, _): &(&str, u32)| unit.symbol(name).is_some_and(|start| start <= offset);
        let (function, copies) = self.functions().into_iter().rfind(has_begun)?;
        let [init, start, end] =
            ["init", "copies", "end"].map(|label| unit.symbol(&format!("{function}_{label}")));
        Some(([init?, start?, end?], copies))
    }

    pub(super) fn in_first_copy(&self, unit: &Unit, offset: u32) -> Option<u32> {
        let ([_, start, end], copies) =
            self.layout(unit, offset).filter(|([_, start, end], _)| (*start..*end).contains(&offset))?;
        Some(unit.symbol("once_copies")? + (offset - start).checked_rem((end - start) / copies)?)
    }

    /// Which instruction lies at `offset`, from the label at or before it.
    pub(super) fn place(&self, unit: &Unit, offset: u32) -> Option<String> {
        let ([init, start, end], copies) = self.layout(unit, offset)?;
        let (option, text, start, length) = match (init, start, end) {
            (init, start, _) if (init..start).contains(&offset) => ("--init", &self.init, init, start - init),
            (_, start, end) if (start..end).contains(&offset) => {
                ("--asm", &self.text, start, (end - start) / copies)
            }
            _ => return None,
        };
        let copy = (offset - start).checked_div(length)?;
        let within = (offset - start) % length;
        let statements: Vec<&str> =
            text.split([';', '\n']).map(str::trim).filter(|statement| !statement.is_empty()).collect();
        let quoted = statements
            .get(within as usize / 4)
            .filter(|_| statements.len() == length as usize / 4)
            .map(|statement| format!(" `{statement}`"));
        Some(format!(
            "instruction {}{} of {option} (+{within:#x}), copy {}",
            within / 4 + 1,
            quoted.unwrap_or_default(),
            copy + 1
        ))
    }
}
