//! On which stream a call runs, and how it treats bad rows.

use std::ffi::c_void;

use crate::base::error::{Result, invalid};

/// A CUDA stream that someone else owns. The default is the legacy default stream.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stream(pub(crate) usize);

impl Stream {
    /// Borrows a `CUstream` or `cudaStream_t`.
    ///
    /// # Safety
    /// The handle must name a stream of the GPU that it is used with, for as long as it is used.
    pub unsafe fn from_raw(handle: *mut c_void) -> Result<Self> {
        // 0, 1 and 2 name the default streams. No other handle points into the first page.
        match handle.expose_provenance() {
            handle @ 3..4096 => Err(invalid!("{handle} is not a CUDA stream's handle")),
            handle => Ok(Self(handle)),
        }
    }
}

/// How a call runs. The default checks values, on the default stream.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct EncodeOptions {
    /// The stream on which GPU input is read and the states are written.
    pub stream: Stream,
    /// Whether a bad row is an error. If not, it becomes NaN and the call does not wait for the GPU.
    pub check: bool,
    /// Whether a checked call on GPU input returns only once the states are written, as it does by
    /// default. If not, it may return as soon as the rows are known to be good.
    pub waits_for_states: bool,
}

impl EncodeOptions {
    /// Options with these values.
    pub fn new(stream: Stream, check: bool) -> Self {
        Self { stream, check, waits_for_states: true }
    }
}

impl Default for EncodeOptions {
    fn default() -> Self {
        Self::new(Stream::default(), true)
    }
}
