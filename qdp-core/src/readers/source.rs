//! An opened file and its readers: the face that every format shares.

use std::ops::Range;
use std::sync::Arc;

use super::fault::{Decoded, Fault, guarded, refuse};
use super::labels::{LabelType, Labels, TextSizes};
use super::limits::{CHUNK_BYTES, WHOLE_SLAB_BYTES};
use crate::array::check_room;
use crate::base::dtype::DType;
use crate::base::error::{MahoutError, Result};
use crate::base::interrupt::{self, Interrupt};
use crate::base::profile;

/// What a format tells about a file that it has opened.
pub(super) struct Opened {
    pub rows: usize,
    pub width: usize,
    pub dtype: DType,
    pub columns: Vec<String>,
    pub notes: Notes,
    pub one_dimensional: bool,
    pub label_type: Option<LabelType>,
    pub blocks: Vec<Range<usize>>,
    pub max_readers: usize,
    pub start: Start,
}

/// What else opening a file has found out.
#[derive(Clone, Default)]
pub(super) struct Notes {
    pub skipped: Vec<String>,
    pub text_sizes: TextSizes,
    /// A faster way to read every row, with slabs of [`WHOLE_SLAB_BYTES`].
    pub for_whole: Option<Arc<Opened>>,
}

/// Makes a decoder for a range of rows.
pub(super) type Start = Box<dyn Fn(Range<usize>) -> Decoded<Box<dyn Decoder>> + Send + Sync>;

/// Decodes consecutive rows.
pub(super) trait Decoder: Send {
    /// Packs `rows`, which follow those of the last call, into `features`, and returns their labels.
    fn fill(&mut self, rows: Range<usize>, features: &mut [u8]) -> Decoded<Option<Labels>>;
}

/// An opened file, whose shape is known. Clones are cheap and share it.
#[derive(Clone)]
pub struct FileSource {
    name: Arc<str>,
    format: &'static str,
    file: Arc<Opened>,
    pub(super) interrupt: Interrupt,
}

#[allow(clippy::len_without_is_empty, reason = "a file without rows is refused")]
impl FileSource {
    pub(super) fn new(
        name: String,
        format: &'static str,
        interrupt: Interrupt,
        open: impl FnOnce() -> Decoded<Opened>,
    ) -> Result<Self> {
        let file = guarded(|| match profile::range("open", open)? {
            Opened { rows: 0, .. } => refuse!("there are no rows"),
            file => Ok(file),
        });
        let file = Arc::new(file.map_err(|fault| fault.into_error(&name, format))?);
        Ok(Self { name: name.into(), format, file, interrupt })
    }

    fn explain(&self, fault: Fault) -> MahoutError {
        fault.into_error(&self.name, self.format)
    }

    /// The exact number of rows, at least 1.
    pub fn len(&self) -> usize {
        self.file.rows
    }

    /// Values in each row, at least 1.
    pub fn width(&self) -> usize {
        self.file.width
    }

    /// The stored type, or for columns of several types the narrowest that holds them all.
    pub fn dtype(&self) -> DType {
        self.file.dtype
    }

    /// Bytes in one decoded row.
    pub fn row_bytes(&self) -> usize {
        self.width() * self.dtype().size()
    }

    /// The names of the chosen columns or arrays; none for a format without names.
    pub fn columns(&self) -> &[String] {
        &self.file.columns
    }

    /// The names of the columns or arrays that are neither features nor the label.
    pub fn skipped(&self) -> &[String] {
        &self.file.notes.skipped
    }

    /// Whether the file holds a 1-D array. It reads as `len()` rows of one value, which is right
    /// for basis indices; to every other encoding it is one sample of `len()` values.
    pub fn is_one_dimensional(&self) -> bool {
        self.file.one_dimensional
    }

    /// The file as an encoding reads it: a 1-D array is one sample, unless the encoding
    /// [`takes_column`](crate::Encoding::takes_column).
    #[doc(hidden)]
    pub fn as_samples(&self, takes_column: bool) -> Self {
        if takes_column || !self.is_one_dimensional() {
            return self.clone();
        }
        let column = self.file.clone();
        let file = Opened {
            rows: 1,
            width: self.len(),
            dtype: self.dtype(),
            columns: self.columns().to_vec(),
            notes: self.file.notes.clone(),
            one_dimensional: false,
            label_type: None,
            blocks: std::iter::once(0..1).collect(),
            max_readers: 1,
            start: Box::new(move |_| Ok(Box::new(AsOneRow(column.clone())))),
        };
        Self { file: Arc::new(file), ..self.clone() }
    }

    /// The file as it is best read by a job that keeps a result for every row, if memory is plentiful.
    pub(crate) fn for_whole(&self) -> Self {
        let has_room =
            || check_room(self.len().saturating_mul(self.row_bytes()).saturating_add(4 * WHOLE_SLAB_BYTES)).is_ok();
        let file = self.file.notes.for_whole.as_ref().filter(|_| has_room()).unwrap_or(&self.file);
        Self { file: file.clone(), ..self.clone() }
    }

    /// The memory that one row's label takes; for text, an estimate for where the labels are longest.
    #[doc(hidden)]
    pub fn label_bytes(&self) -> usize {
        self.label_overhead() + self.file.notes.text_sizes.peak()
    }

    /// The memory that all the labels take; an estimate for text.
    #[doc(hidden)]
    pub fn all_label_bytes(&self) -> usize {
        self.len().saturating_mul(self.label_overhead() + self.file.notes.text_sizes.mean())
    }

    fn label_overhead(&self) -> usize {
        match self.label_type() {
            Some(LabelType::Numbers { dtype, shape }) => dtype.size() * shape.iter().product::<usize>(),
            Some(LabelType::Text) => 64,
            None => 0,
        }
    }

    /// What the labels are, if [`label`](super::ReadOptions::label) was given.
    pub fn label_type(&self) -> Option<&LabelType> {
        self.file.label_type.as_ref()
    }

    /// Non-empty ranges that cover the rows in order, and decode independently and in any order.
    ///
    /// Most are a few MiB. Where a format cannot be entered midway (a deflated array, a row group
    /// of a wide table) a block is as long as it must be, so never hold a block whole.
    pub(crate) fn blocks(&self) -> &[Range<usize>] {
        &self.file.blocks
    }

    /// How many readers should be alive at once for memory to stay bounded, at least 1. It is low
    /// where each reader holds much; such a reader spreads its own work over the worker threads.
    pub(crate) fn max_readers(&self) -> usize {
        self.file.max_readers
    }

    /// A reader of any range of rows. Starting within a block costs at most decoding that block.
    pub(crate) fn reader(&self, rows: Range<usize>) -> Reader {
        debug_assert!(rows.end <= self.len());
        Reader { source: self.clone(), rows, decoder: None, bad_row: None }
    }
}

impl std::fmt::Debug for FileSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "FileSource({:?}, {} x {} {})", self.name, self.len(), self.width(), self.dtype().name())
    }
}

/// Decodes a whole column as one row.
struct AsOneRow(Arc<Opened>);

impl Decoder for AsOneRow {
    fn fill(&mut self, _: Range<usize>, features: &mut [u8]) -> Decoded<Option<Labels>> {
        let (mut column, size) = ((self.0.start)(0..self.0.rows)?, self.0.dtype.size());
        for (first, chunk) in (0..).step_by(CHUNK_BYTES / size).zip(features.chunks_mut(CHUNK_BYTES)) {
            interrupt::check()?;
            column.fill(first..first + chunk.len() / size, chunk)?;
        }
        Ok(None)
    }
}

/// Consecutive rows that have been decoded.
pub(crate) struct Chunk {
    pub rows: Range<usize>,
    pub labels: Option<Labels>,
}

/// Decodes a range of rows, chunk by chunk. The rows before a bad one all come before its error.
pub(crate) struct Reader {
    source: FileSource,
    rows: Range<usize>,
    decoder: Option<Box<dyn Decoder>>,
    /// A row ahead that is known to be bad, and why.
    bad_row: Option<(usize, Fault)>,
}

impl Reader {
    /// The rows still to come.
    pub fn remaining(&self) -> Range<usize> {
        self.rows.clone()
    }

    /// Decodes straight into the start of `buffer`, which needs no alignment, as many rows as fit
    /// and remain. Fewer come only when the next call will report a bad row.
    pub fn read_into(&mut self, buffer: &mut [u8]) -> Result<Chunk> {
        let row_bytes = self.source.row_bytes();
        let count = (buffer.len() / row_bytes).min(self.rows.len());
        assert!(count > 0, "a row must remain, and fit the buffer");
        let first = self.rows.start;
        loop {
            if let Some((_, fault)) = self.bad_row.take_if(|(row, _)| *row == first) {
                return Err(self.source.explain(fault));
            }
            let end = self.bad_row.as_ref().map_or(self.rows.end, |(row, _)| *row);
            let rows = first..end.min(first + count);
            let features = &mut buffer[..rows.len() * row_bytes];
            let filled = guarded(|| {
                let mut decoder = self.decoder.take().map_or_else(|| (self.source.file.start)(first..end), Ok)?;
                let labels = profile::range("read", || decoder.fill(rows.clone(), features))?;
                // A finished decoder's memory goes back at once.
                self.decoder = (rows.end < end).then_some(decoder);
                Ok(labels)
            });
            match filled {
                Ok(labels) => {
                    self.rows.start = rows.end;
                    return Ok(Chunk { rows, labels });
                }
                // Start again and stop short of it, which also finds any bad row before it.
                Err(fault @ Fault::Row(row, _)) if (first..end).contains(&row) => self.bad_row = Some((row, fault)),
                Err(fault) => return Err(self.source.explain(fault)),
            }
        }
    }
}
