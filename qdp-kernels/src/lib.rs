//! QDP's CUDA kernels as one fatbin, and the structs that they take.

pub mod args;

/// The driver reads a fatbin's header in 8-byte words.
#[repr(C, align(8))]
struct Aligned<Bytes: ?Sized>(Bytes);

static ALIGNED: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/kernels.fatbin")));

/// The compiled kernels. It is empty in a build without CUDA.
pub static FATBIN: &[u8] = &ALIGNED.0;

const BUILT: (i32, i32, &[&str]) = include!(concat!(env!("OUT_DIR"), "/built.rs"));

/// The CUDA that a driver must run to load [`FATBIN`], as 1000 * major + 10 * minor.
pub const CUDA_VERSION: i32 = BUILT.0;

/// The oldest card that the kernels run on, as 10 * major + minor of its compute capability.
pub const OLDEST_ARCHITECTURE: i32 = BUILT.1;

/// The name of each kernel.
pub const NAMES: &[&str] = BUILT.2;
