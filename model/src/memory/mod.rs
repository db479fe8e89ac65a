//! The caches and what lies behind them. This layer sees physical addresses only, and counts nothing.

mod directory;
mod history;
mod one_set;
mod prefetch;
mod private;
mod result;
mod shared;
mod tags;

pub use baremeter_kernels::layout::LINE;
pub use history::History;
pub use one_set::OneSet;
pub use prefetch::MAX_STREAMS;
pub use private::{Maintenance, PrivateCaches};
pub use result::{AccessResult, CacheEvent, CacheEvents, Served};
pub use shared::{Ram, SharedSide};
pub use tags::{Line, MAX_WAYS};

pub fn line_of(address: u64) -> Line {
    (address / LINE) as Line
}
