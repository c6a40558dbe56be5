//! One column of one record batch, read by range of rows.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef};

use super::messages::{Batch, Position};
use crate::base::dtype::DType;
use crate::readers::column::{Rules, SegmentDecoder, Stored, utf8};
use crate::readers::fault::{Decoded, damaged, size, sound};
use crate::readers::limits::{at_most, zeroed};
use crate::readers::stream::Stream;
use crate::readers::{arrow_types, cast};

const MAX_DICTIONARY: usize = 1 << 24;

pub(super) struct BatchColumn {
    pub batch: Arc<Batch>,
    pub field: FieldRef,
    pub at: usize,
}

impl Stored for BatchColumn {
    fn decoder(&self) -> Decoded<Box<dyn SegmentDecoder>> {
        Ok(Box::new(ArrayDecoder::new(&self.batch, self.at, &self.field)?))
    }
}

/// The places of one level of nesting.
struct Level {
    len: usize,
    /// A bit for each place, clear where it is null; absent if none is.
    validity: Option<Stream>,
}

impl Level {
    fn check(&self, places: &Range<usize>) -> Decoded<()> {
        sound!(places.end <= self.len, "an array of {} values is read up to {}", self.len, places.end);
        Ok(())
    }

    fn nulls(&mut self, places: Range<usize>) -> Decoded<Vec<usize>> {
        self.check(&places)?;
        let Some(validity) = &mut self.validity else { return Ok(Vec::new()) };
        Ok(bits(validity, places.clone())?.zip(places).filter_map(|(valid, place)| (!valid).then_some(place)).collect())
    }
}

fn bits(stream: &mut Stream, places: Range<usize>) -> Decoded<impl Iterator<Item = bool> + use<>> {
    let first = places.start / 8;
    let bytes = stream.read(first, places.end.div_ceil(8) - first)?;
    Ok(places.map(move |place| bytes[place / 8 - first] >> (place % 8) & 1 == 1))
}

/// Where each list or string starts in the level below.
enum Offsets {
    Every(usize),
    Stored(Stream, DType),
}

impl Offsets {
    /// Replaces each of some rising places by its offset.
    fn follow(&mut self, places: &mut [usize]) -> Decoded<()> {
        match self {
            Self::Every(len) => places.iter_mut().for_each(|place| *place = place.saturating_mul(*len)),
            Self::Stored(stream, dtype) => {
                let (first, last, bytes) = (places[0], places[places.len() - 1], dtype.size());
                if first == last {
                    // An empty array need not store its one offset.
                    places.fill(0);
                    return Ok(());
                }
                let offsets = stream.read(first * bytes, (last - first + 1) * bytes)?;
                for place in &mut *places {
                    *place = size(cast::integer(&offsets[(*place - first) * bytes..][..bytes], *dtype))?;
                }
                sound!(places.is_sorted(), "offsets run backwards");
            }
        }
        Ok(())
    }
}

enum Values {
    Plain(Stream),
    Bits(Stream),
    Decimal {
        stream: Stream,
        bytes: usize,
        scale: i32,
    },
    Strings(Offsets, Stream),
    /// Views of 16 bytes, and the buffers that long strings lie in, each read whole when first needed.
    Views(Stream, Vec<(Stream, usize, Option<Vec<u8>>)>),
    /// Indices, their type, and each entry's bytes unless it is null.
    Dictionary(Stream, DType, Vec<Option<Vec<u8>>>),
}

struct ArrayDecoder {
    /// From the outermost in.
    lists: Vec<(Level, Offsets)>,
    leaf: Level,
    values: Values,
    /// Bytes in one value as it is given out; 0 for text.
    size: usize,
}

impl ArrayDecoder {
    fn new(batch: &Batch, at: usize, mut field: &Field) -> Decoded<Self> {
        let (mut position, mut lists) = (batch.columns[at], Vec::new());
        let stream = |position: &mut Position| batch.buffer(position)?.stream();
        let offsets = |position: &mut Position, large: bool| -> Decoded<Offsets> {
            Ok(Offsets::Stored(stream(position)?, if large { DType::Int64 } else { DType::Int32 }))
        };
        loop {
            let (data_type, (len, has_nulls)) = (field.data_type(), batch.node(&mut position)?);
            sound!(!lists.is_empty() || len == batch.rows, "a column has {len} rows in a batch of {}", batch.rows);
            let level = Level { len, validity: has_nulls.then_some(stream(&mut position)?) };
            let values = match data_type {
                DataType::List(item) | DataType::LargeList(item) => {
                    lists.push((level, offsets(&mut position, matches!(data_type, DataType::LargeList(_)))?));
                    field = item;
                    continue;
                }
                DataType::FixedSizeList(item, len) => {
                    lists.push((level, Offsets::Every(size(*len)?)));
                    field = item;
                    continue;
                }
                DataType::Boolean => Values::Bits(stream(&mut position)?),
                DataType::Utf8 | DataType::LargeUtf8 => {
                    Values::Strings(offsets(&mut position, *data_type == DataType::LargeUtf8)?, stream(&mut position)?)
                }
                DataType::Utf8View => {
                    let (views, mut buffers) = (stream(&mut position)?, Vec::new());
                    while position.buffer < batch.columns[at + 1].buffer {
                        let span = batch.buffer(&mut position)?;
                        buffers.push((span.stream()?, span.len, None));
                    }
                    Values::Views(views, buffers)
                }
                DataType::Dictionary(index, entry) => {
                    let index = arrow_types::dtype(index).ok_or_else(|| damaged("indices are not integers"))?;
                    Values::Dictionary(stream(&mut position)?, index, dictionary(batch, field, entry)?)
                }
                _ => match arrow_types::decimal(data_type) {
                    Some((bytes, scale)) => Values::Decimal { stream: stream(&mut position)?, bytes, scale },
                    None => Values::Plain(stream(&mut position)?),
                },
            };
            let size = arrow_types::dtype(data_type).map_or(0, DType::size);
            return Ok(Self { lists, leaf: level, values, size });
        }
    }

    /// Where each of `rows` starts among the values, and where the last ends. Also calls
    /// `null_list(row, is_whole_row)` for each null list, and gives the values that lie under those.
    fn locate(
        &mut self,
        rows: Range<usize>,
        mut null_list: impl FnMut(usize, bool) -> Decoded<()>,
    ) -> Decoded<Located> {
        let mut located = Located { bounds: (rows.start..=rows.end).collect(), holes: Vec::new() };
        for (depth, (level, offsets)) in self.lists.iter_mut().enumerate() {
            for null in level.nulls(located.values())? {
                null_list(rows.start + located.row_of(null), depth == 0)?;
                located.holes.push([null, null + 1]);
            }
            if located.holes.is_empty() {
                offsets.follow(&mut located.bounds)?;
                continue;
            }
            // The bounds of rows and of holes go in one rising list, so that offsets are read once.
            let mut before = [&located.bounds, located.holes.as_flattened()].concat();
            before.sort_unstable();
            let mut after = before.clone();
            offsets.follow(&mut after)?;
            for place in located.bounds.iter_mut().chain(located.holes.as_flattened_mut()) {
                *place = after[before.partition_point(|other| other < place)];
            }
        }
        self.leaf.check(&located.values())?;
        Ok(located)
    }

    /// Reads numbers into `out`, and returns the places of the null ones, in order.
    fn read_numbers(&mut self, places: Range<usize>, out: &mut [u8]) -> Decoded<Vec<usize>> {
        if let Values::Dictionary(..) = self.values {
            let mut nulls = Vec::new();
            for ((entry, out), place) in
                self.read_bytes(places.clone())?.zip(out.chunks_exact_mut(self.size)).zip(places)
            {
                entry.map_or_else(|| nulls.push(place), |entry| out.copy_from_slice(&entry));
            }
            return Ok(nulls);
        }
        let nulls = self.leaf.nulls(places.clone())?;
        match &mut self.values {
            Values::Plain(stream) => stream.read_at(places.start * self.size, out)?,
            Values::Bits(stream) => out.iter_mut().zip(bits(stream, places)?).for_each(|(out, bit)| *out = bit.into()),
            Values::Decimal { stream, bytes, scale } => {
                let digits = stream.read(places.start * *bytes, places.len() * *bytes)?;
                for (out, digits) in out.as_chunks_mut().0.iter_mut().zip(digits.chunks_exact(*bytes)) {
                    *out = cast::decimal(digits.iter().rev().copied(), *scale).to_le_bytes();
                }
            }
            _ => return Err(damaged("text lies where numbers should")),
        }
        Ok(nulls)
    }

    /// The bytes of each value, unless it is null.
    fn read_bytes(&mut self, places: Range<usize>) -> Decoded<impl Iterator<Item = Option<Vec<u8>>> + use<>> {
        let mut nulls = self.leaf.nulls(places.clone())?;
        let is_null = |nulls: &[usize], index: usize| nulls.binary_search(&(places.start + index)).is_ok();
        let outside = || damaged("a value points outside its buffer");
        let mut all = Vec::new();
        match &mut self.values {
            Values::Strings(offsets, stream) => {
                let mut bounds: Vec<_> = (places.start..=places.end).collect();
                offsets.follow(&mut bounds)?;
                let text = stream.read(bounds[0], bounds[places.len()] - bounds[0])?;
                all.extend(bounds.windows(2).map(|ends| Some(text[ends[0] - bounds[0]..ends[1] - bounds[0]].to_vec())));
            }
            Values::Views(views, buffers) => {
                for (index, view) in views.read(places.start * 16, places.len() * 16)?.chunks_exact(16).enumerate() {
                    let word = |at: usize| cast::integer(&view[at..at + 4], DType::UInt32) as usize;
                    let text = match word(0) {
                        _ if is_null(&nulls, index) => &[],
                        len @ ..=12 => &view[4..4 + len],
                        len => {
                            let (stream, bytes, held) = buffers.get_mut(word(8)).ok_or_else(outside)?;
                            let whole = held.take().map_or_else(|| stream.read(0, *bytes), Ok)?;
                            held.insert(whole).get(word(12)..word(12) + len).ok_or_else(outside)?
                        }
                    };
                    all.push(Some(text.to_vec()));
                }
            }
            Values::Dictionary(indices, dtype, entries) => {
                let indices = indices.read(places.start * dtype.size(), places.len() * dtype.size())?;
                for (index, entry) in indices.chunks_exact(dtype.size()).enumerate() {
                    let entry = entries.get(cast::integer(entry, *dtype) as usize);
                    all.push(if is_null(&nulls, index) { None } else { entry.ok_or_else(outside)?.clone() });
                }
            }
            _ => {
                let mut numbers = zeroed(places.len() * self.size)?;
                nulls = self.read_numbers(places.clone(), &mut numbers)?;
                all.extend(numbers.chunks_exact(self.size).map(|number| Some(number.to_vec())));
            }
        }
        nulls.into_iter().for_each(|null| all[null - places.start] = None);
        Ok(all.into_iter())
    }
}

/// The entries of the dictionary that `field` uses in this batch.
fn dictionary(batch: &Batch, field: &Field, entry: &DataType) -> Decoded<Vec<Option<Vec<u8>>>> {
    #[expect(deprecated, reason = "nothing else ties a field to its dictionary")]
    let pieces = field.dict_id().and_then(|id| batch.dictionaries.get(&id));
    let mut entries = Vec::new();
    for piece in pieces.into_iter().flatten() {
        let mut decoder = ArrayDecoder::new(piece, 0, &Field::new("", entry.clone(), true))?;
        // In steps, so that memory follows the entries that exist and not those that are claimed.
        for first in (0..at_most(piece.rows, MAX_DICTIONARY, "dictionary entries")?).step_by(1 << 16) {
            entries.extend(decoder.read_bytes(first..piece.rows.min(first + (1 << 16)))?);
        }
    }
    Ok(entries)
}

/// Rows as ranges of one level's places.
struct Located {
    bounds: Vec<usize>,
    /// Ranges that lie under a null list.
    holes: Vec<[usize; 2]>,
}

impl Located {
    fn values(&self) -> Range<usize> {
        self.bounds[0]..self.bounds[self.bounds.len() - 1]
    }

    fn row_of(&self, place: usize) -> usize {
        self.bounds.partition_point(|&bound| bound <= place) - 1
    }
}

impl SegmentDecoder for ArrayDecoder {
    fn numbers(&mut self, rows: Range<usize>, rules: &Rules<'_>, out: &mut [u8]) -> Decoded<()> {
        let (width, size) = (rules.width, self.size);
        if self.lists.is_empty() {
            for null in self.read_numbers(rows.clone(), out)? {
                rules.allow_null(null, None)?;
                out[(null - rows.start) * size..][..size].fill(0);
            }
            return Ok(());
        }
        let mut absent = vec![false; rows.len()];
        let located = self.locate(rows.clone(), |row, is_whole_row| {
            absent[row - rows.start] |= is_whole_row;
            rules.allow_null(row, None)
        })?;
        let mut first = 0;
        for run in absent.chunk_by(|a, b| a == b) {
            let (bounds, out) = (&located.bounds[first..=first + run.len()], &mut out[first * width * size..]);
            let (out, first_row) = (&mut out[..run.len() * width * size], rows.start + first);
            first += run.len();
            if run[0] {
                out.fill(0);
                continue;
            }
            if let Some(odd) = bounds.windows(2).position(|ends| ends[1] - ends[0] != width) {
                return Err(rules.ragged(first_row + odd, bounds[odd + 1] - bounds[odd]));
            }
            for null in self.read_numbers(bounds[0]..bounds[run.len()], out)? {
                let at = null - bounds[0];
                rules.allow_null(first_row + at / width, Some(at % width))?;
                out[at * size..][..size].fill(0);
            }
        }
        for &[start, end] in located.holes.iter().filter(|[start, end]| start < end) {
            let row = located.row_of(start);
            if !absent[row] {
                out[(row * width + start - located.bounds[row]) * size..][..(end - start) * size].fill(0);
            }
        }
        Ok(())
    }

    fn text(&mut self, rows: Range<usize>, rules: &Rules<'_>, out: &mut Vec<String>) -> Decoded<()> {
        for (text, row) in self.read_bytes(rows.clone())?.zip(rows) {
            match text {
                Some(text) => out.push(utf8(&text)?),
                None => rules.allow_null(row, None)?,
            }
        }
        Ok(())
    }

    fn first_width(&mut self, rows: Range<usize>) -> Decoded<Option<usize>> {
        for first in rows.clone().step_by(256) {
            let mut absent = Vec::new();
            let located = self.locate(first..rows.end.min(first + 256), |row, is_whole_row| {
                absent.extend(is_whole_row.then_some(row));
                Ok(())
            })?;
            let mut widths = (first..).zip(located.bounds.windows(2).map(|ends| ends[1] - ends[0]));
            if let Some((_, width)) = widths.find(|(row, width)| *width > 0 && !absent.contains(row)) {
                return Ok(Some(width));
            }
        }
        Ok(None)
    }
}
