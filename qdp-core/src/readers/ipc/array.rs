//! One column of one record batch, read by range of rows.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef};
use bytes::Bytes;

use super::buffers::{Integers, Level, bits};
use super::messages::{Batch, Position};
use crate::base::dtype::DType;
use crate::readers::column::{EachText, Lists, Rules, SegmentDecoder, Stored};
use crate::readers::fault::{Decoded, damaged, size, sound};
use crate::readers::limits::{at_most, zeroed};
use crate::readers::storage::Blob;
use crate::readers::stream::{Span, Stream};
use crate::readers::{arrow_types, cast};

const MAX_DICTIONARY: usize = 1 << 24;
const ENTRIES_STEP: usize = 1 << 14;

pub(super) struct BatchColumn {
    pub batch: Arc<Batch>,
    pub field: FieldRef,
    pub at: usize,
    /// Which member is meant, if the column is a struct.
    pub member: Option<usize>,
}

impl Stored for BatchColumn {
    fn rows(&self) -> usize {
        self.batch.rows
    }

    fn blobs(&self) -> Vec<Blob> {
        let buffers = self.batch.columns[self.at].buffer..self.batch.columns[self.at + 1].buffer;
        buffers.filter_map(|index| self.batch.stored_buffer(index).ok()).collect()
    }

    fn decoder(&self) -> Decoded<Box<dyn SegmentDecoder>> {
        let (Self { batch, field, at, member }, rows) = (self, self.batch.rows);
        let decoder = ArrayDecoder::new(batch, &mut batch.columns[*at].clone(), field, *member)?;
        let len = decoder.lists.first().map_or(decoder.leaf.len, |(level, _)| level.len);
        sound!(len == rows, "a column has {len} rows in a batch of {rows}");
        Ok(Box::new(decoder))
    }
}

enum Lengths {
    Fixed(usize),
    Offsets(Integers),
}

/// A value's bytes, unless it is null.
type Entry = Option<Bytes>;

enum Values {
    Plain(Stream),
    Bits(Stream),
    /// With the size of one, and their scale.
    Decimals(Stream, usize, i32),
    Strings(Integers, Stream),
    /// Views of 16 bytes, and the buffers that long strings lie in, each read whole when first needed.
    Views(Stream, Vec<(Span, Option<Bytes>)>),
    Dictionary(Integers, Vec<Entry>),
    Runs(Box<Runs>),
}

/// Run-end-encoded values, read as a dictionary that moves along them.
struct Runs {
    ends: Integers,
    values: ArrayDecoder,
    /// The runs at hand: which they are, and the end and the value of each.
    window: Range<usize>,
    held: Vec<(usize, Entry)>,
}

impl Runs {
    /// The value at a place, which is no earlier than the last one.
    fn at(&mut self, place: usize) -> Decoded<Entry> {
        while self.held.last().is_none_or(|(end, _)| *end <= place) {
            self.window = self.window.end..self.values.leaf.len.min(self.window.end + ENTRIES_STEP);
            let ends = self.ends.read(self.window.clone())?;
            sound!(!ends.is_empty() && ends.is_sorted(), "runs end early or run backwards");
            let is_needed = ends[ends.len() - 1] > place;
            let values = if is_needed { self.values.entries(self.window.clone())? } else { Vec::new() };
            self.held = ends.into_iter().zip(values).collect();
        }
        Ok(self.held[self.held.partition_point(|(end, _)| *end <= place)].1.clone())
    }
}

struct ArrayDecoder {
    /// From the outermost in. A struct counts as a list of one value.
    lists: Vec<(Level, Lengths)>,
    leaf: Level,
    values: Values,
    /// Bytes in one value as it is given out; 0 for text.
    size: usize,
}

impl ArrayDecoder {
    fn new(batch: &Batch, position: &mut Position, field: &Field, member: Option<usize>) -> Decoded<Self> {
        let stream = |position: &mut Position| batch.buffer(position)?.stream();
        let integers = |position: &mut Position, of: &DataType| {
            let size = of.primitive_width().filter(|_| of.is_integer());
            Decoded::Ok(Integers(stream(position)?, size.ok_or_else(|| damaged("indices are not integers"))?))
        };
        let (data_type, (len, has_nulls)) = (field.data_type(), batch.node(position)?);
        let is_large = matches!(data_type, DataType::LargeList(_) | DataType::LargeUtf8);
        let offset_type = if is_large { DataType::Int64 } else { DataType::Int32 };
        let validity = if let DataType::RunEndEncoded(..) = data_type { None } else { Some(stream(position)?) };
        let level = Level { len, validity: validity.filter(|_| has_nulls) };
        let around = |level, lengths, position: &mut Position, item| {
            let mut decoder = Self::new(batch, position, item, None)?;
            decoder.lists.insert(0, (level, lengths));
            Ok(decoder)
        };
        let values = match (data_type, member) {
            (DataType::List(item) | DataType::LargeList(item), _) => {
                return around(level, Lengths::Offsets(integers(position, &offset_type)?), position, item);
            }
            (DataType::FixedSizeList(item, len), _) => {
                return around(level, Lengths::Fixed(size(*len)?), position, item);
            }
            (DataType::Struct(members), Some(at)) => {
                members[..at].iter().try_for_each(|member| batch.pass(position, member.data_type()))?;
                return around(level, Lengths::Fixed(1), position, &members[at]);
            }
            (DataType::Boolean, _) => Values::Bits(stream(position)?),
            (DataType::Utf8 | DataType::LargeUtf8, _) => {
                Values::Strings(integers(position, &offset_type)?, stream(position)?)
            }
            (DataType::Utf8View, _) => {
                let (views, count) = (stream(position)?, batch.view_buffers(position)?);
                Values::Views(views, (0..count).map(|_| Ok((batch.buffer(position)?, None))).collect::<Decoded<_>>()?)
            }
            (DataType::Dictionary(index, entry), _) => {
                Values::Dictionary(integers(position, index)?, dictionary(batch, field, entry)?)
            }
            (DataType::RunEndEncoded(ends, values), _) => {
                // The ends are an array of their own, without nulls.
                batch.node(position)?;
                batch.buffer(position)?;
                let (ends, values) = (integers(position, ends.data_type())?, Self::new(batch, position, values, None)?);
                Values::Runs(Box::new(Runs { ends, values, window: 0..0, held: Vec::new() }))
            }
            _ => match arrow_types::decimal(data_type) {
                Some((bytes, scale)) => Values::Decimals(stream(position)?, bytes, scale),
                None => Values::Plain(stream(position)?),
            },
        };
        Ok(Self { lists: Vec::new(), leaf: level, values, size: arrow_types::dtype(data_type).map_or(0, DType::size) })
    }

    fn locate(&mut self, rows: Range<usize>) -> Decoded<Located> {
        let mut located = Located { bounds: (rows.start..=rows.end).collect(), absent: Vec::new(), holes: Vec::new() };
        for (depth, (level, lengths)) in self.lists.iter_mut().enumerate() {
            let places = located.places();
            match level.nulls(places.clone())? {
                nulls if depth == 0 => located.absent = nulls,
                nulls => located.holes.extend(nulls.into_iter().map(|null| [null, null + 1])),
            }
            let marks = located.bounds.iter_mut().chain(located.holes.as_flattened_mut());
            match lengths {
                Lengths::Fixed(len) => marks.for_each(|place| *place = place.saturating_mul(*len)),
                Lengths::Offsets(stored) => {
                    let offsets = stored.offsets(places.clone())?;
                    marks.for_each(|place| *place = offsets[*place - places.start]);
                }
            }
        }
        sound!(located.places().end <= self.leaf.len, "lists reach past their {} values", self.leaf.len);
        Ok(located)
    }

    /// Reads numbers into `out`, with 0 for a null, and returns the places of the null ones, in order.
    fn read_numbers(&mut self, places: Range<usize>, out: &mut [u8]) -> Decoded<Vec<usize>> {
        let (first, size) = (places.start, self.size);
        let nulls = if let Values::Dictionary(..) | Values::Runs(_) = self.values {
            let mut nulls = Vec::new();
            // In steps, as an entry takes more memory than its number.
            for (start, out) in places.step_by(ENTRIES_STEP).zip(out.chunks_mut(ENTRIES_STEP * size)) {
                let entries = self.entries(start..start + out.len() / size)?;
                for (place, (entry, out)) in (start..).zip(entries.into_iter().zip(out.chunks_exact_mut(size))) {
                    entry.map_or_else(|| nulls.push(place), |entry| out.copy_from_slice(&entry));
                }
            }
            nulls
        } else {
            let nulls = self.leaf.nulls(places.clone())?;
            match &mut self.values {
                Values::Plain(stream) => stream.read_at(first * size, out)?,
                Values::Bits(stream) => {
                    out.iter_mut().zip(bits(stream, places)?).for_each(|(out, bit)| *out = bit.into())
                }
                Values::Decimals(stream, bytes, scale) => {
                    let digits = stream.read(first * *bytes, places.len() * *bytes)?;
                    for (out, digits) in out.as_chunks_mut().0.iter_mut().zip(digits.chunks_exact(*bytes)) {
                        *out = cast::decimal(digits.iter().rev().copied(), *scale).to_le_bytes();
                    }
                }
                _ => return Err(damaged("text lies where numbers should")),
            }
            nulls
        };
        nulls.iter().for_each(|null| out[(null - first) * size..][..size].fill(0));
        Ok(nulls)
    }

    fn entries(&mut self, places: Range<usize>) -> Decoded<Vec<Entry>> {
        let (first, size, nulls) = (places.start, self.size, self.leaf.nulls(places.clone())?);
        let outside = || damaged("a value points outside its buffer");
        // What lies at a null's place may be anything.
        let each = |entry: &mut dyn FnMut(usize) -> Decoded<Entry>| {
            let is_null = |index: usize| nulls.binary_search(&(first + index)).is_ok();
            (0..places.len()).map(|index| if is_null(index) { Ok(None) } else { entry(index) }).collect()
        };
        match &mut self.values {
            Values::Strings(offsets, stream) => {
                let offsets = offsets.offsets(places.clone())?;
                let text = Bytes::from(stream.read(offsets[0], offsets[places.len()] - offsets[0])?);
                each(&mut |index| Ok(Some(text.slice(offsets[index] - offsets[0]..offsets[index + 1] - offsets[0]))))
            }
            Values::Views(views, buffers) => {
                let views = Bytes::from(views.read(first * 16, places.len() * 16)?);
                each(&mut |index| {
                    let word = |at: usize| cast::integer(&views[16 * index + at..][..4], DType::UInt32) as usize;
                    let (buffer, start) = if word(0) <= 12 {
                        (&views, 16 * index + 4)
                    } else {
                        let (span, held) = buffers.get_mut(word(8)).ok_or_else(outside)?;
                        let whole =
                            held.take().map_or_else(|| span.stream()?.read(0, span.len).map(Bytes::from), Ok)?;
                        (&*held.insert(whole), word(12))
                    };
                    Ok(Some(buffer.slice_ref(buffer.get(start..start + word(0)).ok_or_else(outside)?)))
                })
            }
            Values::Dictionary(indices, entries) => {
                let indices = indices.read(places.clone())?;
                each(&mut |index| entries.get(indices[index]).cloned().ok_or_else(outside))
            }
            Values::Runs(runs) => each(&mut |index| runs.at(first + index)),
            _ => {
                let mut numbers = zeroed(places.len() * size)?;
                self.read_numbers(places.clone(), &mut numbers)?;
                let numbers = Bytes::from(numbers);
                each(&mut |index| Ok(Some(numbers.slice(index * size..(index + 1) * size))))
            }
        }
    }

    fn read_lists(&mut self, first_row: usize, located: &Located) -> Decoded<Lists> {
        let (places, size) = (located.places(), self.size);
        let mut values = zeroed(places.len().saturating_mul(size))?;
        let mut nulls = self.read_numbers(places.clone(), &mut values)?;
        for &[start, end] in &located.holes {
            values[(start - places.start) * size..(end - places.start) * size].fill(0);
            nulls.extend(start..end);
        }
        nulls.iter_mut().for_each(|null| *null -= places.start);
        nulls.sort_unstable();
        let mut rows: Vec<_> =
            located.bounds.windows(2).map(|ends| Some(ends[0] - places.start..ends[1] - places.start)).collect();
        located.absent.iter().for_each(|row| rows[row - first_row] = None);
        Ok(Lists { rows, values, nulls })
    }
}

/// The entries of the dictionary that `field` uses in this batch.
fn dictionary(batch: &Batch, field: &Field, entry: &DataType) -> Decoded<Vec<Entry>> {
    #[expect(deprecated, reason = "nothing else ties a field to its dictionary")]
    let pieces = field.dict_id().and_then(|id| batch.dictionaries.get(&id)).map_or(&[][..], Vec::as_slice);
    at_most(pieces.iter().fold(0, |sum, piece| piece.rows.saturating_add(sum)), MAX_DICTIONARY, "dictionary entries")?;
    let (field, mut entries) = (Field::new("", entry.clone(), true), Vec::new());
    for piece in pieces {
        entries.extend(ArrayDecoder::new(piece, &mut Position::default(), &field, None)?.entries(0..piece.rows)?);
    }
    Ok(entries)
}

/// Rows as ranges of one level's places.
struct Located {
    /// Where each row starts, and where the last one ends.
    bounds: Vec<usize>,
    /// The rows that are null.
    absent: Vec<usize>,
    /// Ranges that lie under a null list within a row.
    holes: Vec<[usize; 2]>,
}

impl Located {
    fn places(&self) -> Range<usize> {
        self.bounds[0]..self.bounds[self.bounds.len() - 1]
    }
}

impl SegmentDecoder for ArrayDecoder {
    fn numbers(&mut self, rows: Range<usize>, rules: &Rules<'_>, out: &mut [u8]) -> Decoded<()> {
        let (mut places, width) = (rows.clone(), rules.width);
        if !self.lists.is_empty() {
            let located = self.locate(rows.clone())?;
            let is_ragged = located.bounds.windows(2).any(|ends| ends[1] - ends[0] != width);
            if is_ragged || !located.absent.is_empty() || !located.holes.is_empty() {
                return self.read_lists(rows.start, &located)?.spread(rows.start, rules, out);
            }
            places = located.places();
        }
        let mut nulls = self.read_numbers(places.clone(), out)?.into_iter().map(|null| null - places.start);
        nulls.try_for_each(|at| rules.allow_null(rows.start + at / width, Some(at % width)))
    }

    fn lists(&mut self, rows: Range<usize>) -> Decoded<Lists> {
        let located = self.locate(rows.clone())?;
        self.read_lists(rows.start, &located)
    }

    fn text(&mut self, rows: Range<usize>, each: EachText<'_>) -> Decoded<()> {
        if let (Values::Strings(offsets, stream), None) = (&mut self.values, &self.leaf.validity) {
            // The usual case needs no entries.
            let offsets = offsets.offsets(rows.clone())?;
            let text = stream.read(offsets[0], offsets[rows.len()] - offsets[0])?;
            return offsets
                .windows(2)
                .try_for_each(|ends| each(Some(&text[ends[0] - offsets[0]..ends[1] - offsets[0]])));
        }
        self.entries(rows)?.iter().try_for_each(|text| each(text.as_deref()))
    }
}
