//! The kernels that run a circuit with channels. Each does what its namesake in qdp-kernels/cuda/mixed does. The unsafe
//! functions need valid addresses, as `../addresses.rs` describes.

mod group;
mod pass;
mod rows;
mod stage;
mod transfers;
mod whole;
mod window;

use super::lanes::Wide;
use super::pass::amplitude_cost;
use super::readout;
use crate::base::dtype::Precision;
use crate::base::error::Result;
use crate::compiler::{Direction, MixedKernel, MixedTables, Tables};

/// The time that a row takes, counted in amplitudes written.
pub(super) fn row_cost(tables: &MixedTables, direction: Direction) -> usize {
    let of_passes: usize = tables.passes().map(|pass| amplitude_cost(pass.stages.len(), direction)).sum();
    (of_passes << tables.address_bits) + transfers::row_cost(tables)
}

/// Gives the index of the first bad row that the kernel met.
pub(super) unsafe fn launch(all: &Tables, direction: Direction, kernel: &MixedKernel) -> Result<Option<usize>> {
    let tables = all.mixed.as_ref().expect("only a mixed state has such kernels");
    // SAFETY: the caller's promise is passed on.
    unsafe {
        match tables.precision {
            Precision::Float32 => launch_in::<f32>(all, tables, direction, kernel),
            Precision::Float64 => launch_in::<f64>(all, tables, direction, kernel),
        }
    }
}

unsafe fn launch_in<T: Wide>(
    all: &Tables,
    tables: &MixedTables,
    direction: Direction,
    kernel: &MixedKernel,
) -> Result<Option<usize>> {
    // SAFETY: the caller's promise is passed on.
    unsafe {
        match kernel {
            MixedKernel::Transfers(args) => transfers::run::<T>(all, tables, direction, args),
            MixedKernel::Pass(args, _) => pass::run::<T>(tables, direction, args).map(|()| None),
            MixedKernel::Unfold(args) => whole::unfold::<T>(direction, args).map(|()| None),
            MixedKernel::Sum(args) => readout::sum::<T>(args).map(|()| None),
            MixedKernel::Normalize(args) => whole::normalize(direction, args),
        }
    }
}
