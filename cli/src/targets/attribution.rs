//! The files through which the model gets its hints, and says where its events came from.

use crate::process;
use anyhow::{Context, Result};
use baremeter_model::{
    attribution::Attribution,
    config::{Attribute, Config},
    hints::Hints,
};
use std::path::PathBuf;

#[derive(Clone)]
pub struct AttributionFile {
    attributions: PathBuf,
    hints: PathBuf,
}

impl AttributionFile {
    pub fn new(hints: &Hints) -> Result<Self> {
        let folder = process::scratch()?;
        Ok(Self {
            attributions: process::write_scratch(&folder, "attribution", "")?,
            hints: process::write_scratch(&folder, "hints", hints.encode())?,
        })
    }

    /// Has the model write these events to it.
    pub fn ask_for(&self, attribute: Attribute, config: &mut Config) {
        config.attribute = attribute;
        config.attribution_file = Some(self.attributions.to_string_lossy().into());
        config.hints_file = Some(self.hints.to_string_lossy().into());
    }

    pub fn read(&self) -> Result<Vec<Attribution>> {
        Attribution::decode_all(&fs_err::read(&self.attributions)?)
            .context("the model's account of the places is cut short")
    }
}
