//! Arrow's fixed-shape tensors, whose axes may be stored in another order than their own.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::Field;
use serde::Deserialize;

use super::arrow_types::row_shape;
use super::column::{Rules, SegmentDecoder, Stored};
use super::fault::{Decoded, damaged, sound};
use super::limits::{MAX_NESTING, at_most, width_of};
use super::storage::Blob;

/// Each of a tensor's own axes: its length, and its stride among the stored values.
type Axes = Arc<[(usize, usize)]>;

#[derive(Deserialize)]
struct Metadata {
    shape: Vec<usize>,
    permutation: Option<Vec<usize>>,
}

/// A segment of tensors, or its decoder.
pub(super) struct Permuted<T>(pub T, pub Axes);

impl Permuted<()> {
    /// `None` unless the column holds tensors with permuted axes.
    pub fn axes(field: &Field) -> Decoded<Option<Axes>> {
        let is_tensor = field.extension_type_name() == Some("arrow.fixed_shape_tensor");
        let Some(json) = field.extension_type_metadata().filter(|_| is_tensor) else { return Ok(None) };
        let Metadata { shape, permutation } = serde_json::from_str(json).map_err(damaged)?;
        let Some(order) = permutation.filter(|order| !order.iter().copied().eq(0..shape.len())) else {
            return Ok(None);
        };
        let axes = at_most(shape.len(), MAX_NESTING, "axes")?;
        let fits = order.len() == axes && (0..axes).all(|axis| order.contains(&axis));
        let fills = row_shape(field.data_type())? == Some(vec![width_of(&shape)?]);
        sound!(fits && fills, "the tensors of '{}' do not fit their shape and permutation", field.name());
        Ok(Some(order.iter().map(|&axis| (shape[axis], shape[axis + 1..].iter().product())).collect()))
    }
}

impl Stored for Permuted<Arc<dyn Stored>> {
    fn rows(&self) -> usize {
        self.0.rows()
    }

    fn blobs(&self) -> Vec<Blob> {
        self.0.blobs()
    }

    fn decoder(&self) -> Decoded<Box<dyn SegmentDecoder>> {
        Ok(Box::new(Permuted(self.0.decoder()?, self.1.clone())))
    }
}

impl SegmentDecoder for Permuted<Box<dyn SegmentDecoder>> {
    fn numbers(&mut self, rows: Range<usize>, rules: &Rules<'_>, out: &mut [u8]) -> Decoded<()> {
        self.0.numbers(rows.clone(), rules, out)?;
        let size = out.len() / rows.len() / rules.width;
        let sources = self.1.iter().fold(vec![0], |starts, &(len, stride)| {
            starts.iter().flat_map(|start| (0..len).map(move |index| start + index * stride * size)).collect()
        });
        for row in out.chunks_exact_mut(rules.width * size) {
            let stored = row.to_vec();
            row.chunks_exact_mut(size).zip(&sources).for_each(|(out, &at)| out.copy_from_slice(&stored[at..at + size]));
        }
        Ok(())
    }
}
