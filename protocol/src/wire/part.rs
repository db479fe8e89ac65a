//! The record that makes a run one part of a larger measurement: one benchmark of a suite, on one core.

use super::Fields;
use crate::{
    input::{BadInput, number},
    name::checked_name,
};
use alloc::{format, string::String};
use core::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    /// It is this one, from 1, of so many that one command has written. By these a reader finds a lost run.
    pub step: u32,
    pub steps: u32,
    /// Its place in the whole suite, of which that command may have run one shard.
    pub order: u32,
    /// The name of its modelled core, or else a word for its kind of target.
    pub target: String,
    pub bench: Option<String>,
}

impl Part {
    /// A reader that did not know it would judge a suite by its last benchmark, so it is an essential record.
    pub(super) const KIND: &str = "!part";

    pub(super) fn read(fields: &Fields) -> Result<Self, BadInput> {
        Ok(Self {
            step: number(fields.get("step")?)?,
            steps: number(fields.get("of")?)?,
            order: number(fields.get("order")?)?,
            target: checked_name(fields.get("target")?)?,
            bench: fields.optional("bench", checked_name)?,
        })
    }

    pub fn title(&self, with_target: bool) -> String {
        match &self.bench {
            Some(bench) if with_target => format!("{bench} on {}", self.target),
            Some(bench) => bench.clone(),
            None => self.target.clone(),
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { step, steps, order, target, bench } = self;
        write!(f, "{} step={step} of={steps} order={order} target={target}", Self::KIND)?;
        match bench {
            Some(bench) => write!(f, " bench={bench}"),
            None => Ok(()),
        }
    }
}
