//! Rows that the caller decodes, a chunk at a time, as Python does for HDF5 files and sparse matrices.

use std::ops::Range;
use std::sync::Arc;

use super::fault::{Decoded, Fault};
use super::labels::TextSizes;
use super::limits::{MAX_ROWS, at_most, width_of};
use super::source::{Decoder, Notes, Opened};
use super::{FileSource, LabelType, Labels};
use crate::base::dtype::DType;
use crate::base::error::{MahoutError, Result};
use crate::base::interrupt::Interrupt;

/// Packs the rows with the given numbers into a buffer, and returns their labels. Any thread may call it.
pub type Supply = Arc<dyn Fn(&[usize], &mut [u8]) -> Result<Option<Labels>> + Send + Sync>;

/// The function that supplies some rows, and what [`FileSource`]'s methods of the same names tell about them.
#[derive(Clone)]
#[allow(missing_docs)]
pub struct Supplied {
    pub name: String,
    pub rows: usize,
    pub width: usize,
    pub dtype: DType,
    pub columns: Vec<String>,
    pub skipped: Vec<String>,
    pub one_dimensional: bool,
    pub label_type: Option<LabelType>,
    /// The lengths of some evenly spaced text labels.
    pub label_lengths: Vec<usize>,
    pub block_rows: usize,
    pub supply: Supply,
}

impl Supplied {
    /// The rows as a file, of which one reader at a time asks for consecutive rows.
    pub fn into_file(self) -> Result<FileSource> {
        let Self { name, rows, width, dtype, columns, one_dimensional, label_type, block_rows, supply, .. } = self;
        let (interrupt, text_sizes) = (Interrupt::default(), TextSizes::of_sample(&self.label_lengths, rows));
        let notes = Notes { skipped: self.skipped, text_sizes, ..Default::default() };
        FileSource::new(name, "supplied", interrupt.clone(), || {
            let (rows, width) = (at_most(rows, MAX_ROWS, "rows")?, width_of(&[width])?);
            // However many rows are claimed, their blocks must not fill the memory.
            let step = block_rows.max((rows >> 20) + 1);
            let blocks = (0..rows).step_by(step).map(|first| first..rows.min(first + step)).collect();
            let start = Box::new(move |_| Ok(Box::new((supply.clone(), interrupt.clone())) as Box<dyn Decoder>));
            Ok(Opened {
                rows,
                width,
                dtype,
                columns,
                notes,
                one_dimensional,
                label_type,
                blocks,
                max_readers: 1,
                start,
            })
        })
    }
}

impl Decoder for (Supply, Interrupt) {
    fn fill(&mut self, rows: Range<usize>, features: &mut [u8]) -> Decoded<Option<Labels>> {
        self.1.check()?;
        self.0(&rows.collect::<Vec<_>>(), features).map_err(|error| match error {
            MahoutError::InvalidInput(cause) => Fault::Refused(cause),
            error => error.into(),
        })
    }
}
