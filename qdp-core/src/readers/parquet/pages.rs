//! The pages of one column of one row group, from any page on.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length, SerializedPageReader};
use parquet::schema::types::ColumnDescPtr;

use super::delta;
use super::thrift::Thrift;
use crate::readers::fault::{Decoded, Fault, damaged, size, sound};
use crate::readers::storage::{Blob, Cursor};

const MAX_PAGE_BYTES: usize = 1 << 30;
const MAX_PAGE_VALUES: usize = 1 << 28;
/// Enough for most page headers in one read.
const HEADER_BYTES: usize = 256;

pub(super) struct ColumnChunk {
    blob: Blob,
    compression: Compression,
    pub descriptor: ColumnDescPtr,
    pub rows: usize,
    /// Whether a whole row may be null.
    pub nullable: bool,
    /// Counting each null and each empty list as one.
    values: usize,
    uncompressed_bytes: usize,
    ahead: usize,
    /// Found when first needed: most files come without a page index.
    starts: OnceLock<Vec<PageStart>>,
}

#[derive(Clone, Copy)]
struct PageStart {
    offset: usize,
    first_value: usize,
}

impl ColumnChunk {
    /// `ahead` is how much to fetch at a time from a store.
    pub fn new(file: &Blob, meta: &ColumnChunkMetaData, rows: usize, nullable: bool, ahead: usize) -> Decoded<Self> {
        // Some writers give 0 for a dictionary that is not there.
        let start = meta.dictionary_page_offset().filter(|&offset| offset > 0).unwrap_or(meta.data_page_offset());
        let (descriptor, values) = (meta.column_descr_ptr(), size(meta.num_values())?);
        sound!(values == rows || values > rows && descriptor.max_rep_level() > 0, "{rows} rows have {values} values");
        sound!(meta.file_path().is_none_or(str::is_empty), "the data lies in other files: give their folder");
        Ok(Self {
            blob: file.slice(size(start)?, size(meta.compressed_size())?)?,
            compression: meta.compression(),
            descriptor,
            rows,
            nullable,
            values,
            uncompressed_bytes: size(meta.uncompressed_size())?,
            ahead: if file.is_remote() { ahead.max(HEADER_BYTES) } else { HEADER_BYTES },
            starts: OnceLock::new(),
        })
    }

    pub fn is_remote(&self) -> bool {
        self.blob.is_remote()
    }

    /// Whether the count of values allows every row `width` of them, so that it tells where a row starts.
    pub fn is_regular(&self, width: usize) -> bool {
        self.rows.checked_mul(width) == Some(self.values)
    }

    /// The most values that a page has, and about how many bytes those take.
    pub fn largest_page(&self) -> Decoded<(usize, usize)> {
        let starts = self.starts()?;
        let ends = starts.iter().skip(1).map(|next| next.first_value).chain([self.values]);
        let values = starts.iter().zip(ends).map(|(start, end)| end - start.first_value).max().unwrap_or(0);
        Ok((values, (self.uncompressed_bytes as f64 * values as f64 / self.values as f64) as usize))
    }

    /// The pages from the one that holds the start of `row` or lies before it, and the number of their first value.
    pub fn pages_for(&self, row: usize, width: usize) -> Decoded<(Pages, usize)> {
        let mut start = PageStart { offset: 0, first_value: 0 };
        if row > 0 && self.is_regular(width) && !self.is_remote() {
            let starts = self.starts()?;
            start = starts[starts.partition_point(|start| start.first_value <= row * width) - 1];
        }
        let bytes = self.bytes()?;
        let dictionary = (start.offset > 0).then(|| self.page_reader(&bytes, 0)).transpose()?;
        let data = self.page_reader(&bytes, start.offset)?;
        let (descriptor, values_left) = (self.descriptor.clone(), self.values - start.first_value);
        Ok((
            Pages { data, may_have_dictionary: dictionary.is_some(), dictionary, descriptor, values_left },
            start.first_value,
        ))
    }

    fn starts(&self) -> Decoded<&[PageStart]> {
        if let Some(starts) = self.starts.get() {
            return Ok(starts);
        }
        let (bytes, mut starts, mut first_value) = (self.bytes()?, Vec::new(), 0usize);
        let mut pages = self.page_reader(&bytes, 0)?;
        while let Some(page) = pages.peek_next_page()? {
            if let Some(values @ 1..) = page.num_levels.filter(|_| !page.is_dict) {
                starts.push(PageStart { offset: bytes.0.lock().last_header, first_value });
                first_value = first_value.saturating_add(values);
            }
            pages.skip_next_page()?;
        }
        sound!(first_value == self.values, "pages hold {first_value} values where the footer gives {}", self.values);
        Ok(self.starts.get_or_init(|| starts))
    }

    fn bytes(&self) -> Decoded<ChunkBytes> {
        let blob = self.blob.opened()?;
        let largest_page = self.uncompressed_bytes.max(blob.len());
        let shared =
            Shared { reader: blob.reader(self.ahead), position: 0, len: blob.len(), largest_page, last_header: 0 };
        Ok(ChunkBytes(Arc::new(Mutex::new(shared))))
    }

    fn page_reader(&self, bytes: &ChunkBytes, offset: usize) -> Decoded<SerializedPageReader<ChunkBytes>> {
        let meta = ColumnChunkMetaData::builder(self.descriptor.clone())
            .set_compression(self.compression)
            .set_data_page_offset(offset as i64)
            .set_total_compressed_size((self.blob.len() - offset) as i64)
            .build()?;
        Ok(SerializedPageReader::new(Arc::new(bytes.clone()), &meta, self.rows, None)?)
    }
}

/// A chunk's bytes as the crate asks for them, through one buffer.
#[derive(Clone)]
struct ChunkBytes(Arc<Mutex<Shared>>);

struct Shared {
    reader: BufReader<Cursor>,
    position: usize,
    len: usize,
    largest_page: usize,
    /// Where the header that was read last begins.
    last_header: usize,
}

impl Shared {
    fn seek(&mut self, offset: usize) -> io::Result<()> {
        self.reader.seek_relative(offset as i64 - self.position as i64)?;
        self.position = offset;
        Ok(())
    }

    fn check_header(&mut self) -> io::Result<()> {
        self.last_header = self.position;
        if self.reader.buffer().len() < 32 {
            // Drops the buffer, so that the next fill brings enough of the header.
            self.reader.seek(SeekFrom::Start(self.position as u64))?;
        }
        match page_size(self.reader.fill_buf()?) {
            Ok(size) if size > self.largest_page => Err(io::Error::other(format!("a page claims {size} bytes"))),
            Ok(size) if size > MAX_PAGE_BYTES => {
                Err(io::Error::other(format!("a page of {size} bytes is over the limit of {MAX_PAGE_BYTES}")))
            }
            Ok(_) => Ok(()),
            Err(Fault::Damaged(cause)) => Err(io::Error::other(cause)),
            Err(_) => Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

/// The decompressed size that a page's header gives, which is allocated before anything is checked.
fn page_size(header: &[u8]) -> Decoded<usize> {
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

impl Length for ChunkBytes {
    fn len(&self) -> u64 {
        self.0.lock().len as u64
    }
}

impl ChunkReader for ChunkBytes {
    type T = Header;

    fn get_read(&self, start: u64) -> ParquetResult<Header> {
        Ok(Header { bytes: self.clone(), start: Some(start as usize) })
    }

    fn get_bytes(&self, start: u64, len: usize) -> ParquetResult<Bytes> {
        let (mut shared, mut bytes) = (self.0.lock(), Vec::new());
        bytes.try_reserve_exact(len).map_err(|error| ParquetError::General(error.to_string()))?;
        bytes.resize(len, 0);
        shared.seek(start as usize)?;
        shared.reader.read_exact(&mut bytes)?;
        shared.position += len;
        Ok(bytes.into())
    }
}

/// Reads a page header. It does nothing until it is read, as the crate also asks for headers that it already has.
struct Header {
    bytes: ChunkBytes,
    start: Option<usize>,
}

impl Read for Header {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let mut shared = self.bytes.0.lock();
        if let Some(start) = self.start.take() {
            shared.seek(start)?;
            shared.check_header()?;
        }
        let len = shared.reader.read(out)?;
        shared.position += len;
        Ok(len)
    }
}

/// Pages whose counts have been checked, with the dictionary decoded only if one of them needs it.
pub(super) struct Pages {
    data: SerializedPageReader<ChunkBytes>,
    dictionary: Option<SerializedPageReader<ChunkBytes>>,
    may_have_dictionary: bool,
    descriptor: ColumnDescPtr,
    values_left: usize,
}

impl Pages {
    fn checked(&mut self, page: Option<Page>) -> ParquetResult<Option<Page>> {
        let Some(page) = page else { return Ok(None) };
        let values = page.num_values() as usize;
        let most = if page.is_dictionary_page() { page.buffer().len().max(2) } else { self.values_left };
        if values > most.min(MAX_PAGE_VALUES) {
            return Err(ParquetError::General(format!("a page claims {values} values")));
        }
        self.may_have_dictionary |= page.is_dictionary_page();
        if matches!(page.encoding(), Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY) && !self.may_have_dictionary
        {
            return Err(ParquetError::General("a page refers to a dictionary that is not there".into()));
        }
        if let Err(Fault::Damaged(cause)) = delta::check_counts(&page, &self.descriptor) {
            return Err(ParquetError::General(cause));
        }
        self.values_left -= if page.is_dictionary_page() { 0 } else { values };
        Ok(Some(page))
    }
}

impl Iterator for Pages {
    type Item = ParquetResult<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> ParquetResult<Option<Page>> {
        loop {
            match self.data.get_next_page()? {
                // The crate would take an empty page for the end of the chunk.
                Some(page) if page.is_data_page() && page.num_values() == 0 => {}
                page => return self.checked(page),
            }
        }
    }

    fn peek_next_page(&mut self) -> ParquetResult<Option<PageMetadata>> {
        self.data.peek_next_page()
    }

    fn skip_next_page(&mut self) -> ParquetResult<()> {
        self.may_have_dictionary = true;
        self.data.skip_next_page()
    }

    fn take_deferred_dictionary(&mut self) -> ParquetResult<Option<Page>> {
        let page = self.dictionary.take().map_or(Ok(None), |mut first| first.get_next_page())?;
        self.checked(page)
    }
}
