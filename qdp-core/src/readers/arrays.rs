//! Dense arrays as npy, npz, safetensors and TensorProto store them.

use std::ops::Range;
use std::sync::Arc;

use super::ReadOptions;
use super::column::{Column, EachText, Role, Rules, Segment, SegmentDecoder, Stored};
use super::fault::{Decoded, damaged, refuse, sound};
use super::limits::{CHUNK_BYTES, MAX_NESTING, at_most, width_of};
use super::select::{Candidate, Holds, select};
use super::source::Opened;
use super::storage::Blob;
use super::stream::{Codec, Span, Stream};
use super::table::Table;
use crate::base::dtype::DType;
use crate::base::error::option;

#[derive(Clone)]
pub(super) enum Item {
    Number(DType),
    /// `len` code units of `unit` bytes each, padded with zeros: UTF-32, or UTF-8 if `unit` is 1.
    Text {
        unit: usize,
        len: usize,
    },
    /// Dates or durations.
    Time,
    /// Something unreadable, and its description.
    Other(String),
}

#[derive(Clone)]
pub(super) struct Array {
    pub span: Span,
    /// Where the values start in the span.
    pub offset: usize,
    pub item: Item,
    pub shape: Vec<usize>,
    pub big_endian: bool,
    pub fortran_order: bool,
}

impl Array {
    /// A little-endian, row-major array that fills `span`.
    pub fn plain(span: Span, item: Item, shape: Vec<usize>) -> Self {
        Self { span, offset: 0, item, shape, big_endian: false, fortran_order: false }
    }

    fn holds(&self) -> Holds {
        match &self.item {
            Item::Other(what) => Holds::Other(what.clone()),
            Item::Time => Holds::Other("an unsupported type of dates or durations".into()),
            _ if self.shape.is_empty() => Holds::Other("a single value with no axes".into()),
            Item::Number(_) => Holds::Numbers,
            Item::Text { .. } if self.shape.len() == 1 => Holds::Text,
            Item::Text { .. } => Holds::Other("a table of text".into()),
        }
    }

    fn item_bytes(&self) -> usize {
        match self.item {
            Item::Number(dtype) => dtype.size(),
            Item::Text { unit, len } => unit.saturating_mul(len),
            Item::Time | Item::Other(_) => 0,
        }
    }

    fn column(&self, name: &str, role: Role) -> Decoded<Column> {
        at_most(self.shape.len(), MAX_NESTING, "axes")?;
        let row_shape = &self.shape[1..];
        let (shape, held) = (&self.shape, self.span.len.saturating_sub(self.offset));
        let needed = shape.iter().try_fold(self.item_bytes(), |bytes, &len| bytes.checked_mul(len));
        sound!(needed == Some(held) && self.item_bytes() > 0, "{held} bytes do not make an array of shape {shape:?}");
        let column_major = self.fortran_order && width_of(row_shape)? > 1;
        let dtype = if let Item::Number(dtype) = self.item { Some(dtype) } else { None };
        let stored = Arc::new(Self { fortran_order: column_major, ..self.clone() });
        let segment = Segment { dtype, part: "".into(), stored };
        let mut column = Column::new(name.to_owned(), role, Some(row_shape.to_vec()), vec![segment])?;
        column.column_major = column_major;
        Ok(column)
    }
}

/// Opens a file that is one array.
pub(super) fn open_single(array: Array, options: &ReadOptions) -> Decoded<Opened> {
    if options.columns.is_some() || options.label.is_some() {
        return refuse!("the file is one array with no names, so columns and label do not apply");
    }
    match array.holds() {
        Holds::Other(what) => refuse!("the array holds {what}, not rows of numbers"),
        Holds::Text => refuse!("the array holds text, not numbers"),
        _ => Ok(Opened { columns: Vec::new(), ..open_archive(&[("the array".into(), array)], options)? }),
    }
}

/// Opens a file of named arrays.
pub(super) fn open_archive(arrays: &[(String, Array)], options: &ReadOptions) -> Decoded<Opened> {
    let candidate =
        |(name, array): &(String, Array)| Candidate { name: name.clone(), holds: array.holds(), is_index: false };
    let selection = select(&arrays.iter().map(candidate).collect::<Vec<_>>(), options, "array")?;
    let roles = selection.roles(options);
    // The one array that can be read may be the labels of one that cannot.
    let (chosen, rows) = (&arrays[roles[0].0].0, arrays[roles[0].0].1.shape.first());
    for (name, array) in arrays.iter().filter(|(_, array)| options.columns.is_none() && array.shape.first() == rows) {
        if let (Holds::Other(what), false) = (array.holds(), matches!(array.item, Item::Time)) {
            let columns = option("columns=[...]");
            return refuse!("array '{name}' holds {what}: if '{chosen}' holds the features, name it in {columns}");
        }
    }
    let columns = roles.iter().map(|&(at, role)| arrays[at].1.column(&arrays[at].0, role));
    let table = Table::new(columns.collect::<Decoded<_>>()?, selection.skipped)?;
    let first = &arrays[roles[0].0].1;
    let compressed = roles.iter().any(|&(at, _)| arrays[at].1.span.codec != Codec::Stored);
    let step = if compressed { usize::MAX } else { table.chunk_rows() };
    let opened = table.open([(first.shape[0], step)].into_iter(), CHUNK_BYTES)?;
    Ok(Opened { one_dimensional: roles.len() == 1 && first.shape.len() == 1, ..opened })
}

impl Stored for Array {
    fn rows(&self) -> usize {
        self.shape[0]
    }

    fn blobs(&self) -> Vec<Blob> {
        vec![self.span.blob.clone()]
    }

    fn decoder(&self) -> Decoded<Box<dyn SegmentDecoder>> {
        Ok(Box::new(ArrayDecoder { stream: self.span.stream()?, array: self.clone() }))
    }
}

struct ArrayDecoder {
    array: Array,
    stream: Stream,
}

impl ArrayDecoder {
    /// Reads each position's values for `rows`, and lays them out with the positions in row-major order.
    fn read_column_major(&mut self, rows: Range<usize>, out: &mut [u8]) -> Decoded<()> {
        let Array { offset, shape, .. } = &self.array;
        let size = self.array.item_bytes();
        let (stride, len) = (shape[0] * size, rows.len() * size);
        // Short columns are read many at a time, gaps and all.
        let together = if stride - len < 4096 { CHUNK_BYTES / stride } else { 0 }.max(1);
        let positions = out.len() / len;
        let place = |mut stored: usize| {
            shape[1..].iter().fold(0, |place, axis| {
                let index = stored % axis;
                stored /= axis;
                place * axis + index
            })
        };
        for first in (0..positions).step_by(together) {
            let (start, count) = (offset + first * stride + rows.start * size, together.min(positions - first));
            if count == 1 {
                self.stream.read_at(start, &mut out[place(first) * len..][..len])?;
                continue;
            }
            let bytes = self.stream.read(start, (count - 1) * stride + len)?;
            for (stored, values) in (first..).zip(bytes.chunks(stride)) {
                out[place(stored) * len..][..len].copy_from_slice(&values[..len]);
            }
        }
        Ok(())
    }
}

impl SegmentDecoder for ArrayDecoder {
    fn numbers(&mut self, rows: Range<usize>, rules: &Rules<'_>, out: &mut [u8]) -> Decoded<()> {
        if self.array.fortran_order {
            self.read_column_major(rows, out)?;
        } else {
            self.stream.read_at(self.array.offset + rows.start * rules.width * self.array.item_bytes(), out)?;
        }
        match self.array.item {
            Item::Number(DType::Bool) => out.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0)),
            Item::Number(dtype) if self.array.big_endian => {
                out.chunks_exact_mut(dtype.size() / dtype.parts()).for_each(<[u8]>::reverse);
            }
            _ => {}
        }
        Ok(())
    }

    fn text(&mut self, rows: Range<usize>, each: EachText<'_>) -> Decoded<()> {
        let size = self.array.item_bytes();
        let code = if self.array.big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
        // The padding may be far longer than the text.
        let step = (CHUNK_BYTES / size).max(1);
        for first in rows.clone().step_by(step) {
            let items = self.stream.read(self.array.offset + first * size, step.min(rows.end - first) * size)?;
            for item in items.chunks_exact(size) {
                let text = match self.array.item {
                    Item::Text { unit: 1, .. } => String::from_utf8(item.to_vec()).ok(),
                    _ => item.as_chunks().0.iter().map(|&unit| char::from_u32(code(unit))).collect(),
                };
                let text = text.ok_or_else(|| damaged("a label is not Unicode text"))?;
                each(Some(text.trim_end_matches('\0').as_bytes()))?;
            }
        }
        Ok(())
    }
}
