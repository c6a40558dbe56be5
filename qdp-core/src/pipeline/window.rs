//! Finds the row at each position of an epoch, one window of positions at a time.
//!
//! Shuffling moves rows within their window. An array is one window. A streamed file has its
//! blocks shuffled first, and its windows are as long as memory allows.

use std::ops::Range;
use std::sync::Arc;

use super::decode::{Decoded, MOST_BYTES_AHEAD, decode_ahead};
use super::prefetch::Prefetcher;
use super::random::{Shuffler, Synthetic};
use super::source::OwnedRows;
use crate::base::error::Result;
use crate::base::random::hash;
use crate::engine::Device;
use crate::readers::{FileSource, Labels, Supplied};

/// These two are part of the order that a seed gives. A window's labels may take as many bytes as its rows.
const SHUFFLE_BYTES: usize = 128 << 20;
const SHUFFLE_ROWS: usize = 1 << 20;
/// The number of the permutation of blocks. Those of windows count from 0.
const BLOCK_ORDER: usize = usize::MAX;

/// Rows that can be read in any order, by their position before shuffling within windows.
#[derive(Clone)]
pub(super) enum Store {
    Synthetic(Synthetic),
    Array(Arc<OwnedRows>),
    Supplied(Arc<Supplied>),
    /// Pieces of a file, each with the position of its first row.
    Decoded(Vec<(usize, Arc<Decoded>)>),
}

pub(super) struct Window {
    pub positions: Range<usize>,
    order: Option<Vec<usize>>,
    store: Store,
}

impl Window {
    /// Whether each call of [`Self::pack`] is one to the caller's own function, which is best given many rows.
    pub fn is_supplied(&self) -> bool {
        matches!(self.store, Store::Supplied(_))
    }

    /// Packs the rows at `positions`, and returns their numbers in the source and their labels.
    pub fn pack(&self, positions: Range<usize>, packed: &mut [u8]) -> Result<(Vec<usize>, Option<Labels>)> {
        let (first, row_bytes) = (self.positions.start, packed.len() / positions.len());
        let mut rows: Vec<_> = match &self.order {
            Some(order) => positions.map(|position| first + order[position - first]).collect(),
            None => positions.collect(),
        };
        let mut labels = None;
        match &self.store {
            Store::Array(array) if self.order.is_none() => {
                array.view().pack_into(rows[0] * array.view().width(), packed)
            }
            Store::Supplied(supplied) => labels = (supplied.supply)(&rows, packed)?,
            store => {
                for (row, target) in rows.iter_mut().zip(packed.chunks_mut(row_bytes)) {
                    *row = store.pack_row(*row, target, &mut labels);
                }
            }
        }
        Ok((rows, labels))
    }
}

impl Store {
    /// Packs a row, appends its label, and returns its number in the source.
    fn pack_row(&self, position: usize, target: &mut [u8], labels: &mut Option<Labels>) -> usize {
        match self {
            Self::Synthetic(synthetic) => synthetic.fill(position, target),
            Self::Array(array) => array.view().pack_into(position * array.view().width(), target),
            Self::Supplied(_) => unreachable!("supplied rows are packed together"),
            Self::Decoded(pieces) => {
                let (start, piece) = &pieces[pieces.partition_point(|(start, _)| *start <= position) - 1];
                let index = position - start;
                target.copy_from_slice(&piece.buffer.bytes()[index * target.len()..][..target.len()]);
                if let Some(all) = &piece.labels {
                    push_label(labels, all, index, piece.rows.len());
                }
                return piece.rows.start + index;
            }
        }
        position
    }
}

/// Appends the label of `row`, which is among the `num_rows` rows that `source` labels.
fn push_label(target: &mut Option<Labels>, source: &Labels, row: usize, num_rows: usize) {
    let empty =
        || if matches!(source, Labels::Text(_)) { Labels::Text(Vec::new()) } else { Labels::Numbers(Vec::new()) };
    match (target.get_or_insert_with(empty), source) {
        (Labels::Text(target), Labels::Text(source)) => target.push(source[row].clone()),
        (Labels::Numbers(target), Labels::Numbers(source)) => {
            let size = source.len() / num_rows;
            target.extend_from_slice(&source[row * size..][..size]);
        }
        _ => unreachable!("a file's labels are of one type"),
    }
}

/// How many rows of a streamed file are shuffled together.
fn window_rows(file: &FileSource) -> usize {
    (SHUFFLE_BYTES / file.row_bytes().max(file.label_bytes())).clamp(1, SHUFFLE_ROWS)
}

impl FileSource {
    /// A hash of what decides this file's shuffled order besides the seed and the epoch. It is 0 for a file that
    /// comes in the same order as it would from memory.
    #[doc(hidden)]
    pub fn shuffle_layout(&self) -> u64 {
        match window_rows(self) {
            length if length >= self.len() => 0,
            length => self.blocks().iter().fold(length as u64, |key, block| hash(key, block.end as u64)),
        }
    }
}

/// Makes an epoch's windows, in order.
pub(super) struct Windows {
    source_rows: usize,
    /// With the length of a window. Without it, a window is as much as the store has at hand.
    shuffle: Option<(Shuffler, usize)>,
    store: Store,
    /// What fills the store from a file, and the position that it has come to.
    feed: Option<(Prefetcher<Decoded>, usize)>,
}

impl Windows {
    pub fn in_memory(store: Store, source_rows: usize, shuffler: Option<Shuffler>) -> Self {
        let length = if matches!(store, Store::Synthetic(_)) { SHUFFLE_ROWS } else { source_rows };
        Self { source_rows, shuffle: shuffler.map(|shuffler| (shuffler, length)), store, feed: None }
    }

    /// Starts to decode as much of `file` as the windows over `span` need.
    pub fn streamed(file: &FileSource, mut span: Range<usize>, shuffler: Option<Shuffler>) -> Result<Self> {
        let length = window_rows(file);
        let mut blocks = file.blocks().to_vec();
        if let Some(shuffler) = shuffler {
            span = span.start / length * length..span.end.next_multiple_of(length).min(file.len());
            // A file that fits one window comes in the same order as it would from memory.
            if file.len() > length {
                let order = shuffler.permutation(BLOCK_ORDER, blocks.len())?;
                blocks = order.into_iter().map(|index| blocks[index].clone()).collect();
            }
        }
        // Shuffling holds up to two windows besides.
        let ahead = if shuffler.is_some() { MOST_BYTES_AHEAD / 2 } else { MOST_BYTES_AHEAD };
        let feed = Some((decode_ahead(file, blocks, span.clone(), Device::cpu(), None, ahead)?, span.start));
        let shuffle = shuffler.map(|shuffler| (shuffler, length));
        Ok(Self { source_rows: file.len(), shuffle, store: Store::Decoded(Vec::new()), feed })
    }

    /// How many rows are shuffled together, or 0.
    pub fn shuffled_rows(&self) -> usize {
        self.shuffle.map_or(0, |(_, length)| length.min(self.source_rows))
    }

    /// The window that holds `position`, which lies past the last window.
    pub fn load(&mut self, position: usize) -> Result<Window> {
        let (mut positions, mut order) = (position..self.source_rows, None);
        if let Some((shuffler, length)) = self.shuffle {
            let start = position / length * length;
            positions = start..self.source_rows.min(start.saturating_add(length));
            order = Some(shuffler.permutation(position / length, positions.len())?);
        }
        if let (Store::Decoded(pieces), Some((feed, reached))) = (&mut self.store, &mut self.feed) {
            pieces.retain(|(start, piece)| start + piece.rows.len() > positions.start);
            while *reached < if order.is_some() { positions.end } else { position + 1 } {
                let (start, piece) = (*reached, feed.take(*reached)?);
                *reached += piece.rows.len();
                pieces.push((start, Arc::new(piece)));
            }
            positions.end = positions.end.min(*reached);
        }
        Ok(Window { positions, order, store: self.store.clone() })
    }
}
