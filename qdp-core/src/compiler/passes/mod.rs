//! The compiler's passes, which [`compile`](super::compile) puts in order. Each file opens with an example, which is
//! also its first test.

pub(super) mod chain;
pub(super) mod decompose;
pub(super) mod differentiate;
pub(super) mod emit;
#[cfg(test)]
mod examples;
pub(super) mod expand;
pub(super) mod fuse;
pub(super) mod group;
pub(super) mod lay_out;
mod levels;
pub(super) mod map_addresses;
mod matrices;
pub(super) mod schedule;
#[cfg(test)]
mod simulate;
mod two_level;
pub(super) mod words;
