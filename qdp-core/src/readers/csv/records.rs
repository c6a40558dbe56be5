//! A text file as records.

use std::io::{self, BufRead, BufReader, Read, Take};

use csv::ByteRecord;
use encoding_rs_io::DecodeReaderBytes;

use crate::readers::fault::{Decoded, refuse};
use crate::readers::limits::at_most;
use crate::readers::storage::Blob;

const MAX_RECORD_BYTES: u64 = 64 << 20;
const MAX_COLUMNS: usize = 1 << 20;

type Bytes = Box<dyn BufRead + Send>;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Dialect {
    pub delimiter: u8,
    /// Whether a run of delimiters counts as one.
    pub is_aligned: bool,
    pub decimal: u8,
}

/// Offsets count bytes after any byte order mark, and in UTF-8 if the mark is that of UTF-16.
#[derive(Clone)]
pub(super) struct Text {
    blob: Blob,
    pub is_utf16: bool,
    pub dialect: Dialect,
}

impl Text {
    pub fn new(blob: Blob, dialect: Dialect) -> Decoded<Self> {
        let start = blob.read(0, blob.len().min(8))?;
        let is_utf16 = start.starts_with(b"\xff\xfe") || start.starts_with(b"\xfe\xff");
        let mark = if start.starts_with(b"\xef\xbb\xbf") { 3 } else { 0 };
        if start.starts_with(b"\xff\xfe\0\0") || !is_utf16 && start.contains(&0) {
            return refuse!("this is not text in a known encoding: save it as CSV in UTF-8");
        }
        Ok(Self { blob: blob.slice(mark, blob.len() - mark)?, is_utf16, dialect })
    }

    pub fn from_utf8(bytes: Vec<u8>, dialect: Dialect) -> Self {
        Self { blob: Blob::memory(bytes), is_utf16: false, dialect }
    }

    fn bytes_from(&self, offset: usize) -> Decoded<Bytes> {
        let blob = self.blob.opened()?;
        if !self.is_utf16 {
            return Ok(Box::new(blob.slice(offset, blob.len().saturating_sub(offset))?.sequential()));
        }
        let mut bytes = BufReader::new(DecodeReaderBytes::new(blob.sequential()));
        io::copy(&mut bytes.by_ref().take(offset as u64), &mut io::sink())?;
        Ok(Box::new(bytes))
    }

    /// The offset after so many lines, however they end.
    pub fn after_lines(&self, mut lines: usize) -> Decoded<usize> {
        let (mut bytes, mut offset, mut previous) = (self.bytes_from(0)?.bytes(), 0, 0);
        while lines > 0
            && let Some(byte) = bytes.next().transpose()?
        {
            lines -= usize::from(byte == b'\r' || byte == b'\n' && previous != b'\r');
            (offset, previous) = (offset + 1, byte);
        }
        Ok(offset)
    }

    /// The first 100 lines from `offset` on, or as few as 4 if they are long.
    pub fn head(&self, offset: usize) -> Decoded<Vec<u8>> {
        let (mut bytes, mut head, mut lines) = (self.bytes_from(offset)?.take(MAX_RECORD_BYTES).bytes(), Vec::new(), 0);
        while let Some(byte) = bytes.next().transpose()? {
            let ends_line = b"\r\n".contains(&byte) && head.last().is_some_and(|last| !b"\r\n".contains(last));
            head.push(byte);
            lines += usize::from(ends_line);
            if ends_line && lines >= if head.len() < 64 << 10 { 100 } else { 4 } {
                break;
            }
        }
        Ok(head)
    }

    pub fn records_from(&self, offset: usize) -> Decoded<Records> {
        let mut builder = csv::ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(self.dialect.delimiter);
        Ok(Records {
            reader: builder.from_reader(self.bytes_from(offset)?.take(0)),
            start: offset,
            is_aligned: self.dialect.is_aligned,
            cells: ByteRecord::new(),
        })
    }
}

pub(super) struct Records {
    reader: csv::Reader<Take<Bytes>>,
    start: usize,
    is_aligned: bool,
    /// The record that was read last.
    pub cells: ByteRecord,
}

impl Records {
    /// Where the next record starts.
    pub fn offset(&self) -> usize {
        self.start + self.reader.position().byte() as usize
    }

    /// Reads the next record that is not a blank line; false at the end.
    pub fn advance(&mut self) -> Decoded<bool> {
        loop {
            self.reader.get_mut().set_limit(MAX_RECORD_BYTES);
            let found = self.reader.read_byte_record(&mut self.cells)?;
            if self.reader.get_ref().limit() == 0 {
                return refuse!("a row is over the limit of {MAX_RECORD_BYTES} bytes: is a quote left open?");
            }
            if self.is_aligned {
                self.cells = self.cells.iter().filter(|cell| !cell.is_empty()).collect();
            }
            at_most(self.cells.len(), MAX_COLUMNS, "columns")?;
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
