//! The footer, and the sizes in Thrift headers that the parquet crate would trust too far.

use parquet::file::metadata::{
    FooterTail, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader, ParquetStatisticsPolicy,
};
use prost::encoding::decode_varint;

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

/// The decompressed size that a page's header gives, which is allocated before anything is checked.
pub(super) fn page_size(header: &[u8]) -> Decoded<usize> {
    const UNCOMPRESSED_PAGE_SIZE: i64 = 2;
    let (mut header, mut id) = (Thrift(header), 0);
    while let Some(kind) = header.field(&mut id)? {
        if id == UNCOMPRESSED_PAGE_SIZE {
            return size(header.integer()?);
        }
        header.skip(kind, 0)?;
    }
    Err(damaged("a page has no size"))
}

/// Enough of Thrift's compact protocol to find an integer.
struct Thrift<'a>(&'a [u8]);

impl Thrift<'_> {
    fn take(&mut self, len: usize) -> Decoded<&[u8]> {
        self.0.split_off(..len).ok_or_else(|| damaged("a header ends early"))
    }

    fn varint(&mut self) -> Decoded<u64> {
        decode_varint(&mut self.0).map_err(|_| damaged("a header holds a malformed number"))
    }

    fn integer(&mut self) -> Decoded<i64> {
        self.varint().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// Moves `id` on to a struct's next field and gives its kind; `None` at the struct's end.
    fn field(&mut self, id: &mut i64) -> Decoded<Option<u8>> {
        let byte = self.take(1)?[0];
        if byte & 15 == 0 {
            return Ok(None);
        }
        *id = if byte >> 4 == 0 { i64::from(self.integer()? as i16) } else { *id + i64::from(byte >> 4) };
        Ok(Some(byte & 15))
    }

    /// A list's length and the kind of its items.
    fn list(&mut self) -> Decoded<(usize, u8)> {
        let byte = self.take(1)?[0];
        Ok((if byte >> 4 == 15 { size(self.varint()?)? } else { usize::from(byte >> 4) }, byte & 15))
    }

    fn skip(&mut self, kind: u8, depth: usize) -> Decoded<()> {
        sound!(depth < MAX_NESTING, "a header is nested too deeply");
        match kind {
            1 | 2 => Ok(()),
            3 => self.take(1).map(drop),
            4..=6 => self.varint().map(drop),
            7 => self.take(8).map(drop),
            8 => size(self.varint()?).and_then(|len| self.take(len).map(drop)),
            9 | 10 => {
                // In a list, a bool takes a byte.
                let (len, item) = self.list()?;
                (0..len).try_for_each(|_| self.skip(item.max(3), depth + 1))
            }
            12 => {
                let mut id = 0;
                while let Some(kind) = self.field(&mut id)? {
                    self.skip(kind, depth + 1)?;
                }
                Ok(())
            }
            _ => Err(damaged("a header holds a field of an unknown kind")),
        }
    }
}
