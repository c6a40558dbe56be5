//! A column chunk's values and levels as rows of equal length.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::DataType as ArrowType;
use parquet::basic::Type as Physical;
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{
    AsBytes, BoolType, ByteArrayType, DataType, DoubleType, FixedLenByteArrayType, FloatType, Int32Type, Int64Type,
};

use super::pages::ColumnChunk;
use crate::readers::column::{Rules, SegmentDecoder, Stored, utf8};
use crate::readers::fault::{Decoded, damaged, sound};
use crate::readers::{arrow_types, cast};

/// Values decoded at a time: few enough that they and their levels stay in the cache.
const BATCH_VALUES: usize = 16 << 10;

pub(super) struct Leaf {
    pub chunk: Arc<ColumnChunk>,
    pub value_type: ArrowType,
}

/// Writes values as the column's type.
type Convert<T> = Box<dyn Fn(&[T], &mut [u8]) + Send>;

fn copied<T: bytemuck::NoUninit>() -> Convert<T> {
    Box::new(|values, out| out.copy_from_slice(bytemuck::cast_slice(values)))
}

fn mapped<T, const N: usize>(convert: impl Fn(&T) -> [u8; N] + Send + 'static) -> Convert<T> {
    Box::new(move |values, out| out.as_chunks_mut().0.iter_mut().zip(values).for_each(|(out, x)| *out = convert(x)))
}

fn from_bytes<T: AsBytes>(scale: Option<i32>) -> Convert<T> {
    match scale {
        Some(scale) => mapped(move |x: &T| cast::decimal(x.as_bytes().iter().copied(), scale).to_le_bytes()),
        None => mapped(|float16: &T| float16.as_bytes().first_chunk::<2>().copied().unwrap_or_default()),
    }
}

impl Leaf {
    fn typed<T: DataType>(&self, convert: Convert<T::T>) -> Decoded<Box<dyn SegmentDecoder>> {
        let (chunk, values) = (self.chunk.clone(), Vec::new());
        Ok(Box::new(LeafDecoder::<T> {
            chunk,
            convert,
            reader: None,
            values,
            defined: Vec::new(),
            repeated: Vec::new(),
        }))
    }
}

impl Stored for Leaf {
    fn decoder(&self) -> Decoded<Box<dyn SegmentDecoder>> {
        let scale = arrow_types::decimal(&self.value_type).map(|(_, scale)| scale);
        let size = arrow_types::dtype(&self.value_type).map(|dtype| dtype.size());
        match (self.chunk.descriptor.physical_type(), scale, size) {
            (Physical::BOOLEAN, None, Some(1)) => self.typed::<BoolType>(copied()),
            (Physical::INT32, None, Some(1)) => self.typed::<Int32Type>(mapped(|&x| [x as u8])),
            (Physical::INT32, None, Some(2)) => self.typed::<Int32Type>(mapped(|&x| (x as u16).to_le_bytes())),
            (Physical::INT32, None, Some(4)) => self.typed::<Int32Type>(copied()),
            (Physical::INT64, None, Some(8)) => self.typed::<Int64Type>(copied()),
            (Physical::FLOAT, None, Some(4)) => self.typed::<FloatType>(copied()),
            (Physical::DOUBLE, None, Some(8)) => self.typed::<DoubleType>(copied()),
            (Physical::INT32, Some(scale), _) => {
                self.typed::<Int32Type>(mapped(move |&x| cast::scaled(f64::from(x), scale).to_le_bytes()))
            }
            (Physical::INT64, Some(scale), _) => {
                self.typed::<Int64Type>(mapped(move |&x| cast::scaled(x as f64, scale).to_le_bytes()))
            }
            (Physical::FIXED_LEN_BYTE_ARRAY, Some(_), _) | (Physical::FIXED_LEN_BYTE_ARRAY, _, Some(2)) => {
                self.typed::<FixedLenByteArrayType>(from_bytes(scale))
            }
            (Physical::BYTE_ARRAY, Some(_), _) | (Physical::BYTE_ARRAY, _, None) => {
                self.typed::<ByteArrayType>(from_bytes(scale))
            }
            (physical, ..) => Err(damaged(format!("{} is stored as {physical}", self.value_type))),
        }
    }
}

struct LeafDecoder<T: DataType> {
    chunk: Arc<ColumnChunk>,
    convert: Convert<T::T>,
    reader: Option<ColumnReaderImpl<T>>,
    /// The last batch: its values that are not null, its definition levels and its repetition levels.
    values: Vec<T::T>,
    defined: Vec<i16>,
    repeated: Vec<i16>,
}

impl<T: DataType> LeafDecoder<T> {
    /// A reader that stands at `row`, and has come there from the page in which `from` starts.
    fn reader_at(&self, row: usize, from: usize, width: usize) -> Decoded<ColumnReaderImpl<T>> {
        let (pages, first_value) = self.chunk.pages_for(from, width)?;
        let mut reader = ColumnReaderImpl::new(self.chunk.descriptor.clone(), Box::new(pages));
        // Where the first page begins within a row, the crate counts the rest of it as one.
        let mut ahead = row - first_value / width;
        if first_value > 0 && ahead > 0 && width > 1 {
            let (.., levels) = reader.read_records(1, Some(&mut Vec::new()), Some(&mut Vec::new()), &mut Vec::new())?;
            if levels != width - first_value % width {
                // Ragged rows that make up for each other have shifted the count: only the chunk's start is sure.
                return self.reader_at(row, 0, width);
            }
            ahead -= 1;
        }
        sound!(reader.skip_records(ahead)? == ahead, "a column has too few rows");
        Ok(reader)
    }

    fn read_batch(&mut self, rows: Range<usize>, width: usize) -> Decoded<()> {
        let resumed = self.reader.take().map_or_else(|| self.reader_at(rows.start, rows.start, width), Ok)?;
        let Self { chunk, reader, values, defined, repeated, .. } = self;
        let reader = reader.insert(resumed);
        values.clear();
        defined.clear();
        repeated.clear();
        let (mut count, ..) = reader.read_records(rows.len(), Some(defined), Some(repeated), values)?;
        if count < rows.len() {
            // The crate does not count the chunk's last row if its last page is an empty one.
            count = count.max(repeated.iter().filter(|&&level| level == 0).count());
        }
        sound!(count == rows.len(), "a column has too few rows");
        sound!(rows.end < chunk.rows || reader.skip_records(1)? == 0, "a column has too many rows");
        sound!(repeated.first().is_none_or(|&level| level == 0), "a list continues where a row should start");
        Ok(())
    }

    /// Whether the batch is `rows` rows of `width` values, none of them null.
    fn is_dense(&self, rows: usize, width: usize) -> bool {
        self.values.len() == rows * width
            && self.defined.len() <= self.values.len()
            && self.repeated.iter().step_by(width).all(|&level| level == 0)
    }

    /// The definition level from which a place in the innermost list exists, be its value null or not.
    fn place_level(&self) -> i16 {
        let descriptor = &self.chunk.descriptor;
        descriptor.max_def_level() - i16::from(descriptor.self_type().is_optional())
    }

    /// The slow way, for a batch with a null or a ragged row.
    fn spread(&mut self, first_row: usize, rules: &Rules<'_>, out: &mut [u8], size: usize) -> Decoded<()> {
        // A column stores no levels where they could only be 0.
        let levels = self.defined.len().max(self.values.len());
        self.defined.resize(levels, 0);
        self.repeated.resize(levels, 0);
        let (present, place) = (self.chunk.descriptor.max_def_level(), self.place_level());
        let (mut values, mut defined) = (&self.values[..], &self.defined[..]);
        let rows = self.repeated.chunk_by(|_, &next| next != 0).zip(out.chunks_exact_mut(rules.width * size));
        for (row, (repeated, out)) in (first_row..).zip(rows) {
            let levels;
            (levels, defined) = defined.split_at(repeated.len());
            out.fill(0);
            if self.chunk.nullable && levels == [0] {
                rules.allow_null(row, None)?;
                continue;
            }
            let places = || levels.iter().filter(|&&level| level >= place);
            if places().count() != rules.width {
                return Err(rules.ragged(row, places().count()));
            }
            for (position, (&level, out)) in places().zip(out.chunks_exact_mut(size)).enumerate() {
                match values.split_first() {
                    Some((value, rest)) if level == present => {
                        (self.convert)(std::slice::from_ref(value), out);
                        values = rest;
                    }
                    _ => rules.allow_null(row, Some(position))?,
                }
            }
        }
        Ok(())
    }
}

impl<T: DataType> SegmentDecoder for LeafDecoder<T> {
    fn numbers(&mut self, rows: Range<usize>, rules: &Rules<'_>, out: &mut [u8]) -> Decoded<()> {
        let (row_bytes, step) = (out.len() / rows.len(), (BATCH_VALUES / rules.width).max(1));
        for (first, out) in rows.step_by(step).zip(out.chunks_mut(step * row_bytes)) {
            let count = out.len() / row_bytes;
            self.read_batch(first..first + count, rules.width)?;
            if self.is_dense(count, rules.width) {
                (self.convert)(&self.values, out);
            } else {
                self.spread(first, rules, out, row_bytes / rules.width)?;
            }
        }
        Ok(())
    }

    fn text(&mut self, rows: Range<usize>, rules: &Rules<'_>, out: &mut Vec<String>) -> Decoded<()> {
        self.read_batch(rows.clone(), 1)?;
        if let Some(null) = self.defined.iter().position(|&level| level != self.chunk.descriptor.max_def_level()) {
            rules.allow_null(rows.start + null, None)?;
        }
        self.values.iter().try_for_each(|value| utf8(value.as_bytes()).map(|text| out.push(text)))
    }

    fn first_width(&mut self, rows: Range<usize>) -> Decoded<Option<usize>> {
        for row in rows {
            self.read_batch(row..row + 1, 1)?;
            if let width @ 1.. = self.defined.iter().filter(|&&level| level >= self.place_level()).count() {
                return Ok(Some(width));
            }
        }
        Ok(None)
    }
}
