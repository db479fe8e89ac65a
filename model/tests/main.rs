//! The model without an emulator: hand-made traces, and the real driver on the modelled PMU.

mod cold_cache;
mod driver;
mod guest;
mod replay;
