//! TensorFlow's `TensorProto`, serialised to a `.pb` file.
//!
//! Decoding the whole message would hold all its values, so raw ones are found and then streamed like an npy file's.

use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use super::ReadOptions;
use super::arrays::{self, Array, Item};
use super::fault::{Decoded, damaged, refuse, size, sound};
use super::limits::{at_most, zeroed};
use super::source::Opened;
use super::storage::Blob;
use super::stream::Span;
use crate::base::dtype::DType;

/// For values that must be decoded whole: integers as varints, and a shape that repeats the last value.
const MAX_LISTED_BYTES: usize = 256 << 20;
const LISTED: &str = "bytes of values that are not one whole tensor_content";
const HEAD_BYTES: usize = 4096;

#[derive(Message)]
struct Tensor {
    #[prost(int32, tag = "1")]
    dtype: i32,
    #[prost(message, optional, tag = "2")]
    shape: Option<Shape>,
    #[prost(bytes = "vec", tag = "4")]
    content: Vec<u8>,
    #[prost(float, repeated, tag = "5")]
    floats: Vec<f32>,
    #[prost(double, repeated, tag = "6")]
    doubles: Vec<f64>,
    #[prost(int32, repeated, tag = "7")]
    ints: Vec<i32>,
    #[prost(float, repeated, tag = "9")]
    complex_floats: Vec<f32>,
    #[prost(int64, repeated, tag = "10")]
    longs: Vec<i64>,
    #[prost(bool, repeated, tag = "11")]
    bools: Vec<bool>,
    #[prost(double, repeated, tag = "12")]
    complex_doubles: Vec<f64>,
    #[prost(int32, repeated, tag = "13")]
    halves: Vec<i32>,
    #[prost(uint32, repeated, tag = "16")]
    unsigned_ints: Vec<u32>,
    #[prost(uint64, repeated, tag = "17")]
    unsigned_longs: Vec<u64>,
}

#[derive(Message)]
struct Shape {
    #[prost(message, repeated, tag = "2")]
    axes: Vec<Axis>,
}

#[derive(Message)]
struct Axis {
    #[prost(int64, tag = "1")]
    len: i64,
}

impl Tensor {
    /// The type, and the values that are listed in its field, packed.
    fn listed(&self) -> Decoded<(DType, Vec<u8>)> {
        fn packed<T: bytemuck::NoUninit>(dtype: DType, values: &[T]) -> (DType, Vec<u8>) {
            (dtype, bytemuck::cast_slice(values).to_vec())
        }
        let narrowed = |dtype: DType, values: &[i32]| {
            (dtype, values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(dtype.size())).collect())
        };
        Ok(match self.dtype {
            1 => packed(DType::Float32, &self.floats),
            2 => packed(DType::Float64, &self.doubles),
            3 => packed(DType::Int32, &self.ints),
            4 => narrowed(DType::UInt8, &self.ints),
            5 => narrowed(DType::Int16, &self.ints),
            6 => narrowed(DType::Int8, &self.ints),
            8 => packed(DType::Complex64, &self.complex_floats),
            9 => packed(DType::Int64, &self.longs),
            10 => packed(DType::Bool, &self.bools),
            14 => narrowed(DType::BFloat16, &self.halves),
            17 => narrowed(DType::UInt16, &self.ints),
            18 => packed(DType::Complex128, &self.complex_doubles),
            19 => narrowed(DType::Float16, &self.halves),
            22 => packed(DType::UInt32, &self.unsigned_ints),
            23 => packed(DType::UInt64, &self.unsigned_longs),
            other => return refuse!("this is not a TensorProto of numbers: its dtype is {other}"),
        })
    }

    fn shape(&self) -> Decoded<Vec<usize>> {
        self.shape.iter().flat_map(|shape| &shape.axes).map(|axis| size(axis.len)).collect()
    }

    fn bytes_needed(&self) -> Decoded<usize> {
        Ok(self.shape()?.into_iter().fold(self.listed()?.0.size(), usize::saturating_mul))
    }
}

pub(super) fn open(blob: Blob, options: &ReadOptions) -> Decoded<Opened> {
    let (tensor, values) = match head(&blob, &blob.read(0, blob.len().min(HEAD_BYTES))?) {
        Some((tensor, Some(values))) => (tensor, values),
        Some((tensor, None)) if tensor.shape.is_some() => {
            // No value takes more than 24 bytes with its keys.
            let count = at_most(tensor.bytes_needed()?, MAX_LISTED_BYTES, LISTED)? / tensor.listed()?.0.size();
            sound!(blob.len() <= HEAD_BYTES + 24 * count, "{} bytes are too many for {count} values", blob.len());
            decoded(&blob)?
        }
        _ => decoded(&blob)?,
    };
    let array = Array::plain(Span::stored(values), Item::Number(tensor.listed()?.0), tensor.shape()?);
    arrays::open_single(array, options)
}

/// The type and shape that precede the values, and those too if the file ends with all of them as raw bytes.
fn head(blob: &Blob, head: &[u8]) -> Option<(Tensor, Option<Blob>)> {
    let mut rest = head;
    loop {
        let before = &head[..head.len() - rest.len()];
        let (field, wire_type) = decode_key(&mut rest).ok()?;
        if wire_type == WireType::LengthDelimited && field > 3 {
            let (tensor, len) = (Tensor::decode(before).ok()?, decode_varint(&mut rest).ok()? as usize);
            let start = head.len() - rest.len();
            let raw = matches!((field, tensor.dtype), (4, _) | (5, 1) | (6, 2) | (9, 8) | (12, 18));
            let whole = len == blob.len() - start && len == tensor.bytes_needed().ok()?;
            return Some((tensor, blob.slice(start, len).ok().filter(|_| raw && whole)));
        }
        skip_field(wire_type, field, &mut rest, DecodeContext::default()).ok()?;
    }
}

fn decoded(blob: &Blob) -> Decoded<(Tensor, Blob)> {
    let bytes = blob.read(0, at_most(blob.len(), MAX_LISTED_BYTES, LISTED)?)?;
    let mut tensor = Tensor::decode(&bytes[..]).map_err(damaged)?;
    let ((dtype, listed), needed) = (tensor.listed()?, tensor.bytes_needed()?);
    let mut values = std::mem::take(&mut tensor.content);
    if values.is_empty() && needed > 0 {
        let (count, size) = (listed.len() / dtype.size(), dtype.size());
        sound!(
            count > 0 && count * size == listed.len() && listed.len() <= needed,
            "{count} values do not fit the shape"
        );
        // TensorFlow leaves out the repeats of the last value.
        values = zeroed(at_most(needed, MAX_LISTED_BYTES, LISTED)?)?;
        let (given, repeats) = values.split_at_mut(listed.len());
        given.copy_from_slice(&listed);
        repeats.iter_mut().zip(listed[listed.len() - size..].iter().cycle()).for_each(|(out, byte)| *out = *byte);
    }
    Ok((tensor, Blob::memory(values)))
}
