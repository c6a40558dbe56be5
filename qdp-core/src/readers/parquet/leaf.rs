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
use crate::readers::column::{EachText, Lists, Rules, SegmentDecoder, Stored};
use crate::readers::fault::{Decoded, damaged, sound};
use crate::readers::storage::Blob;
use crate::readers::{arrow_types, cast};

/// Values decoded at a time: few enough that they and their levels stay in the cache.
const BATCH_VALUES: usize = 16 << 10;

#[derive(Clone)]
pub(super) struct Leaf {
    pub chunk: Arc<ColumnChunk>,
    /// Whether a whole row may be null.
    pub nullable: bool,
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
        let (leaf, values, defined, repeated) = (self.clone(), Vec::new(), Vec::new(), Vec::new());
        Ok(Box::new(LeafDecoder::<T> { leaf, convert, reader: None, values, defined, repeated }))
    }

    /// Bytes in one value as it is given out; `None` for text.
    fn size(&self) -> Option<usize> {
        arrow_types::dtype(&self.value_type).map(|dtype| dtype.size())
    }
}

impl Stored for Leaf {
    fn rows(&self) -> usize {
        self.chunk.rows
    }

    fn blobs(&self) -> Vec<Blob> {
        vec![self.chunk.blob.clone()]
    }

    fn decoder(&self) -> Decoded<Box<dyn SegmentDecoder>> {
        let scale = arrow_types::decimal(&self.value_type).map(|(_, scale)| scale);
        match (self.chunk.descriptor.physical_type(), scale, self.size()) {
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
    leaf: Leaf,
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
        let (pages, first_value) = self.leaf.chunk.pages_for(from, width)?;
        let mut reader = ColumnReaderImpl::new(self.leaf.chunk.descriptor.clone(), Box::new(pages));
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
        let Self { leaf, reader, values, defined, repeated, .. } = self;
        let reader = reader.insert(resumed);
        values.clear();
        defined.clear();
        repeated.clear();
        let (count, ..) = reader.read_records(rows.len(), Some(defined), Some(repeated), values)?;
        sound!(count == rows.len(), "a column has too few rows");
        sound!(rows.end < leaf.chunk.rows || reader.skip_records(1)? == 0, "a column has too many rows");
        sound!(repeated.first().is_none_or(|&level| level == 0), "a list continues where a row should start");
        Ok(())
    }

    /// Whether the batch is `rows` rows of `width` values, none of them null.
    fn is_dense(&self, rows: usize, width: usize) -> bool {
        self.values.len() == rows * width
            && self.defined.len() <= self.values.len()
            && self.repeated.iter().step_by(width).all(|&level| level == 0)
    }

    /// The batch, whatever nulls and lengths its rows have.
    fn batch_lists(&mut self) -> Lists {
        // A column stores no levels where they could only be 0.
        let levels = self.defined.len().max(self.values.len());
        self.defined.resize(levels, 0);
        self.repeated.resize(levels, 0);
        let (descriptor, size) = (&self.leaf.chunk.descriptor, self.leaf.size().unwrap_or(0));
        let present = descriptor.max_def_level();
        // The level from which a place in the innermost list exists, be its value null or not.
        let place = present - i16::from(descriptor.self_type().is_optional());
        let (mut lists, mut defined, mut end) = (Lists::default(), &self.defined[..], 0);
        for repeated in self.repeated.chunk_by(|_, &next| next != 0) {
            let (start, levels) = (end, defined.split_off(..repeated.len()).unwrap_or_default());
            if self.leaf.nullable && levels == [0] {
                lists.rows.push(None);
                continue;
            }
            for &level in levels.iter().filter(|&&level| level >= place) {
                lists.nulls.extend((level != present).then_some(end));
                end += 1;
            }
            lists.rows.push(Some(start..end));
        }
        lists.values = vec![0; end * size];
        // The values between each null and the next.
        let mut start = 0;
        for (nulls_before, &null) in lists.nulls.iter().chain([&end]).enumerate() {
            let values = &self.values[start - nulls_before..null - nulls_before];
            (self.convert)(values, &mut lists.values[start * size..null * size]);
            start = null + 1;
        }
        lists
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
                self.batch_lists().spread(first, rules, out)?;
            }
        }
        Ok(())
    }

    fn lists(&mut self, rows: Range<usize>) -> Decoded<Lists> {
        self.read_batch(rows, 1).map(|()| self.batch_lists())
    }

    fn text(&mut self, rows: Range<usize>, each: EachText<'_>) -> Decoded<()> {
        self.read_batch(rows.clone(), 1)?;
        self.defined.resize(rows.len(), 0);
        let (present, mut values) =
            (self.leaf.chunk.descriptor.max_def_level(), self.values.iter().map(AsBytes::as_bytes));
        self.defined.iter().try_for_each(|&level| each(if level == present { values.next() } else { None }))
    }
}
