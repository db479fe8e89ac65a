//! The paths of version 0.1.0, which programs outside this repository use. Nothing but re-exports.

pub use crate::{
    measure::{metric, schedule, support},
    platform::{board, fault, geometry, layout, paging},
    protocol::{command, editor, input, reading, request, wire},
};
pub use baremeter_pmu::{cpu, driver as pmu, event};
