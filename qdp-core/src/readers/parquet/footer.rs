//! A Parquet file's metadata.

use arrow_schema::Schema;
use base64::prelude::{BASE64_STANDARD, Engine};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, parquet_to_arrow_schema};
use parquet::file::metadata::{
    FileMetaData, FooterTail, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader, ParquetStatisticsPolicy,
};

use super::thrift::{LIST, STRUCT, Thrift};
use crate::readers::arrow_types;
use crate::readers::fault::{Decoded, damaged, refuse, size, sound};
use crate::readers::limits::{MAX_HEADER_BYTES, MAX_NESTING, at_most};
use crate::readers::storage::Blob;

pub(super) fn read(blob: &Blob) -> Decoded<ParquetMetaData> {
    let tail = FooterTail::try_new(&blob.array(blob.len().saturating_sub(8))?)?;
    if tail.is_encrypted_footer() {
        return refuse!("the file is encrypted");
    }
    let len = tail.metadata_length();
    sound!(len + 8 <= blob.len(), "the footer claims {len} bytes");
    let footer = blob.read(blob.len() - 8 - len, at_most(len, MAX_HEADER_BYTES, "bytes of footer")?)?;
    check_schema(&mut Thrift(&footer))?;
    let options = ParquetMetaDataOptions::new()
        .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_size_stats_policy(ParquetStatisticsPolicy::SkipAll);
    let decode = |footer: &[u8]| Ok(ParquetMetaDataReader::decode_metadata_with_options(footer, Some(&options))?);
    decode(&footer).or_else(|fault| {
        // The fields that lead to each row group, to each of its columns, and to that column's metadata.
        let (path, mut trimmed) = ([4, 1, 3], Vec::new());
        copy_standard_fields(&mut Thrift(&footer), &path, &mut trimmed).and_then(|()| decode(&trimmed)).or(Err(fault))
    })
}

/// Copies a struct without the last fields of the structs at the end of `path`. QDP needs none of them, and Dremio
/// keeps a list in a field that the format has since given to a number, which the crate cannot skip.
fn copy_standard_fields(footer: &mut Thrift<'_>, path: &[i64], out: &mut Vec<u8>) -> Decoded<()> {
    const LAST_NEEDED: i64 = 11;
    let (mut id, mut start) = (0, footer.0);
    while let Some(kind) = footer.field(&mut id)? {
        let structs = match kind {
            LIST if path.first() == Some(&id) => footer.list()?.0,
            STRUCT if path.first() == Some(&id) => 1,
            _ => footer.skip(kind, 0).map(|()| 0)?,
        };
        if !path.is_empty() || id <= LAST_NEEDED {
            out.extend(&start[..start.len() - footer.0.len()]);
        }
        (0..structs).try_for_each(|_| copy_standard_fields(footer, &path[1..], out))?;
        start = footer.0;
    }
    out.push(0);
    Ok(())
}

/// The columns' types, with what an Arrow writer has noted about them.
pub(super) fn arrow_schema(file: &FileMetaData) -> Decoded<Schema> {
    let mut notes = file.key_value_metadata().cloned().unwrap_or_default();
    if let Some(text) =
        notes.iter_mut().find(|note| note.key == ARROW_SCHEMA_META_KEY).and_then(|note| note.value.as_mut())
    {
        let mut bytes = BASE64_STANDARD.decode(&text).map_err(damaged)?;
        let start = if bytes.starts_with(&[0xff; 4]) { bytes.len().min(8) } else { 0 };
        arrow_types::hide_int128(&mut bytes[start..], arrow_types::in_message);
        *text = BASE64_STANDARD.encode(bytes);
    }
    Ok(parquet_to_arrow_schema(file.schema_descr(), Some(&notes))?)
}

/// The crate recurses into the schema and allocates for each group's children, both without limit.
fn check_schema(footer: &mut Thrift<'_>) -> Decoded<()> {
    const SCHEMA: i64 = 2;
    const NUM_CHILDREN: i64 = 5;
    let mut id = 0;
    while let Some(kind) = footer.field(&mut id)? {
        if id != SCHEMA {
            footer.skip(kind, 0)?;
            continue;
        }
        // How many children each open group still awaits.
        let mut open: Vec<usize> = Vec::new();
        for remaining in (0..footer.list()?.0).rev() {
            let (mut id, mut children) = (0, 0);
            while let Some(kind) = footer.field(&mut id)? {
                if id == NUM_CHILDREN { children = size(footer.integer()?)? } else { footer.skip(kind, 0)? }
            }
            sound!(children <= remaining.min(footer.0.len()), "a group claims {children} columns");
            while open.pop_if(|awaited| *awaited == 0).is_some() {}
            if let Some(awaited) = open.last_mut() {
                *awaited -= 1;
            }
            open.push(children);
            // Each list takes two levels.
            at_most(open.len().saturating_sub(2) / 2, MAX_NESTING, "levels of nesting")?;
        }
        break;
    }
    Ok(())
}
