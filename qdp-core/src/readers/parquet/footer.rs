//! A Parquet file's metadata.

use parquet::file::metadata::{
    FooterTail, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader, ParquetStatisticsPolicy,
};

use super::thrift::Thrift;
use crate::readers::fault::{Decoded, refuse, size, sound};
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
    Ok(ParquetMetaDataReader::decode_metadata_with_options(&footer, Some(&options))?)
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
