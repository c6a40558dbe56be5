//! Spark ML's vectors. Each is a struct of `type`, `size`, `indices` and `values`, and is dense or sparse.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::DataType;

use super::column::{Lists, Rules, SegmentDecoder, Stored};
use super::fault::{Decoded, damaged, size, sound};
use super::storage::Blob;
use super::{arrow_types, cast};
use crate::base::dtype::DType;

// Places among the members that `arrow_types::vector_members` gives.
const TYPE: usize = 0;
const SIZE: usize = 1;
const INDICES: usize = 2;
const VALUES: usize = 3;

/// What `type` holds.
const SPARSE: usize = 0;
const DENSE: usize = 1;

const BATCH_ROWS: usize = 256;

/// A segment of each member, with its type. One that is null in every row may have no type.
pub(super) struct Vectors([(Arc<dyn Stored>, Option<DType>); 4]);

impl Vectors {
    pub fn new(members: [(Arc<dyn Stored>, &DataType); 4]) -> Self {
        Self(members.map(|(stored, data_type)| (stored, arrow_types::dtype(data_type))))
    }
}

impl Stored for Vectors {
    fn rows(&self) -> usize {
        self.0[0].0.rows()
    }

    fn blobs(&self) -> Vec<Blob> {
        self.0.iter().flat_map(|(stored, _)| stored.blobs()).collect()
    }

    fn decoder(&self) -> Decoded<Box<dyn SegmentDecoder>> {
        let member = |(stored, dtype): &(Arc<dyn Stored>, Option<DType>)| {
            dtype.map(|dtype| Ok((stored.decoder()?, dtype))).transpose()
        };
        Ok(Box::new(VectorDecoder(self.0.iter().map(member).collect::<Decoded<_>>()?)))
    }
}

struct VectorDecoder(Vec<Option<(Box<dyn SegmentDecoder>, DType)>>);

/// Some rows of each member.
struct Batch(Vec<Option<(Lists, DType)>>);

impl Batch {
    /// A member's values in a row, or `None` if the vector is null.
    fn member(&self, at: usize, row: usize) -> Option<(&[u8], DType)> {
        let (lists, dtype) = self.0[at].as_ref()?;
        lists.rows[row].as_ref().map(|row| (&lists.values[row.start * dtype.size()..row.end * dtype.size()], *dtype))
    }

    fn integers(&self, at: usize, row: usize) -> Decoded<Vec<usize>> {
        let Some((bytes, dtype)) = self.member(at, row) else { return Ok(Vec::new()) };
        // pandas turns a column of integers with nulls into floats.
        let integer = |bytes: &[u8]| match dtype {
            DType::Float64 => size(bytemuck::pod_read_unaligned::<f64>(bytes) as i64),
            _ => size(cast::integer(bytes, dtype)),
        };
        bytes.chunks_exact(dtype.size()).map(integer).collect()
    }

    /// A vector's length and, if it is sparse, its indices; `None` if it is null.
    fn shape(&self, row: usize) -> Decoded<Option<(usize, Option<Vec<usize>>)>> {
        let count = self.member(VALUES, row).map_or(0, |(bytes, dtype)| bytes.len() / dtype.size());
        match (&self.integers(TYPE, row)?[..], &self.integers(SIZE, row)?[..]) {
            ([], _) => Ok(None),
            ([DENSE], _) => Ok(Some((count, None))),
            ([SPARSE], &[len]) => {
                let indices = self.integers(INDICES, row)?;
                let fit = indices.is_sorted_by(|a, b| a < b) && indices.last().is_none_or(|&last| last < len);
                sound!(fit && indices.len() == count, "a sparse vector's indices do not fit its size and its values");
                Ok(Some((len, Some(indices))))
            }
            _ => Err(damaged("a vector is neither dense nor sparse")),
        }
    }

    /// Writes the vector at `index`, which is the segment's `row`.
    fn write(&self, index: usize, row: usize, rules: &Rules<'_>, out: &mut [u8]) -> Decoded<()> {
        let (values, size) = (self.member(VALUES, index).map_or(&[][..], |(bytes, _)| bytes), out.len() / rules.width);
        out.fill(0);
        match self.shape(index)? {
            None => rules.allow_null(row, None)?,
            Some((len, _)) if len != rules.width => return Err(rules.ragged(row, len)),
            Some((_, None)) => out.copy_from_slice(values),
            Some((_, Some(indices))) => {
                for (at, value) in indices.into_iter().zip(values.chunks_exact(size)) {
                    out[at * size..][..size].copy_from_slice(value);
                }
            }
        }
        let has_null = self.0[VALUES].as_ref().is_some_and(|(values, _)| values.first_null(index).is_some());
        if has_null { rules.allow_null(row, None) } else { Ok(()) }
    }
}

impl VectorDecoder {
    fn batch(&mut self, rows: Range<usize>) -> Decoded<Batch> {
        let member = |member: &mut Option<(Box<dyn SegmentDecoder>, DType)>| {
            member.as_mut().map(|(decoder, dtype)| Ok((decoder.lists(rows.clone())?, *dtype))).transpose()
        };
        self.0.iter_mut().map(member).collect::<Decoded<_>>().map(Batch)
    }
}

impl SegmentDecoder for VectorDecoder {
    fn numbers(&mut self, rows: Range<usize>, rules: &Rules<'_>, out: &mut [u8]) -> Decoded<()> {
        let row_bytes = out.len() / rows.len();
        for (first, out) in rows.step_by(BATCH_ROWS).zip(out.chunks_mut(BATCH_ROWS * row_bytes)) {
            let batch = self.batch(first..first + out.len() / row_bytes)?;
            let mut rows = out.chunks_exact_mut(row_bytes).enumerate();
            rows.try_for_each(|(index, out)| batch.write(index, first + index, rules, out))?;
        }
        Ok(())
    }

    fn widths(&mut self, rows: Range<usize>) -> Decoded<Vec<usize>> {
        let batch = self.batch(rows.clone())?;
        (0..rows.len()).map(|row| Ok(batch.shape(row)?.map_or(0, |(len, _)| len))).collect()
    }
}
