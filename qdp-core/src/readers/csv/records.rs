//! A text file as records.

use std::io::{self, BufRead, BufReader, Read, Take};

use csv::ByteRecord;
use encoding_rs_io::DecodeReaderBytes;

use crate::readers::fault::{Decoded, refuse};
use crate::readers::storage::Blob;

const MAX_RECORD_BYTES: u64 = 64 << 20;

type Bytes = Box<dyn BufRead + Send>;

/// Offsets count bytes after any byte order mark, and in UTF-8 if the mark is that of UTF-16.
#[derive(Clone)]
pub(super) struct Text {
    blob: Blob,
    pub is_utf16: bool,
    pub delimiter: u8,
    pub decimal: u8,
}

impl Text {
    pub fn new(blob: Blob, delimiter: u8, decimal: u8) -> Decoded<Self> {
        let start = blob.read(0, blob.len().min(8))?;
        let is_utf16 = start.starts_with(b"\xff\xfe") || start.starts_with(b"\xfe\xff");
        let mark = if start.starts_with(b"\xef\xbb\xbf") { 3 } else { 0 };
        if start.starts_with(b"\xff\xfe\0\0") || !is_utf16 && start.contains(&0) {
            return refuse!("this is not text in a known encoding: save it as CSV in UTF-8");
        }
        Ok(Self { blob: blob.slice(mark, blob.len() - mark)?, is_utf16, delimiter, decimal })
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

    pub fn records_from(&self, offset: usize) -> Decoded<Records> {
        let mut builder = csv::ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(self.delimiter);
        Ok(Records {
            reader: builder.from_reader(self.bytes_from(offset)?.take(0)),
            start: offset,
            cells: ByteRecord::new(),
        })
    }
}

pub(super) struct Records {
    reader: csv::Reader<Take<Bytes>>,
    start: usize,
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
            // Spaces are blank, and so is DOS's end-of-file mark; `""` is a missing value.
            let line = self.cells.as_slice();
            let is_blank = self.cells.len() == 1 && !line.is_empty() && matches!(line.trim_ascii(), b"" | b"\x1a");
            if !(found && is_blank) {
                return Ok(found);
            }
        }
    }

    /// Whether the record is nothing but delimiters.
    pub fn is_empty_row(&self) -> bool {
        self.cells.len() > 1 && self.cells.as_slice().trim_ascii().is_empty()
    }
}
