//! QDP's CUDA kernels as one fatbin, and the structs that they take.

pub mod args;

/// The driver reads a fatbin's header in 8-byte words.
#[repr(C, align(8))]
struct Aligned<Bytes: ?Sized>(Bytes);

static ALIGNED: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/kernels.fatbin")));

/// The compiled kernels. It is empty in a build without CUDA.
pub static FATBIN: &[u8] = &ALIGNED.0;

/// The CUDA that a driver must run to load [`FATBIN`], as 1000 * major + 10 * minor.
pub const CUDA_VERSION: i32 = include!(concat!(env!("OUT_DIR"), "/cuda_version.rs"));
