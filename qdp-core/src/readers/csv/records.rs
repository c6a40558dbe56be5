//! Text as records of cells.

use std::io::{self, Read};

use csv::ByteRecord;

use super::text::Bytes;
use crate::readers::fault::{Decoded, refuse};

const MAX_RECORD_BYTES: usize = 64 << 20;
const MAX_COLUMNS: usize = 1 << 20;
/// A record is given up at this many, which leaves room for those that are quoted or are padding.
const MAX_DELIMITERS: usize = 4 * MAX_COLUMNS;

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub delimiter: u8,
    /// Whether any run of spaces and tabs is one delimiter.
    pub is_aligned: bool,
    pub decimal: u8,
}

pub(super) struct Records {
    reader: csv::Reader<Bounded>,
    start: usize,
    /// The record that was read last.
    pub cells: ByteRecord,
    padded: ByteRecord,
}

impl Records {
    /// `start` is the offset of `bytes` in their file.
    pub fn new(bytes: Bytes, start: usize, dialect: Dialect) -> Self {
        let mut builder = csv::ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(dialect.delimiter);
        let reader = builder.from_reader(Bounded { bytes, dialect, len: 0, delimiters: 0 });
        Self { reader, start, cells: ByteRecord::new(), padded: ByteRecord::new() }
    }

    /// Where the next record starts.
    pub fn offset(&self) -> usize {
        self.start + self.reader.position().byte() as usize
    }

    /// Reads the next record that is not a blank line; false at the end.
    pub fn advance(&mut self) -> Decoded<bool> {
        loop {
            let input = self.reader.get_mut();
            (input.len, input.delimiters) = (0, 0);
            let found = self.reader.read_byte_record(&mut self.cells)?;
            let input = self.reader.get_ref();
            if input.dialect.is_aligned {
                std::mem::swap(&mut self.cells, &mut self.padded);
                self.cells.clear();
                self.cells.extend(self.padded.iter().filter(|cell| !cell.is_empty()));
            }
            if self.cells.len() > MAX_COLUMNS {
                return refuse!("a row's number of columns is over the limit of {MAX_COLUMNS}");
            }
            if input.is_over() {
                let limits = format!("{MAX_RECORD_BYTES} bytes or {MAX_DELIMITERS} delimiters");
                return refuse!("a row is over the limit of {limits}: is a quote left open?");
            }
            // Spaces are blank, and so is DOS's end-of-file mark; `""` is a missing value.
            let line = self.cells.as_slice();
            let is_blank = self.cells.len() == 1 && !line.is_empty() && matches!(line.trim_ascii(), b"" | b"\x1a");
            if !(found && (is_blank || self.cells.is_empty())) {
                return Ok(found);
            }
        }
    }

    /// Whether the record is nothing but delimiters.
    pub fn is_empty_row(&self) -> bool {
        self.cells.len() > 1 && self.cells.as_slice().trim_ascii().is_empty()
    }
}

/// Bytes that end early where a record grows past a limit, since the csv crate has none.
struct Bounded {
    bytes: Bytes,
    dialect: Dialect,
    len: usize,
    delimiters: usize,
}

impl Bounded {
    fn is_over(&self) -> bool {
        self.len > MAX_RECORD_BYTES || self.delimiters > MAX_DELIMITERS
    }
}

impl Read for Bounded {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = if self.is_over() { 0 } else { self.bytes.read(out)? };
        if self.dialect.is_aligned {
            out[..len].iter_mut().for_each(|byte| *byte = if *byte == b'\t' { b' ' } else { *byte });
        }
        self.len += len;
        self.delimiters +=
            out[..len].iter().map(|&byte| u32::from(byte == self.dialect.delimiter)).sum::<u32>() as usize;
        Ok(len)
    }
}
