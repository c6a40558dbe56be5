//! Columns side by side, as packed rows.
//!
//! A single row-major column is decoded straight into the caller's buffer. Otherwise the worker
//! threads decode a slab of many rows, a column each, and then turn it into rows, a tile each.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use super::column::{Column, ColumnDecoder};
use super::fault::{Decoded, Fault, guarded};
use crate::array::HostBuffer;
use crate::base::dtype::DType;
use crate::base::threads::pool;

/// Less work than this is not worth waking the worker threads for.
const PARALLEL_BYTES: usize = 256 << 10;

/// The columns that make a row.
#[derive(Clone)]
pub(super) struct Layout {
    pub columns: Vec<Column>,
    pub dtype: DType,
    pub row_bytes: usize,
    pub slab_bytes: usize,
    /// Whether a column's decoder is dropped after each slab. A dictionary and a page for each of
    /// a thousand columns would outweigh the slab.
    pub reopen: bool,
}

impl Layout {
    pub fn needs_slab(&self) -> bool {
        !matches!(&self.columns[..], [column] if !column.column_major)
    }

    pub fn slab_rows(&self) -> usize {
        (self.slab_bytes / self.row_bytes).max(1)
    }
}

pub(super) struct Packer {
    pub layout: Arc<Layout>,
    decoders: Vec<ColumnDecoder>,
    slab: Option<HostBuffer>,
    slab_rows: Range<usize>,
}

impl Packer {
    pub fn new(layout: Arc<Layout>) -> Self {
        let decoders = layout.columns.iter().map(|_| ColumnDecoder::default()).collect();
        Self { layout, decoders, slab: None, slab_rows: 0..0 }
    }

    /// Packs `rows` into `out`. `horizon(row)` is where a slab that starts at `row` should end.
    pub fn pack(
        &mut self,
        mut rows: Range<usize>,
        horizon: impl Fn(usize) -> usize,
        mut out: &mut [u8],
    ) -> Decoded<()> {
        if !self.layout.needs_slab() {
            return self.decoders[0].numbers(&self.layout.columns[0], rows, self.layout.dtype, out);
        }
        while !rows.is_empty() {
            if !self.slab_rows.contains(&rows.start) {
                self.decode_slab(rows.start..horizon(rows.start).min(rows.start + self.layout.slab_rows()))?;
            }
            let end = rows.end.min(self.slab_rows.end);
            let (here, rest) = out.split_at_mut((end - rows.start) * self.layout.row_bytes);
            self.transpose(rows.start - self.slab_rows.start, here)?;
            (rows.start, out) = (end, rest);
        }
        Ok(())
    }

    fn decode_slab(&mut self, rows: Range<usize>) -> Decoded<()> {
        let Layout { columns, dtype, row_bytes, reopen, .. } = &*self.layout;
        let bytes = rows.len() * row_bytes;
        let kept = self.slab.take().filter(|slab| slab.bytes().len() >= bytes);
        // Few sizes, so that a later slab can have the same memory.
        let mut rest =
            self.slab.insert(kept.map_or_else(|| HostBuffer::new(bytes.next_power_of_two()), Ok)?).bytes_mut();
        let mut tasks = Vec::with_capacity(columns.len());
        for (column, decoder) in columns.iter().zip(&mut self.decoders) {
            let (region, after) = rest.split_at_mut(rows.len() * column.width * dtype.size());
            tasks.push((column, decoder, region));
            rest = after;
        }
        let decode = |(column, decoder, region): (&Column, &mut ColumnDecoder, &mut [u8])| {
            let decoded = guarded(|| decoder.numbers(column, rows.clone(), *dtype, region));
            if *reopen {
                *decoder = ColumnDecoder::default();
            }
            decoded.err()
        };
        let row_of = |fault: &Fault| if let Fault::Row(row, _) = fault { *row } else { 0 };
        let faults: Vec<Fault> = if bytes < PARALLEL_BYTES {
            tasks.into_iter().filter_map(decode).collect()
        } else {
            pool()?.install(|| tasks.into_par_iter().filter_map(decode).collect())
        };
        self.slab_rows = rows;
        faults.into_iter().min_by_key(row_of).map_or(Ok(()), Err)
    }

    /// Fills `out` with the slab's rows from its row `first` on.
    fn transpose(&self, first: usize, out: &mut [u8]) -> Decoded<()> {
        let (layout, slab_rows) = (&*self.layout, self.slab_rows.len());
        let slab = self.slab.as_ref().map_or(&[][..], HostBuffer::bytes);
        let (row_bytes, size) = (layout.row_bytes, layout.dtype.size());
        // A tile's rows stay in the cache while every column adds its part to them.
        let tile_rows = ((64 << 10) / row_bytes).max(64);
        let fill = |(index, tile): (usize, &mut [u8])| {
            let (first, mut offset) = (first + index * tile_rows, 0);
            // Writing the tile in order brings it into the cache faster than the scattered writes below would.
            tile.fill(0);
            for column in &layout.columns {
                let (lanes, len) = if column.column_major { (column.width, size) } else { (1, column.width * size) };
                for _ in 0..lanes {
                    scatter(&slab[offset * slab_rows + first * len..], len, &mut tile[offset..], row_bytes);
                    offset += len;
                }
            }
        };
        if out.len() < PARALLEL_BYTES {
            out.chunks_mut(tile_rows * row_bytes).enumerate().for_each(fill);
        } else {
            pool()?.install(|| out.par_chunks_mut(tile_rows * row_bytes).enumerate().for_each(fill));
        }
        Ok(())
    }
}

/// Copies consecutive pieces of `len` bytes to every `stride` bytes of `out`, until that ends.
#[inline(always)]
fn scatter(pieces: &[u8], len: usize, out: &mut [u8], stride: usize) {
    let mut copy = |len: usize| {
        for (out, piece) in out.chunks_mut(stride).zip(pieces.chunks_exact(len)) {
            out[..len].copy_from_slice(piece);
        }
    };
    // A constant length makes each copy one move.
    match len {
        1 => copy(1),
        2 => copy(2),
        4 => copy(4),
        8 => copy(8),
        _ => copy(len),
    }
}
