//! The pages of one column of one row group, from any page on.
//!
//! Their headers are parsed here, since the crate tells neither where a page lies nor what it would allocate for it.

use std::sync::{Arc, OnceLock};

use bytes::buf::Reader;
use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use parquet::basic::Compression;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length, SerializedPageReader};
use parquet::schema::types::ColumnDescPtr;

use super::guards;
use super::thrift::{FALSE, STRUCT, TRUE, Thrift};
use crate::readers::fault::{Decoded, damaged, size, sound};
use crate::readers::limits::{at_most, zeroed};
use crate::readers::storage::Blob;

const MAX_PAGE_BYTES: usize = 1 << 30;
const MAX_PAGE_VALUES: usize = 1 << 28;
/// Enough for most page headers. Statistics can make one longer.
const HEADER_BYTES: usize = 256;
const MAX_HEADER_BYTES: usize = 16 << 20;

/// What the chunks of one file share.
#[derive(Clone)]
pub(super) struct File {
    pub blob: Blob,
    /// How much of a chunk to fetch at a time.
    pub ahead: usize,
    /// Arrow before version 3 compressed every page, but marked those of version 2 as uncompressed.
    pub always_compressed: bool,
}

pub(super) struct ColumnChunk {
    file: Arc<File>,
    pub blob: Blob,
    compression: Compression,
    pub descriptor: ColumnDescPtr,
    pub rows: usize,
    /// Counting each null and each empty list as one.
    values: usize,
    uncompressed_bytes: usize,
    /// Found when first needed: most files come without a page index.
    starts: OnceLock<Vec<PageStart>>,
}

#[derive(Clone, Copy, Default)]
struct PageStart {
    offset: usize,
    first_value: usize,
}

impl ColumnChunk {
    pub fn new(file: Arc<File>, meta: &ColumnChunkMetaData, rows: usize) -> Decoded<Self> {
        // Some writers give 0 for a dictionary that is not there.
        let start = meta.dictionary_page_offset().filter(|&offset| offset > 0).unwrap_or(meta.data_page_offset());
        let (descriptor, values) = (meta.column_descr_ptr(), size(meta.num_values())?);
        sound!(values == rows || values > rows && descriptor.max_rep_level() > 0, "{rows} rows have {values} values");
        sound!(meta.file_path().is_none_or(str::is_empty), "the data lies in other files: give their folder");
        Ok(Self {
            blob: file.blob.slice(size(start)?, size(meta.compressed_size())?)?,
            file,
            compression: meta.compression(),
            descriptor,
            rows,
            values,
            uncompressed_bytes: size(meta.uncompressed_size())?,
            starts: OnceLock::new(),
        })
    }

    /// Whether the count of values allows every row `width` of them, so that it tells where a row starts.
    pub fn is_regular(&self, width: usize) -> bool {
        self.rows.checked_mul(width) == Some(self.values)
    }

    /// The most values that a page has, and about how many bytes those take.
    pub fn largest_page(self: &Arc<Self>) -> Decoded<(usize, usize)> {
        let starts = self.starts()?;
        let ends = starts.iter().skip(1).map(|next| next.first_value).chain([self.values]);
        let values = starts.iter().zip(ends).map(|(start, end)| end - start.first_value).max().unwrap_or(0);
        Ok((values, (self.uncompressed_bytes as f64 * values as f64 / self.values as f64) as usize))
    }

    /// The pages from the one that holds the start of `row` or lies before it, and the number of their first value.
    pub fn pages_for(self: &Arc<Self>, row: usize, width: usize) -> Decoded<(Pages, usize)> {
        let mut start = PageStart::default();
        if row > 0 && self.is_regular(width) && !self.blob.is_remote() {
            let starts = self.starts()?;
            start = starts[starts.partition_point(|start| start.first_value <= row * width) - 1];
        }
        Ok((self.pages(start)?, start.first_value))
    }

    /// The stored bytes of the dictionary, or 0.
    pub fn dictionary_bytes(self: &Arc<Self>) -> Decoded<usize> {
        Ok(self.starts()?[0].offset)
    }

    fn pages(self: &Arc<Self>, next: PageStart) -> Decoded<Pages> {
        let (chunk, blob, page) = (self.clone(), self.blob.opened()?, Arc::<OnePage>::default());
        let endless = ColumnChunkMetaData::builder(self.descriptor.clone())
            .set_compression(self.compression)
            .set_total_compressed_size(i64::MAX);
        let decoder = SerializedPageReader::new(page.clone(), &endless.build()?, self.rows, None)?;
        Ok(Pages { chunk, blob, next, ahead: Bytes::new(), has_dictionary: false, page, decoder })
    }

    fn starts(self: &Arc<Self>) -> Decoded<&[PageStart]> {
        if let Some(starts) = self.starts.get() {
            return Ok(starts);
        }
        let (mut pages, mut starts) = (self.pages(PageStart::default())?, Vec::new());
        while let Some(header) = pages.header()? {
            starts.extend((header.values > 0).then_some(pages.next));
            pages.pass(&header);
        }
        Ok(self.starts.get_or_init(|| starts))
    }
}

#[derive(Default)]
struct Header {
    len: usize,
    stored_bytes: usize,
    expanded_bytes: usize,
    is_dictionary: bool,
    /// 0 unless this is a data page.
    values: usize,
    /// Where the header says that the page is not compressed.
    uncompressed_mark: Option<usize>,
}

impl Header {
    fn parse(all: &[u8]) -> Decoded<Self> {
        const TYPE: i64 = 1;
        const UNCOMPRESSED_PAGE_SIZE: i64 = 2;
        const COMPRESSED_PAGE_SIZE: i64 = 3;
        const DATA_PAGE: i64 = 5;
        const DATA_PAGE_V2: i64 = 8;
        // What the type may be.
        const DATA_TYPES: [i64; 2] = [0, 3];
        const DICTIONARY_TYPE: i64 = 2;
        // Within a data page's own header.
        const NUM_VALUES: i64 = 1;
        const IS_COMPRESSED: i64 = 7;
        let (mut bytes, mut header, mut id, mut page_type) = (Thrift(all), Self::default(), 0, 0);
        while let Some(kind) = bytes.field(&mut id)? {
            match (id, kind) {
                (TYPE, _) => page_type = bytes.integer()?,
                (UNCOMPRESSED_PAGE_SIZE, _) => header.expanded_bytes = size(bytes.integer()?)?,
                (COMPRESSED_PAGE_SIZE, _) => header.stored_bytes = size(bytes.integer()?)?,
                (DATA_PAGE | DATA_PAGE_V2, STRUCT) => {
                    let mut id = 0;
                    while let Some(kind) = bytes.field(&mut id)? {
                        match (id, kind) {
                            (NUM_VALUES, _) => header.values = size(bytes.integer()?)?,
                            (IS_COMPRESSED, FALSE) => header.uncompressed_mark = Some(all.len() - bytes.0.len() - 1),
                            _ => bytes.skip(kind, 0)?,
                        }
                    }
                }
                _ => bytes.skip(kind, 0)?,
            }
        }
        sound!(header.values == 0 || DATA_TYPES.contains(&page_type), "a page that is no data page has values");
        Ok(Self { len: all.len() - bytes.0.len(), is_dictionary: page_type == DICTIONARY_TYPE, ..header })
    }
}

/// The page that the crate is to decompress next, whichever offset it asks for.
#[derive(Default)]
struct OnePage(Mutex<Bytes>);

impl Length for OnePage {
    fn len(&self) -> u64 {
        u64::MAX
    }
}

impl ChunkReader for OnePage {
    type T = Reader<Bytes>;

    fn get_read(&self, _: u64) -> ParquetResult<Self::T> {
        Ok(self.0.lock().clone().reader())
    }

    fn get_bytes(&self, _: u64, len: usize) -> ParquetResult<Bytes> {
        let page = std::mem::take(&mut *self.0.lock());
        Ok(page.slice(page.len().saturating_sub(len)..))
    }
}

/// Pages that have been checked, with the dictionary decoded only if one of them needs it.
pub(super) struct Pages {
    chunk: Arc<ColumnChunk>,
    blob: Blob,
    next: PageStart,
    /// What has been fetched of the bytes from the next page on.
    ahead: Bytes,
    has_dictionary: bool,
    page: Arc<OnePage>,
    decoder: SerializedPageReader<OnePage>,
}

impl Pages {
    /// Has at least `len` bytes ahead, or all that are left.
    fn fetch(&mut self, len: usize) -> Decoded<()> {
        let (held, left) = (self.ahead.len(), self.blob.len() - self.next.offset);
        if held < len.min(left) {
            let mut bytes = zeroed((len + HEADER_BYTES).max(self.chunk.file.ahead).min(left))?;
            bytes[..held].copy_from_slice(&self.ahead);
            self.blob.read_at(self.next.offset + held, &mut bytes[held..])?;
            self.ahead = bytes.into();
        }
        Ok(())
    }

    /// The next page's header, unless every value has come.
    fn header(&mut self) -> Decoded<Option<Header>> {
        let (PageStart { offset, first_value }, values) = (self.next, self.chunk.values);
        if first_value == values {
            return Ok(None);
        }
        let left = self.blob.len() - offset;
        sound!(left > 0, "pages hold {first_value} values where the footer gives {values}");
        let header = loop {
            match Header::parse(&self.ahead) {
                Err(_) if self.ahead.len() < left.min(MAX_HEADER_BYTES) => self.fetch(4 * self.ahead.len() + 1)?,
                header => break header?,
            }
        };
        let Header { len, stored_bytes, expanded_bytes, .. } = header;
        let fits = len + stored_bytes <= left && expanded_bytes <= self.chunk.uncompressed_bytes.max(self.blob.len());
        sound!(fits, "a page claims {expanded_bytes} bytes, stored in {stored_bytes}");
        sound!(header.values <= values - first_value, "a page claims {} values", header.values);
        at_most(expanded_bytes.max(stored_bytes), MAX_PAGE_BYTES, "bytes in a page")?;
        at_most(header.values, MAX_PAGE_VALUES, "values in a page")?;
        Ok(Some(header))
    }

    fn pass(&mut self, header: &Header) {
        self.ahead.advance(self.ahead.len().min(header.len + header.stored_bytes));
        if self.ahead.len() <= HEADER_BYTES {
            // The next header should not keep a whole page in memory.
            self.ahead = Bytes::copy_from_slice(&self.ahead);
        }
        self.next.offset += header.len + header.stored_bytes;
        self.next.first_value += header.values;
    }

    /// The next page that holds anything. The crate would take an empty one for the end of the chunk.
    fn page(&mut self) -> Decoded<Option<Page>> {
        while let Some(header) = self.header()? {
            let page = (header.is_dictionary || header.values > 0).then(|| self.decode(&header)).transpose()?;
            self.pass(&header);
            if page.is_some() {
                return Ok(page);
            }
        }
        Ok(None)
    }

    fn decode(&mut self, header: &Header) -> Decoded<Page> {
        self.fetch(header.len + header.stored_bytes)?;
        let (chunk, mut bytes) = (&self.chunk, self.ahead.slice(..header.len + header.stored_bytes));
        if let Some(at) = header.uncompressed_mark.filter(|_| chunk.file.always_compressed) {
            let mut corrected = bytes.to_vec();
            corrected[at] ^= FALSE ^ TRUE;
            bytes = corrected.into();
        }
        *self.page.0.lock() = bytes;
        let page = self.decoder.get_next_page()?;
        let page = page.filter(|page| page.is_dictionary_page() || page.num_values() as usize == header.values);
        let page = page.ok_or_else(|| damaged("a page's header contradicts itself"))?;
        self.has_dictionary |= page.is_dictionary_page();
        guards::check(&page, &chunk.descriptor).map(|()| page)
    }

    /// The dictionary, if reading began after it.
    fn missed_dictionary(&mut self) -> Decoded<Option<Page>> {
        if std::mem::replace(&mut self.has_dictionary, true) {
            return Ok(None);
        }
        let first = self.chunk.pages(PageStart::default())?.page()?;
        first
            .filter(Page::is_dictionary_page)
            .map(Some)
            .ok_or_else(|| damaged("a page refers to a dictionary that is not there"))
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
        Ok(self.page()?)
    }

    /// Tells only that there is a page, so that the crate reads every one.
    fn peek_next_page(&mut self) -> ParquetResult<Option<PageMetadata>> {
        let unknown = PageMetadata { num_rows: None, num_levels: None, is_dict: false };
        Ok((self.next.first_value < self.chunk.values).then_some(unknown))
    }

    fn skip_next_page(&mut self) -> ParquetResult<()> {
        self.get_next_page().map(drop)
    }

    fn take_deferred_dictionary(&mut self) -> ParquetResult<Option<Page>> {
        Ok(self.missed_dictionary()?)
    }
}
