//! What every other layer uses: errors, number types, threads, interruption and profiling.

pub mod dtype;
pub mod error;
pub mod estimate;
pub mod interrupt;
pub mod numbers;
pub mod profile;
pub mod random;
pub mod threads;
pub mod turns;
