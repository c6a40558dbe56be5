//! QDP's CUDA kernels as fatbins, and the structs that they take.
//!
//! This crate serves `qdp-core`, which alone knows the kernels' names and grids. Programs should use that crate,
//! since everything here changes with the kernels.

pub mod args;
pub mod chains;
pub mod circuit;
pub mod fields;
mod functions;
pub mod gemm;
pub mod matrix;
pub mod mixed;
pub mod parts;
pub mod readout;

/// The driver reads a fatbin's header in 8-byte words.
#[repr(C, align(8))]
struct Aligned<Bytes: ?Sized>(Bytes);

macro_rules! fatbin {
    ($name:literal) => {{
        const ALIGNED: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".fatbin")));
        &ALIGNED.0
    }};
}

/// Each source's compiled kernels, and their names. They are empty in a build without CUDA.
pub static MODULES: &[Module] = BUILT.2;

type Module = (&'static [u8], &'static [&'static str]);

const BUILT: (i32, i32, &[Module]) = include!(concat!(env!("OUT_DIR"), "/built.rs"));

/// The CUDA that a driver must run to load the kernels, as 1000 * major + 10 * minor.
pub const CUDA_VERSION: i32 = BUILT.0;

/// The oldest card that the kernels run on, as 10 * major + minor of its compute capability.
pub const OLDEST_ARCHITECTURE: i32 = BUILT.1;
