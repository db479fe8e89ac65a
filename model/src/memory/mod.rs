//! The caches and what lies behind them. This layer sees physical addresses only, and counts nothing.

mod directory;
mod one_set;
mod outcome;
mod prefetch;
mod private;
mod shared;
mod tags;

pub use baremeter_kernels::layout::LINE;
pub use one_set::OneSet;
pub use outcome::{Effect, Effects, Outcome, Served};
pub use prefetch::MAX_STREAMS;
pub use private::{Maintenance, PrivateCaches};
pub use shared::{Ram, SharedSide};
pub use tags::{Line, MAX_WAYS};

pub fn line_of(address: u64) -> Line {
    (address / LINE) as Line
}
