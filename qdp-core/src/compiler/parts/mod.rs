//! Compiles a circuit as a program of *parts*: other programs, whose read-outs make up its own.

mod channels;
pub(super) mod cones;
mod emit;
mod ends;
pub(super) mod postselection;
pub(super) mod trajectories;
mod unravel;
