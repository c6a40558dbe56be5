//! The counts in delta-encoded byte arrays. The parquet crate allocates for them unchecked, which
//! aborts the process where a damaged page claims billions.

use parquet::basic::Encoding;
use parquet::column::page::Page;
use parquet::schema::types::ColumnDescriptor;

use super::thrift::Thrift;
use crate::readers::fault::{Decoded, size, sound};

/// Refuses a page that lists more lengths than it has values.
pub(super) fn check_counts(page: &Page, column: &ColumnDescriptor) -> Decoded<()> {
    let lists = match page.encoding() {
        Encoding::DELTA_LENGTH_BYTE_ARRAY => 1,
        Encoding::DELTA_BYTE_ARRAY => 2,
        _ => return Ok(()),
    };
    let mut bytes = Thrift(page.buffer());
    match *page {
        Page::DataPage { rep_level_encoding, def_level_encoding, .. } => {
            let levels = [(column.max_rep_level(), rep_level_encoding), (column.max_def_level(), def_level_encoding)];
            for (_, encoding) in levels.into_iter().filter(|&(most, _)| most > 0) {
                sound!(encoding == Encoding::RLE, "delta-encoded values follow {encoding} levels");
                let len = bytemuck::pod_read_unaligned::<u32>(bytes.take(4)?);
                bytes.take(len as usize)?;
            }
        }
        Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, .. } => {
            bytes.take(rep_levels_byte_len as usize + def_levels_byte_len as usize)?;
        }
        Page::DictionaryPage { .. } => return Ok(()),
    }
    (0..lists).try_for_each(|_| pass_lengths(&mut bytes, page.num_values() as usize))
}

/// Moves past a DELTA_BINARY_PACKED list of at most `most` integers.
fn pass_lengths(bytes: &mut Thrift<'_>, most: usize) -> Decoded<()> {
    let (block, parts, count) = (size(bytes.varint()?)?, size(bytes.varint()?)?, size(bytes.varint()?)?);
    sound!(count <= most, "a page of {most} values lists {count} lengths");
    sound!((1..=block).contains(&parts), "a block of {block} lengths has {parts} parts");
    // The first value stands alone, and each block begins with its least step and its parts' bit widths.
    bytes.varint()?;
    let (part_len, mut left) = (block / parts, count.saturating_sub(1));
    while left > 0 {
        bytes.varint()?;
        for &bits in bytes.take(parts)?.iter().take(left.div_ceil(part_len)) {
            bytes.take(usize::from(bits) * part_len / 8)?;
            left = left.saturating_sub(part_len);
        }
    }
    Ok(())
}
