//! A borrowed view of input rows: where they lie, their type and their strides.

use std::marker::PhantomData;
use std::ops::Range;

use half::{bf16, f16};

use crate::base::dtype::{DType, Element};
use crate::base::error::{Result, invalid};

/// Where memory lies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Place {
    /// In host memory.
    Host,
    /// On the GPU with this ordinal.
    Cuda(usize),
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Host => write!(f, "cpu"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
        }
    }
}

/// One axis of a view.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Axis {
    pub len: usize,
    /// In bytes; may be zero or negative.
    pub stride: isize,
}

/// Rows of numbers that someone else owns. Axes after the first count as one, in row-major order.
#[derive(Debug, Clone)]
pub struct Rows<'a> {
    pub(crate) start: *const u8,
    pub(crate) place: Place,
    pub(crate) dtype: DType,
    pub(crate) rows: Axis,
    /// Innermost first, merged where their strides allow, and never empty.
    pub(crate) columns: Vec<Axis>,
    width: usize,
    /// The number that messages give to the first row.
    pub(crate) first_row: usize,
    owner: PhantomData<&'a [u8]>,
}

// SAFETY: a view only reads, like the `&[u8]` that it stands for.
unsafe impl Send for Rows<'_> {}
// SAFETY: as above.
unsafe impl Sync for Rows<'_> {}

impl<'a> Rows<'a> {
    /// Views `values` as `num_rows` rows of `width` values.
    pub fn from_slice<T: Element>(values: &'a [T], num_rows: usize, width: usize) -> Result<Self> {
        // SAFETY: an `Element` has no padding, so all of its bytes may be read.
        let bytes = unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) };
        Self::from_bytes(bytes, T::DTYPE, num_rows, width)
    }

    /// As [`Self::from_slice`], for values that will be written through the view.
    pub(crate) fn from_mut_slice<T: Element>(values: &'a mut [T], num_rows: usize, width: usize) -> Result<Self> {
        let checked = Rows::from_slice(values, num_rows, width)?.columns;
        let rows = Axis { len: num_rows, stride: (width * size_of::<T>()) as isize };
        let start = values.as_mut_ptr().cast_const().cast();
        Ok(Self {
            start,
            place: Place::Host,
            dtype: T::DTYPE,
            rows,
            columns: checked,
            width,
            first_row: 0,
            owner: PhantomData,
        })
    }

    /// Views `bytes`, which need no alignment, as `num_rows` rows of `width` values.
    pub fn from_bytes(bytes: &'a [u8], dtype: DType, num_rows: usize, width: usize) -> Result<Self> {
        let needed = num_rows.checked_mul(width).and_then(|values| values.checked_mul(dtype.size()));
        if needed != Some(bytes.len()) {
            let values = bytes.len() / dtype.size();
            return Err(invalid!("{values} values are not {num_rows} rows of {width} values"));
        }
        // SAFETY: the shape covers exactly the borrowed bytes.
        unsafe { Self::from_raw(bytes.as_ptr(), Place::Host, dtype, &[num_rows, width], None) }
    }

    /// Rows of no values, for a circuit that has neither features nor a start.
    pub fn without_values(num_rows: usize) -> Self {
        let (start, dtype) = (std::ptr::dangling::<f64>().cast(), DType::Float64);
        let (rows, columns) = (Axis { len: num_rows, stride: 0 }, vec![Axis { len: 0, stride: dtype.size() as isize }]);
        Self { start, place: Place::Host, dtype, rows, columns, width: 0, first_row: 0, owner: PhantomData }
    }

    /// Views an array whose first axis counts rows. `strides` are in bytes; `None` means row-major.
    ///
    /// # Safety
    /// Every value that the shape and strides reach must be readable at `place` and stay unchanged
    /// during `'a`, and on a GPU until the work queued on it has run.
    pub unsafe fn from_raw(
        start: *const u8,
        place: Place,
        dtype: DType,
        shape: &[usize],
        strides: Option<&[isize]>,
    ) -> Result<Self> {
        let Some((&num_rows, inner)) = shape.split_first() else {
            return Err(invalid!("data is a single number: give a row of values, or rows of them"));
        };
        if strides.is_some_and(|strides| strides.len() != shape.len()) {
            return Err(invalid!("an array of shape {shape:?} needs {} strides", shape.len()));
        }
        let too_large = || invalid!("an array of shape {shape:?} is too large to address");
        let mut columns: Vec<Axis> = Vec::new();
        let mut packed = dtype.size() as isize;
        for (index, &len) in inner.iter().enumerate().rev() {
            let stride = strides.map_or(packed, |strides| strides[index + 1]);
            packed = isize::try_from(len).ok().and_then(|len| packed.checked_mul(len)).ok_or_else(too_large)?;
            match columns.last_mut() {
                _ if len == 1 => {}
                Some(last) if last.stride.checked_mul(last.len as isize) == Some(stride) => {
                    last.len = last.len.saturating_mul(len)
                }
                _ => columns.push(Axis { len, stride }),
            }
        }
        if columns.is_empty() {
            columns.push(Axis { len: 1, stride: dtype.size() as isize });
        }
        isize::try_from(num_rows).ok().and_then(|rows| packed.checked_mul(rows)).ok_or_else(too_large)?;
        let stride = strides.filter(|_| num_rows > 1).map_or(packed, |strides| strides[0]);
        let rows = Axis { len: num_rows, stride };
        // Offsets within the view are later computed without a check.
        let extend = |reach: isize, axis: &Axis| {
            reach.checked_add_unsigned(axis.stride.unsigned_abs().checked_mul(axis.len.saturating_sub(1))?)
        };
        columns.iter().chain([&rows]).try_fold(0, extend).ok_or_else(too_large)?;
        let width = packed as usize / dtype.size();
        Ok(Self { start, place, dtype, rows, columns, width, first_row: 0, owner: PhantomData })
    }

    /// As [`Self::from_raw`], for any number of axes. A single number is one row, and so is a 1-D
    /// array unless `as_column` makes a row of each value.
    ///
    /// # Safety
    /// As for [`Self::from_raw`].
    #[doc(hidden)]
    pub unsafe fn from_array(
        start: *const u8,
        place: Place,
        dtype: DType,
        shape: &[usize],
        strides: Option<&[isize]>,
        as_column: bool,
    ) -> Result<Self> {
        // SAFETY: an added axis of length 1 reaches no other values.
        unsafe {
            match (shape, strides) {
                ([], _) => Self::from_raw(start, place, dtype, &[1], None),
                (&[len], None) if !as_column => Self::from_raw(start, place, dtype, &[1, len], None),
                (&[len], Some(&[stride])) if !as_column => {
                    Self::from_raw(start, place, dtype, &[1, len], Some(&[0, stride]))
                }
                _ => Self::from_raw(start, place, dtype, shape, strides),
            }
        }
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.rows.len
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Values in each row.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The type of the values.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Where the values lie.
    pub fn place(&self) -> Place {
        self.place
    }

    /// Makes messages count these rows from `first_row`, for a chunk of a larger source.
    pub fn numbered_from(self, first_row: usize) -> Self {
        Self { first_row, ..self }
    }

    /// Some of the rows, which keep their numbers.
    pub(crate) fn slice(&self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len());
        Self {
            start: self.row_start(range.start),
            rows: Axis { len: range.len(), ..self.rows },
            first_row: self.first_row + range.start,
            ..self.clone()
        }
    }

    /// Each row once, or else the only row so many times. They are numbered from 0.
    pub(crate) fn repeated(&self, len: usize) -> Self {
        Self { rows: if len == 1 { self.rows } else { Axis { len, stride: 0 } }, first_row: 0, ..self.clone() }
    }

    /// Bytes in one row once it is packed.
    pub(crate) fn row_bytes(&self) -> usize {
        self.width * self.dtype.size()
    }

    /// The addresses from the lowest byte of the view to its highest.
    pub(crate) fn span(&self) -> Range<usize> {
        let mut span = self.start.addr()..self.start.addr().saturating_add(self.dtype.size());
        for axis in self.columns.iter().chain([&self.rows]) {
            let reach = axis.stride.saturating_mul(axis.len.saturating_sub(1) as isize);
            span = span.start.saturating_add_signed(reach.min(0))..span.end.saturating_add_signed(reach.max(0));
        }
        span
    }

    /// Whether the values of a row lie side by side.
    pub(crate) fn has_packed_rows(&self) -> bool {
        matches!(self.columns[..], [axis] if axis.stride == self.dtype.size() as isize)
    }

    /// Whether the view is one row-major block.
    pub(crate) fn is_packed(&self) -> bool {
        self.has_packed_rows() && self.rows.stride == self.row_bytes() as isize
    }

    /// The address of a value in the first row.
    pub(crate) fn address_of_column(&self, column: usize) -> usize {
        let step = |(address, rest): (usize, usize), axis: &Axis| {
            (address.wrapping_add_signed((rest % axis.len) as isize * axis.stride), rest / axis.len)
        };
        self.columns.iter().fold((self.start.addr(), column), step).0
    }

    /// The address of a row's first value, for a kernel.
    pub(crate) fn row_address(&self, row: usize) -> u64 {
        self.row_start(row).expose_provenance() as u64
    }

    fn row_start(&self, row: usize) -> *const u8 {
        self.start.wrapping_offset((row as isize).wrapping_mul(self.rows.stride))
    }

    /// Calls `visit(address, stride, positions)` for each evenly spaced run among `columns` of a
    /// host row, where `positions` counts from the first column asked for.
    #[inline(always)]
    fn for_each_run(&self, row: usize, columns: Range<usize>, mut visit: impl FnMut(*const u8, isize, Range<usize>)) {
        assert!(self.place == Place::Host && row < self.len() && columns.end <= self.width);
        let inner = self.columns[0];
        let mut column = columns.start;
        while column < columns.end {
            let (mut offset, mut rest, mut within) = (0, column, column);
            if self.columns.len() == 1 {
                offset = column as isize * inner.stride;
            } else {
                within %= inner.len;
                for axis in &self.columns {
                    offset += (rest % axis.len) as isize * axis.stride;
                    rest /= axis.len;
                }
            }
            let end = columns.end.min(column + inner.len - within);
            visit(
                self.row_start(row).wrapping_offset(offset),
                inner.stride,
                column - columns.start..end - columns.start,
            );
            column = end;
        }
    }

    /// Fills `values` from a host row, starting at `first_column`. A complex value takes two places.
    #[inline(always)]
    pub(crate) fn read(&self, row: usize, first_column: usize, values: &mut [f64]) {
        let columns = first_column..first_column + values.len() / self.dtype.parts();
        macro_rules! widen {
            ($stored:ty, $parts:literal, $convert:expr) => {
                self.for_each_run(row, columns, |start, stride, positions| {
                    let run = values[positions.start * $parts..positions.end * $parts].as_chunks_mut::<$parts>().0;
                    let mut copy = |stride: isize| {
                        for (index, value) in run.iter_mut().enumerate() {
                            let address = start.wrapping_offset(index as isize * stride);
                            // SAFETY: the run lies within the view, which its maker vouched for.
                            *value = unsafe { address.cast::<[$stored; $parts]>().read_unaligned() }.map($convert);
                        }
                    };
                    // A constant stride lets the compiler use vector instructions.
                    const PACKED: isize = size_of::<[$stored; $parts]>() as isize;
                    if stride == PACKED { copy(PACKED) } else { copy(stride) }
                })
            };
        }
        match self.dtype {
            DType::Bool => widen!(u8, 1, |byte| f64::from(byte != 0)),
            DType::UInt8 => widen!(u8, 1, f64::from),
            DType::Int8 => widen!(i8, 1, f64::from),
            DType::UInt16 => widen!(u16, 1, f64::from),
            DType::Int16 => widen!(i16, 1, f64::from),
            DType::UInt32 => widen!(u32, 1, f64::from),
            DType::Int32 => widen!(i32, 1, f64::from),
            DType::UInt64 => widen!(u64, 1, |value| value as f64),
            DType::Int64 => widen!(i64, 1, |value| value as f64),
            DType::Float16 => widen!(f16, 1, f64::from),
            DType::BFloat16 => widen!(bf16, 1, f64::from),
            DType::Float32 => widen!(f32, 1, f64::from),
            DType::Float64 => widen!(f64, 1, |value| value),
            DType::Complex64 => widen!(f32, 2, f64::from),
            DType::Complex128 => widen!(f64, 2, |value| value),
        }
    }

    /// Copies host values, unconverted, into `packed`, starting at the row-major index `first_value`.
    pub(crate) fn pack_into(&self, first_value: usize, mut packed: &mut [u8]) {
        let size = self.dtype.size();
        if self.is_packed() {
            assert!(self.place == Place::Host && first_value * size + packed.len() <= self.len() * self.row_bytes());
            // SAFETY: the range was just checked to lie within the view, which is one block.
            let source = unsafe { std::slice::from_raw_parts(self.start.add(first_value * size), packed.len()) };
            return packed.copy_from_slice(source);
        }
        let (mut row, mut column) = (first_value / self.width, first_value % self.width);
        while packed.len() >= size {
            let count = (self.width - column).min(packed.len() / size);
            let (part, rest) = packed.split_at_mut(count * size);
            self.for_each_run(row, column..column + count, |start, stride, positions| {
                let run = &mut part[positions.start * size..positions.end * size];
                // SAFETY: the run lies within the view, and each arm copies values of the dtype's size.
                unsafe {
                    match size {
                        _ if stride == size as isize => gather::<1>(start, 1, run),
                        1 => gather::<1>(start, stride, run),
                        2 => gather::<2>(start, stride, run),
                        4 => gather::<4>(start, stride, run),
                        8 => gather::<8>(start, stride, run),
                        _ => gather::<16>(start, stride, run),
                    }
                }
            });
            (packed, row, column) = (rest, row + 1, 0);
        }
    }
}

/// Fills `packed` with values of `SIZE` bytes that lie `stride` bytes apart, all of which must be readable.
#[inline(always)]
unsafe fn gather<const SIZE: usize>(start: *const u8, stride: isize, packed: &mut [u8]) {
    for (index, value) in packed.as_chunks_mut::<SIZE>().0.iter_mut().enumerate() {
        // SAFETY: the caller vouches for the address, and byte arrays need no alignment.
        *value = unsafe { start.offset(index as isize * stride).cast::<[u8; SIZE]>().read() };
    }
}
