//! Checks of a page's encoded bytes. The parquet crate trusts some of the lengths in them: a damaged one makes it
//! panic, or allocate so much that the process aborts.

use parquet::basic::{Encoding, Type};
use parquet::column::page::Page;
use parquet::schema::types::ColumnDescriptor;

use super::thrift::Thrift;
use crate::readers::fault::{Decoded, damaged, size, sound};

pub(super) fn check(page: &Page, column: &ColumnDescriptor) -> Decoded<()> {
    let (mut bytes, count) = (Thrift(page.buffer()), page.num_values() as usize);
    let (repetition, definition) = (column.max_rep_level(), column.max_def_level());
    let (repeated, defined) = match *page {
        Page::DataPage { rep_level_encoding, def_level_encoding, .. } => (
            levels(&mut bytes, rep_level_encoding, repetition, count)?,
            levels(&mut bytes, def_level_encoding, definition, count)?,
        ),
        Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, .. } => {
            (bytes.take(rep_levels_byte_len as usize)?, bytes.take(def_levels_byte_len as usize)?)
        }
        Page::DictionaryPage { .. } => {
            sound!(count <= bytes.0.len().max(2), "a dictionary claims {count} values");
            return pass_plain(&mut bytes, column, || Ok(count));
        }
    };
    pass_runs(repeated, bit_width(repetition), count, None)?;
    pass_runs(defined, bit_width(definition), count, None)?;
    let present = || match defined {
        [] => Ok(if definition == 0 { count } else { 0 }),
        _ => pass_runs(defined, bit_width(definition), count, Some(definition as u64)),
    };
    match (page.encoding(), bytes.0) {
        (Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY, [bits, runs @ ..]) => {
            pass_runs(runs, usize::from(*bits), count, None)?;
        }
        (Encoding::PLAIN, _) => pass_plain(&mut bytes, column, present)?,
        (Encoding::RLE, _) => drop(pass_runs(with_length(&mut bytes)?, 1, count, None)?),
        (Encoding::BYTE_STREAM_SPLIT, _) => {
            let value_bytes = match column.physical_type() {
                Type::INT32 | Type::FLOAT => 4,
                Type::INT64 | Type::DOUBLE => 8,
                _ => size(column.type_length())?,
            };
            bytes.take(present()? * value_bytes)?;
        }
        (Encoding::DELTA_BINARY_PACKED, _) => pass_deltas(&mut bytes, present()?..=count, None)?,
        (encoding @ (Encoding::DELTA_LENGTH_BYTE_ARRAY | Encoding::DELTA_BYTE_ARRAY), _) => {
            let (counts, mut total) = (present()?..=count, 0);
            if encoding == Encoding::DELTA_BYTE_ARRAY {
                // The lengths of the prefixes that each value shares with the last.
                pass_deltas(&mut bytes, counts.clone(), None)?;
            }
            pass_deltas(&mut bytes, counts, Some(&mut total))?;
            bytes.take(total)?;
        }
        _ => {}
    }
    Ok(())
}

fn bit_width(most: i16) -> usize {
    (i16::BITS - most.leading_zeros()) as usize
}

/// The number at `index` among those of `bits` bits that are packed in `bytes`.
fn unpack(bytes: &[u8], bits: usize, index: usize) -> u64 {
    let (first, shift) = (index * bits / 8, index * bits % 8);
    let word = bytes.iter().skip(first).take(bits.div_ceil(8) + 1).rfold(0, |word, &byte| word << 8 | u128::from(byte));
    (word >> shift & ((1 << bits) - 1)) as u64
}

/// Takes bytes that follow their own length.
fn with_length<'a>(bytes: &mut Thrift<'a>) -> Decoded<&'a [u8]> {
    let len: u32 = bytemuck::pod_read_unaligned(bytes.take(4)?);
    bytes.take(len as usize)
}

/// Moves past PLAIN byte arrays. The crate checks the values of other types itself.
fn pass_plain(bytes: &mut Thrift<'_>, column: &ColumnDescriptor, count: impl Fn() -> Decoded<usize>) -> Decoded<()> {
    let count = if column.physical_type() == Type::BYTE_ARRAY { count()? } else { 0 };
    (0..count).try_for_each(|_| with_length(bytes).map(drop))
}

/// Moves past one kind of level in a page of version 1, and gives their runs.
fn levels<'a>(bytes: &mut Thrift<'a>, encoding: Encoding, most: i16, count: usize) -> Decoded<&'a [u8]> {
    match encoding {
        _ if most == 0 => Ok(&[]),
        Encoding::RLE => with_length(bytes),
        _ => bytes.take((count * bit_width(most)).div_ceil(8)).map(|_| &[][..]),
    }
}

/// Goes through `left` values in repeated and bit-packed runs, and counts those that equal `sought`.
fn pass_runs(runs: &[u8], bits: usize, mut left: usize, sought: Option<u64>) -> Decoded<usize> {
    let (mut runs, mut found) = (Thrift(runs), 0);
    while left > 0 && !runs.0.is_empty() {
        let header = size(runs.varint()?)?;
        let (len, is_packed) = (header / 2, header % 2 == 1);
        let (count, stored) = if is_packed { (8 * len, len * bits) } else { (len, bits.div_ceil(8)) };
        // Writers may leave out the padding of the last run.
        let (count, stored) = (count.min(left), runs.take(stored.min(runs.0.len()))?);
        found += match sought {
            Some(sought) if is_packed => (0..count).filter(|&index| unpack(stored, bits, index) == sought).count(),
            Some(sought) if unpack(stored, bits, 0) == sought => count,
            _ => 0,
        };
        left -= count;
    }
    Ok(found)
}

/// Moves past a DELTA_BINARY_PACKED list of integers. If they are lengths, adds them to `total`.
fn pass_deltas(
    bytes: &mut Thrift<'_>,
    counts: std::ops::RangeInclusive<usize>,
    mut total: Option<&mut usize>,
) -> Decoded<()> {
    let (block, parts, count) = (size(bytes.varint()?)?, size(bytes.varint()?)?, size(bytes.varint()?)?);
    sound!(counts.contains(&count), "a page of {} values lists {count} lengths or steps", counts.start());
    sound!((1..=block).contains(&parts), "a block of {block} values has {parts} parts");
    // The first value stands alone, and each block begins with its least step and its parts' bit widths.
    let (mut value, part_len, mut left) = (bytes.integer()? as u32, block / parts, count.saturating_sub(1));
    total.iter_mut().for_each(|total| **total = count.min(1) * value as usize);
    while left > 0 {
        let least = bytes.integer()? as u32;
        for &bits in bytes.take(parts)?.iter().take(left.div_ceil(part_len)) {
            let (bits, len) = (usize::from(bits), part_len.min(left));
            let steps = bytes.take((bits * part_len / 8).min(bytes.0.len()))?;
            if bits > 64 || steps.len() * 8 < bits * len {
                return Err(damaged("a page ends within its values"));
            }
            if let Some(total) = &mut total {
                for index in 0..len {
                    value = value.wrapping_add(least).wrapping_add(unpack(steps, bits, index) as u32);
                    **total += value as usize;
                }
            }
            left -= len;
        }
    }
    Ok(())
}
