//! Lends a GPU the host arrays that its kernels cannot be fed a chunk at a time.

use std::sync::Arc;

use super::device::Device;
use crate::array::{HostBuffer, Rows, Stream};
use crate::backend::Memory;
use crate::base::error::Result;

/// Packed rows in a device's memory, which outlasts any work that is queued on it.
pub(super) struct Copied {
    pub memory: Arc<dyn Memory>,
    view: Rows<'static>,
}

impl Copied {
    pub fn rows(&self) -> Rows<'_> {
        self.view.clone()
    }
}

impl Device {
    pub(super) fn copy_of(&self, rows: &Rows) -> Result<Copied> {
        let bytes = rows.len() * rows.row_bytes();
        // An upload is ordered on the default stream, and has ended when it returns.
        let memory = self.0.allocate(bytes.max(1), Stream::default())?;
        if bytes > 0 {
            let mut packed = HostBuffer::new(bytes)?;
            rows.pack_into(0, packed.bytes_mut());
            memory.upload(packed.bytes())?;
        }
        // SAFETY: the memory holds these values, and `Copied::rows` lends the view for no longer than it is kept.
        let view =
            unsafe { Rows::from_raw(memory.as_ptr(), self.place(), rows.dtype(), &[rows.len(), rows.width()], None) }?;
        Ok(Copied { memory, view: view.numbered_from(rows.first_row) })
    }
}
