//! The file in which the model says where events came from.

use crate::process;
use anyhow::{Context, Result};
use baremeter_model::{
    attribution::Attribution,
    config::{Attribute, Config},
};
use std::path::PathBuf;

#[derive(Clone)]
pub struct AttributionFile(PathBuf);

impl AttributionFile {
    pub fn new() -> Result<Self> {
        process::write_scratch(&process::scratch()?, "attribution", "").map(Self)
    }

    /// Has the model write these events to it.
    pub fn ask_for(&self, attribute: Attribute, config: &mut Config) {
        config.attribute = attribute;
        config.attribution_file = Some(self.0.to_string_lossy().into());
    }

    pub fn read(&self) -> Result<Vec<Attribution>> {
        Attribution::decode_all(&fs_err::read(&self.0)?)
            .context("the model's account of the places is cut short")
    }
}
