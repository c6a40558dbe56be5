//! Names that programs may have been written against, and that QDP itself has no use for.

use crate::args::{PRECHECK_ROWS_PER_THREAD, Precheck};

#[deprecated = "this holds only the encodings' kernels"]
pub static FATBIN: &[u8] = crate::MODULES[0].0;

#[deprecated = "use `Precheck`"]
pub type Screen = Precheck;

#[deprecated = "use `PRECHECK_ROWS_PER_THREAD`"]
pub const SCREEN_ROWS_PER_THREAD: usize = PRECHECK_ROWS_PER_THREAD;

#[deprecated = "the kernel takes `SumPartials`"]
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Sum {
    pub parts: u64,
    pub sums: u64,
    pub count: u64,
    pub parts_per_row: u32,
    pub terms: u32,
    pub group_bits: u32,
}
