//! QDP's CUDA kernels as one fatbin, and the structs that they take.

pub mod args;

/// The compiled kernels. It is empty in a build without CUDA.
pub static FATBIN: &[u8] = &[];

/// The CUDA that a driver must run to load [`FATBIN`], as 1000 * major + 10 * minor.
pub const CUDA_VERSION: i32 = 0;
