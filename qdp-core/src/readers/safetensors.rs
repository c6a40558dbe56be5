//! `.safetensors` files.

use safetensors::Dtype;
use safetensors::tensor::Metadata;

use super::ReadOptions;
use super::arrays::{self, Array, Item};
use super::fault::{Decoded, damaged, size, sound};
use super::limits::{MAX_HEADER_BYTES, at_most};
use super::source::Opened;
use super::storage::Blob;
use super::stream::Span;
use crate::base::dtype::DType;

pub(super) fn open(blob: Blob, options: &ReadOptions) -> Decoded<Opened> {
    let header = blob.slice(8, size(u64::from_le_bytes(blob.array(0)?))?)?;
    let header = header.read(0, at_most(header.len(), MAX_HEADER_BYTES, "bytes of header")?)?;
    let metadata: Metadata = serde_json::from_slice(&header).map_err(damaged)?;
    let data = blob.slice(8 + header.len(), metadata.data_len())?;
    sound!(8 + header.len() + data.len() == blob.len(), "the header leaves some of the file's bytes unexplained");
    let mut arrays = Vec::new();
    for (name, tensor) in metadata.tensors() {
        let (start, end) = tensor.data_offsets;
        let span = Span::stored(data.slice(start, end.wrapping_sub(start))?);
        arrays.push((name, Array::plain(span, item(tensor.dtype), tensor.shape.clone())));
    }
    arrays.sort_by(|a, b| a.0.cmp(&b.0));
    arrays::open_archive(&arrays, options)
}

fn item(dtype: Dtype) -> Item {
    Item::Number(match dtype {
        Dtype::BOOL => DType::Bool,
        Dtype::U8 => DType::UInt8,
        Dtype::I8 => DType::Int8,
        Dtype::U16 => DType::UInt16,
        Dtype::I16 => DType::Int16,
        Dtype::U32 => DType::UInt32,
        Dtype::I32 => DType::Int32,
        Dtype::U64 => DType::UInt64,
        Dtype::I64 => DType::Int64,
        Dtype::F16 => DType::Float16,
        Dtype::BF16 => DType::BFloat16,
        Dtype::F32 => DType::Float32,
        Dtype::F64 => DType::Float64,
        Dtype::C64 => DType::Complex64,
        other => return Item::Other(format!("the unsupported type {other:?}")),
    })
}
