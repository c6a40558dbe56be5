//! Compiles a circuit as a program of *parts*: circuits without channels, whose read-outs make up its own.

mod channels;
mod emit;
mod ends;
pub(super) mod postselection;
pub(super) mod trajectories;
mod unravel;
