//! Compiles a circuit as a program of *parts*: other programs, whose read-outs make up its own.

mod channels;
pub(super) mod cones;
mod emit;
mod ends;
mod feeding;
pub(super) mod postselection;
pub(super) mod trajectories;
mod unravel;

pub(super) use self::cones::WordsOfCone;
pub(super) use self::ends::words_of;
pub(super) use self::feeding::{Feeding, plan_of_part};
