//! Enough of Thrift's compact protocol to find a size before the parquet crate allocates for it.
//! The crate keeps its own parser private, and a failed allocation is an abort, which nothing can catch.

use prost::encoding::decode_varint;

use crate::readers::fault::{Decoded, damaged, size, sound};
use crate::readers::limits::MAX_NESTING;

/// Some kinds of field.
pub(super) const TRUE: u8 = 1;
pub(super) const FALSE: u8 = 2;
pub(super) const LIST: u8 = 9;
pub(super) const STRUCT: u8 = 12;

/// The bytes that are still to be read.
pub(super) struct Thrift<'a>(pub &'a [u8]);

impl<'a> Thrift<'a> {
    pub fn take(&mut self, len: usize) -> Decoded<&'a [u8]> {
        self.0.split_off(..len).ok_or_else(|| damaged("a header or a page ends early"))
    }

    pub fn varint(&mut self) -> Decoded<u64> {
        decode_varint(&mut self.0).map_err(|_| damaged("a number is malformed"))
    }

    pub fn integer(&mut self) -> Decoded<i64> {
        self.varint().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// Moves `id` on to a struct's next field and gives its kind; `None` at the struct's end.
    pub fn field(&mut self, id: &mut i64) -> Decoded<Option<u8>> {
        let byte = self.take(1)?[0];
        if byte & 15 == 0 {
            return Ok(None);
        }
        *id = if byte >> 4 == 0 { i64::from(self.integer()? as i16) } else { *id + i64::from(byte >> 4) };
        Ok(Some(byte & 15))
    }

    /// A list's length and the kind of its items.
    pub fn list(&mut self) -> Decoded<(usize, u8)> {
        let byte = self.take(1)?[0];
        Ok((if byte >> 4 == 15 { size(self.varint()?)? } else { usize::from(byte >> 4) }, byte & 15))
    }

    pub fn skip(&mut self, kind: u8, depth: usize) -> Decoded<()> {
        sound!(depth < MAX_NESTING, "a header is nested too deeply");
        match kind {
            TRUE | FALSE => Ok(()),
            3 => self.take(1).map(drop),
            4..=6 => self.varint().map(drop),
            7 => self.take(8).map(drop),
            8 => size(self.varint()?).and_then(|len| self.take(len).map(drop)),
            LIST | 10 => {
                // In a list, a bool takes a byte.
                let (len, item) = self.list()?;
                (0..len).try_for_each(|_| self.skip(item.max(3), depth + 1))
            }
            STRUCT => {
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
