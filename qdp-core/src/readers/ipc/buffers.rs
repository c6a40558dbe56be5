//! The buffers that say where an array's values are: validity bits, offsets and indices.

use std::ops::Range;

use crate::base::dtype::DType;
use crate::readers::cast;
use crate::readers::fault::{Decoded, size, sound};
use crate::readers::stream::Stream;

/// The places of one level of nesting.
pub(super) struct Level {
    pub len: usize,
    /// A bit for each place, clear where it is null; absent if none is.
    pub validity: Option<Stream>,
}

impl Level {
    pub fn nulls(&mut self, places: Range<usize>) -> Decoded<Vec<usize>> {
        sound!(places.end <= self.len, "an array of {} values is read up to {}", self.len, places.end);
        let Some(validity) = &mut self.validity else { return Ok(Vec::new()) };
        Ok(bits(validity, places.clone())?.zip(places).filter_map(|(valid, place)| (!valid).then_some(place)).collect())
    }
}

pub(super) fn bits(stream: &mut Stream, places: Range<usize>) -> Decoded<impl Iterator<Item = bool> + use<>> {
    let first = places.start / 8;
    let bytes = stream.read(first, places.end.div_ceil(8) - first)?;
    Ok(places.map(move |place| bytes[place / 8 - first] >> (place % 8) & 1 == 1))
}

/// Offsets, indices or the ends of runs, of the given size. A negative one comes out too large to be of use.
pub(super) struct Integers(pub Stream, pub usize);

impl Integers {
    pub fn read(&mut self, places: Range<usize>) -> Decoded<Vec<usize>> {
        let bytes = self.0.read(places.start * self.1, places.len() * self.1)?;
        Ok(match self.1 {
            4 => bytes.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes) as usize).collect(),
            size => bytes.chunks_exact(size).map(|bytes| cast::integer(bytes, DType::UInt64) as usize).collect(),
        })
    }

    /// Where each of some lists or strings starts in the level below, and where the last one ends.
    pub fn offsets(&mut self, places: Range<usize>) -> Decoded<Vec<usize>> {
        // An empty array need not store its one offset.
        let offsets = if places.is_empty() { vec![0] } else { self.read(places.start..places.end + 1)? };
        sound!(offsets.is_sorted(), "offsets run backwards");
        size(offsets[places.len()]).map(|_| offsets)
    }
}
