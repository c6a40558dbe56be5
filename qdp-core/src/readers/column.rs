//! A chosen column or array, which is stored in one or more segments: row groups or record batches.

use std::ops::Range;
use std::sync::Arc;

use super::cast::{common, widen};
use super::fault::{Decoded, Fault, damaged, refuse};
use super::limits::{MAX_ROWS, at_most, width_of, zeroed};
use super::storage::Blob;
use crate::base::dtype::DType;

/// One segment of a column, as its format stores it.
pub(super) trait Stored: Send + Sync {
    fn rows(&self) -> usize;

    /// The stored bytes that decoding all of it reads.
    fn blobs(&self) -> Vec<Blob>;

    fn decoder(&self) -> Decoded<Box<dyn SegmentDecoder>>;
}

/// Decodes a segment. Rows count from its start, and each range follows the last.
pub(super) trait SegmentDecoder: Send {
    /// Packs the rows' values into `out`, in the segment's type.
    fn numbers(&mut self, rows: Range<usize>, rules: &Rules<'_>, out: &mut [u8]) -> Decoded<()>;

    /// The rows as they lie, for a format that has lists.
    fn lists(&mut self, _rows: Range<usize>) -> Decoded<Lists> {
        Err(damaged("a column's parts differ in type"))
    }

    /// The number of values in each row.
    fn widths(&mut self, rows: Range<usize>) -> Decoded<Vec<usize>> {
        Ok(self.lists(rows)?.rows.iter().map(|row| row.as_ref().map_or(0, Range::len)).collect())
    }

    fn text(&mut self, _rows: Range<usize>, _each: EachText<'_>) -> Decoded<()> {
        Err(damaged("numbers lie where text should"))
    }
}

/// Takes each row's text in turn, or `None` for a null.
pub(super) type EachText<'a> = &'a mut dyn FnMut(Option<&[u8]>) -> Decoded<()>;

/// Rows of any lengths.
#[derive(Default)]
pub(super) struct Lists {
    /// Each row's places among the values, unless it is null.
    pub rows: Vec<Option<Range<usize>>>,
    /// Packed, with 0 for a null.
    pub values: Vec<u8>,
    /// The places of the null values, in order.
    pub nulls: Vec<usize>,
}

impl Lists {
    /// The position in a row of its first null value.
    pub fn first_null(&self, row: usize) -> Option<usize> {
        let places = self.rows[row].as_ref()?;
        let null = self.nulls.get(self.nulls.partition_point(|&null| null < places.start))?;
        places.contains(null).then(|| null - places.start)
    }

    /// Packs the rows into `out`: the slow way, for when one is null or ragged.
    pub fn spread(&self, first_row: usize, rules: &Rules<'_>, out: &mut [u8]) -> Decoded<()> {
        let size = out.len() / self.rows.len() / rules.width;
        for (index, out) in out.chunks_exact_mut(rules.width * size).enumerate() {
            let row = first_row + index;
            match &self.rows[index] {
                None => rules.allow_null(row, None).map(|()| out.fill(0))?,
                Some(places) if places.len() != rules.width => return Err(rules.ragged(row, places.len())),
                Some(places) => out.copy_from_slice(&self.values[places.start * size..places.end * size]),
            }
            self.first_null(index).map_or(Ok(()), |position| rules.allow_null(row, Some(position)))?;
        }
        Ok(())
    }
}

#[derive(Clone)]
pub(super) struct Segment {
    /// `None` for text.
    pub dtype: Option<DType>,
    /// The file of a folder that it lies in, or nothing.
    pub part: Arc<str>,
    pub stored: Arc<dyn Stored>,
}

impl Segment {
    /// The number of values in the first row that has any.
    fn first_width(&self) -> Decoded<Option<usize>> {
        let (mut decoder, mut rows, end) = (self.stored.decoder()?, 0..1, self.stored.rows().min(1 << 20));
        while !rows.is_empty() {
            if let Some(width) = decoder.widths(rows.clone())?.into_iter().find(|&width| width > 0) {
                return Ok(Some(width));
            }
            rows = rows.end..end.min(rows.end + rows.end.min(256));
        }
        Ok(None)
    }
}

/// What a decoder must hold a segment's rows to.
pub(super) struct Rules<'a> {
    column: &'a Column,
    first_row: usize,
    pub width: usize,
}

impl Rules<'_> {
    /// Passes if a null at this row and position in its list is to be read as 0.
    pub fn allow_null(&self, row: usize, position: Option<usize>) -> Decoded<()> {
        let Column { name, role, shape, .. } = self.column;
        if *role == (Role::Feature { fill_zero: true }) {
            return Ok(());
        }
        let position = position.filter(|_| !shape.is_empty()).map(|at| format!("[{at}]")).unwrap_or_default();
        Err(Fault::null(self.first_row + row, &format!("'{name}'{position}"), *role == Role::Label))
    }

    pub fn ragged(&self, row: usize, len: usize) -> Fault {
        let (row, name, width) = (self.first_row + row, &self.column.name, self.width);
        Fault::Row(
            row,
            format!("row {row} has {len} values in column '{name}', not {width}: rows must be equally long"),
        )
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Feature { fill_zero: bool },
    Label,
}

#[derive(Clone)]
pub(super) struct Column {
    pub name: String,
    pub role: Role,
    /// `None` for text.
    pub dtype: Option<DType>,
    /// The shape of one row: empty for a single value.
    pub shape: Vec<usize>,
    pub width: usize,
    /// Whether decoders give every row's first value, then every row's second, and so on.
    pub column_major: bool,
    /// Whether the values are stored as decimals, which are rounded to float64.
    pub is_decimal: bool,
    pub segments: Vec<Segment>,
    /// Where each segment's rows end.
    ends: Vec<usize>,
}

impl Column {
    /// A `shape` of `None` stands for lists as long as the first one.
    pub fn new(name: String, role: Role, shape: Option<Vec<usize>>, mut segments: Vec<Segment>) -> Decoded<Self> {
        segments.retain(|segment| segment.stored.rows() > 0);
        let mut ends = Vec::new();
        for segment in &segments {
            ends.push(at_most(segment.stored.rows().saturating_add(*ends.last().unwrap_or(&0)), MAX_ROWS, "rows")?);
        }
        let Some(first) = segments.first() else { return refuse!("there are no rows") };
        if let Some(odd) = segments.iter().find(|segment| segment.dtype.is_some() != first.dtype.is_some()) {
            return refuse!("column '{name}' holds text in only one of {} and {}", first.part, odd.part);
        }
        let dtype = segments.iter().filter_map(|segment| segment.dtype).reduce(common);
        let probe = |segment: &Segment| segment.first_width().map_err(|fault| fault.in_part(&segment.part));
        let shape = match shape {
            Some(shape) => shape,
            None => vec![segments.iter().find_map(|segment| probe(segment).transpose()).transpose()?.unwrap_or(0)],
        };
        match width_of(&shape)? {
            0 => refuse!("every row of '{name}' is empty or null"),
            width => {
                Ok(Self { name, role, dtype, shape, width, column_major: false, is_decimal: false, segments, ends })
            }
        }
    }

    pub fn rows(&self) -> usize {
        self.ends[self.ends.len() - 1]
    }

    /// The stored bytes of the segments that lie wholly within `rows`.
    pub fn blobs(&self, rows: &Range<usize>) -> impl Iterator<Item = Blob> {
        let [first, end] = [rows.start, rows.end].map(|row| self.ends.partition_point(|&end| end <= row));
        let is_whole = move |&index: &usize| self.ends[index] - self.segments[index].stored.rows() >= rows.start;
        (first..end).filter(is_whole).flat_map(|index| self.segments[index].stored.blobs())
    }
}

/// Decodes rising ranges of a column's rows, across its segments.
#[derive(Default)]
pub(super) struct ColumnDecoder {
    current: Option<(usize, Box<dyn SegmentDecoder>)>,
}

impl ColumnDecoder {
    fn for_each_segment(
        &mut self,
        column: &Column,
        mut rows: Range<usize>,
        mut decode: impl FnMut(&mut dyn SegmentDecoder, &Segment, Range<usize>, &Rules<'_>) -> Decoded<()>,
    ) -> Decoded<()> {
        while !rows.is_empty() {
            let index = column.ends.partition_point(|&end| end <= rows.start);
            let (segment, end) = (&column.segments[index], column.ends[index].min(rows.end));
            let rules = Rules { column, first_row: column.ends[index] - segment.stored.rows(), width: column.width };
            let current = self.current.take().filter(|(current, _)| *current == index);
            let decoder = current.map_or_else(|| segment.stored.decoder(), |(_, decoder)| Ok(decoder));
            let decoded = decoder.and_then(|mut decoder| {
                decode(&mut *decoder, segment, rows.start - rules.first_row..end - rules.first_row, &rules)?;
                Ok(decoder)
            });
            let decoder = decoded.map_err(|fault| fault.in_part(&segment.part))?;
            self.current = (end < column.ends[index]).then_some((index, decoder));
            rows.start = end;
        }
        Ok(())
    }

    /// Packs `rows` into `out` as `dtype`, which is the column's type or a wider one.
    pub fn numbers(&mut self, column: &Column, rows: Range<usize>, dtype: DType, mut out: &mut [u8]) -> Decoded<()> {
        self.for_each_segment(column, rows, |decoder, segment, rows, rules| {
            let values = rows.len() * column.width;
            let (here, rest) = std::mem::take(&mut out).split_at_mut(values * dtype.size());
            out = rest;
            match segment.dtype {
                Some(stored) if stored != dtype => {
                    let mut narrow = zeroed(values * stored.size())?;
                    decoder.numbers(rows, rules, &mut narrow)?;
                    widen(&narrow, stored, here, dtype)
                }
                _ => decoder.numbers(rows, rules, here),
            }
        })
    }

    pub fn text(&mut self, column: &Column, rows: Range<usize>) -> Decoded<Vec<String>> {
        let mut all = Vec::with_capacity(rows.len());
        self.for_each_segment(column, rows, |decoder, _, mut rows, rules| {
            decoder.text(rows.clone(), &mut |text| match (rows.next().unwrap_or_default(), text.map(str::from_utf8)) {
                (row, None) => rules.allow_null(row, None),
                (_, Some(text)) => {
                    text.map(|text| all.push(text.to_owned())).map_err(|_| damaged("a label is not UTF-8 text"))
                }
            })
        })?;
        Ok(all)
    }
}
