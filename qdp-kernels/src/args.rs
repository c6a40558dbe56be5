//! The kernels' arguments.

/// Where to report the first bad row. All zeros means nowhere.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Status {
    pub first_bad_row: u64,
    pub failed: u64,
    pub first_row: u64,
}
