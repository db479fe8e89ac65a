//! The decisions behind a measurement. None of them touches hardware, so all are tested on the host.

pub mod cleaning;
pub mod failure;
pub mod linearity;
pub mod long_counts;
pub mod outcome;
pub mod pace;
pub mod period;
pub mod regions;
pub mod repeatability;
pub mod retake;
pub mod schedule;
pub mod support;
pub mod task;
pub mod unwind;
