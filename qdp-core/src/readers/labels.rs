//! The labels of some rows.

use rayon::prelude::*;

use super::column::{Column, Segment};
use super::fault::{Decoded, Fault, guarded};
use super::limits::CHUNK_BYTES;
use crate::base::dtype::DType;
use crate::base::threads::pool;

/// What a source's labels are.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LabelType {
    /// Numbers, in the type that they were stored in.
    Numbers {
        /// Their type.
        dtype: DType,
        /// The shape of one row's label: empty for a single number, `[10]` for a one-hot vector.
        shape: Vec<usize>,
    },
    /// One string a row.
    Text,
}

/// The labels of consecutive rows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Labels {
    /// Packed values as [`LabelType::Numbers`] describes them, with no alignment.
    Numbers(Vec<u8>),
    /// One string a row.
    Text(Vec<String>),
}

impl Labels {
    /// Puts `more` after `all`. Both come from one source, so they are of one kind.
    pub(crate) fn append(all: &mut Option<Self>, more: Option<Self>) {
        match (all, more) {
            (Some(Self::Numbers(all)), Some(Self::Numbers(more))) => all.extend(more),
            (Some(Self::Text(all)), Some(Self::Text(more))) => all.extend(more),
            (all, more) => *all = more,
        }
    }
}

/// How long a file's text labels are. Its size does not tell, since a text may be stored once for many rows.
#[derive(Clone, Copy, Default)]
pub(super) struct TextSizes {
    rows: usize,
    bytes: usize,
    /// The bytes of the stretch of rows that is being counted, and of the heaviest one so far.
    stretch: usize,
    heaviest: usize,
}

impl TextSizes {
    const STRETCH_ROWS: usize = 1024;
    /// Of a larger file, only the start of some evenly spaced segments is measured.
    const MEASURED_SEGMENTS: usize = 256;
    const MEASURED_ROWS: usize = 1 << 24;
    const MEASURED_BYTES: usize = 1 << 30;

    /// Counts the next row's label.
    pub fn add(&mut self, len: usize) {
        self.stretch = len + if self.rows.is_multiple_of(Self::STRETCH_ROWS) { 0 } else { self.stretch };
        (self.rows, self.bytes, self.heaviest) = (self.rows + 1, self.bytes + len, self.heaviest.max(self.stretch));
    }

    pub fn merge(self, other: Self) -> Self {
        let (rows, bytes) = (self.rows + other.rows, self.bytes + other.bytes);
        Self { rows, bytes, stretch: 0, heaviest: self.heaviest.max(other.heaviest) }
    }

    pub fn mean(&self) -> usize {
        self.bytes / self.rows.max(1)
    }

    /// The mean where labels are longest.
    pub fn peak(&self) -> usize {
        self.mean().max(self.heaviest / Self::STRETCH_ROWS)
    }

    /// From the lengths of evenly spaced labels among `rows`, each of which stands for those around it.
    pub fn of_sample(lengths: &[usize], rows: usize) -> Self {
        let (mut sizes, around) = (Self::default(), (rows / lengths.len().max(1)).clamp(1, Self::STRETCH_ROWS));
        lengths.iter().flat_map(|&len| std::iter::repeat_n(len, around)).for_each(|len| sizes.add(len));
        sizes
    }

    pub fn of_column(column: &Column) -> Decoded<Self> {
        let segments = column.segments.par_iter().step_by(column.segments.len().div_ceil(Self::MEASURED_SEGMENTS));
        let [most_rows, most_bytes] = [Self::MEASURED_ROWS, Self::MEASURED_BYTES].map(|all| all / segments.len());
        let measure = |segment: &Segment| {
            let (mut sizes, rows) = (Self::default(), segment.stored.rows());
            let measured = guarded(|| {
                let mut decoder = segment.stored.decoder()?;
                while sizes.rows < rows && sizes.rows <= most_rows && sizes.bytes <= most_bytes {
                    // About a chunk at a time, once the first few rows have shown how many that is.
                    let step = (CHUNK_BYTES / (sizes.peak() + 64)).min(16 * sizes.rows + 16).max(1);
                    decoder.text(sizes.rows..rows.min(sizes.rows + step), &mut |text| {
                        sizes.add(text.map_or(0, <[u8]>::len));
                        Ok(())
                    })?;
                }
                Ok(())
            });
            match measured {
                Err(fault @ Fault::System(_)) => Err(fault.in_part(&segment.part)),
                // A damaged label is reported when its row is read, after the rows before it.
                _ => Ok(sizes),
            }
        };
        pool()?.install(|| segments.map(measure).try_reduce(Self::default, |a, b| Ok(a.merge(b))))
    }
}
