//! The decisions behind a measurement: what a core can count, and which events share a pass.

pub mod linearity;
pub mod metric;
#[doc(hidden)]
pub mod outcome;
pub mod schedule;
pub mod support;

#[doc(hidden)]
pub mod caveat;
#[doc(hidden)]
pub mod label;
#[doc(hidden)]
pub mod meeting;
#[doc(hidden)]
pub mod repeatability;
#[doc(hidden)]
pub mod shortcut;
