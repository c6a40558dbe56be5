//! NumPy's `.npy` files, and `.npz` archives of them.

use npyz::{Endianness, NpyHeader, Order, TypeChar};
use zip::{CompressionMethod, ZipArchive};

use super::ReadOptions;
use super::arrays::{self, Array, Item};
use super::fault::{Decoded, damaged, refuse, size, sound};
use super::limits::at_most;
use super::source::Opened;
use super::storage::Blob;
use super::stream::{Codec, Span};
use crate::base::dtype::DType;

const MAX_HEADER_BYTES: usize = 1 << 16;
const MAX_ARRAYS: usize = 1 << 16;

pub(super) fn open(blob: Blob, options: &ReadOptions) -> Decoded<Opened> {
    arrays::open_single(array(Span::stored(blob))?, options)
}

pub(super) fn open_archive(blob: Blob, options: &ReadOptions) -> Decoded<Opened> {
    // The crate reads the whole directory at once. Only a ZIP64 end record can count more entries than the limit.
    let end = blob.read(blob.len().saturating_sub(98), blob.len().min(40))?;
    if let Some(count) = end.strip_prefix(b"PK\x06\x06").and_then(<[u8]>::last_chunk) {
        at_most(size(u64::from_le_bytes(*count))?, MAX_ARRAYS, "arrays")?;
    }
    let mut archive = ZipArchive::new(blob.reader(4096))?;
    let mut arrays = Vec::new();
    for index in 0..at_most(archive.len(), MAX_ARRAYS, "arrays")? {
        let entry = archive.by_index_raw(index)?;
        let name = entry.name()?;
        let Some(name) = name.strip_suffix(".npy").filter(|_| !name.starts_with("__MACOSX/")) else { continue };
        let start = entry.data_start().ok_or_else(|| damaged("an array has no data"))?;
        let (stored, crc) = (blob.slice(size(start)?, size(entry.compressed_size())?)?, entry.crc32());
        let span = match entry.compression() {
            _ if entry.encrypted() => return refuse!("array '{name}' is encrypted"),
            CompressionMethod::Stored => Span::checksummed(stored, crc),
            CompressionMethod::Deflated => Span::new(stored, Codec::Deflate { crc }, size(entry.size())?)?,
            other => return refuse!("array '{name}' is compressed by {other}: save it with numpy.savez_compressed"),
        };
        arrays.push((name.to_owned(), array(span)?));
    }
    arrays::open_archive(&arrays, options)
}

fn array(span: Span) -> Decoded<Array> {
    let mut stream = span.stream()?;
    let start = stream.read(0, span.len.min(12))?;
    let offset = match start.strip_prefix(b"\x93NUMPY") {
        Some(&[1, _, low, high, ..]) => 10 + usize::from(u16::from_le_bytes([low, high])),
        Some(&[_, _, a, b, c, d]) => 12 + u32::from_le_bytes([a, b, c, d]) as usize,
        _ => return Err(damaged("NumPy's magic bytes are missing")),
    };
    let mut header = stream.read(0, at_most(offset, MAX_HEADER_BYTES, "bytes of header")?)?;
    // Python 2 wrote a shape as (3L, 2L).
    for at in 12..header.len() {
        if header[at] == b'L' && header[at - 1].is_ascii_digit() {
            header[at] = b' ';
        }
    }
    let rows = first_axis(&header);
    // The parser's time grows exponentially with nesting, and only a structured type needs any.
    let brackets = |of: &[u8]| header[10..].iter().filter(|byte| of.contains(byte)).count();
    let other = |what: &str| Ok(Array::plain(span.clone(), Item::Other(what.to_owned()), Vec::from_iter(rows)));
    if header.windows(10).any(|text| text == b"'descr': [") {
        return other("records with named fields (save them with pandas as Parquet)");
    }
    sound!(brackets(b"{[(") <= 4, "the header is not that of an array");
    let header = NpyHeader::from_reader(&header[..]).map_err(|error| damaged(error.to_string().replace('\n', " ")))?;
    let npyz::DType::Plain(stored) = header.dtype() else { return other("records with named fields") };
    let len = size(stored.size_field())?;
    let number = |kind: &str| DType::ALL.iter().find(|dtype| dtype.name() == format!("{kind}{}", len * 8)).copied();
    let item = match stored.type_char() {
        TypeChar::Object => return other("pickled Python objects (convert them with astype(float) before saving)"),
        TypeChar::Bool => Some(Item::Number(DType::Bool)),
        TypeChar::Int => number("int").map(Item::Number),
        TypeChar::Uint => number("uint").map(Item::Number),
        TypeChar::Float => number("float").map(Item::Number),
        TypeChar::Complex => number("complex").map(Item::Number),
        TypeChar::ByteStr => Some(Item::Text { unit: 1, len }),
        TypeChar::UnicodeStr => Some(Item::Text { unit: 4, len }),
        TypeChar::DateTime | TypeChar::TimeDelta => Some(Item::Time),
        _ => None,
    };
    Ok(Array {
        span,
        offset,
        item: item.unwrap_or_else(|| Item::Other(format!("the unsupported type '{stored}'"))),
        shape: header.shape().iter().map(|&len| size(len)).collect::<Decoded<_>>()?,
        big_endian: stored.endianness() == Endianness::Big,
        fortran_order: header.order() == Order::Fortran,
    })
}

/// The rows of an array whose header may be past parsing.
fn first_axis(header: &[u8]) -> Option<usize> {
    String::from_utf8_lossy(header).rsplit_once("'shape': (")?.1.split(',').next()?.trim().parse().ok()
}
