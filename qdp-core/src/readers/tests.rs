//! What only a reader shows: ranges, buffers and the order of errors. Formats are tested from Python.

use std::fs;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use ::parquet::basic::Encoding;
use ::parquet::column::page::{CompressedPage, Page, PageWriter};
use ::parquet::column::writer::ColumnCloseResult;
use ::parquet::file::metadata::ColumnChunkMetaData;
use ::parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use ::parquet::schema::parser::parse_message_type;

use super::*;

/// Writes `rows` lists of `width` values that count from 0, in pages that take no notice of where rows end,
/// as older writers' pages do. The last page is empty.
fn write_split_pages(path: &Path, rows: usize, width: usize, page_values: usize) {
    let schema = Arc::new(parse_message_type("message m { repeated int64 x; }").unwrap());
    let mut file = SerializedFileWriter::new(fs::File::create(path).unwrap(), schema, Arc::default()).unwrap();
    let mut chunk = TrackedWrite::new(Vec::new());
    let values: Vec<usize> = (0..rows * width).collect();
    for page in values.chunks(page_values).chain([&[][..]]) {
        let levels = |level: &dyn Fn(usize) -> bool| {
            let runs_of_one = page.iter().flat_map(|&value| [2, u8::from(level(value))]);
            (2 * page.len() as u32).to_le_bytes().into_iter().chain(runs_of_one).collect::<Vec<_>>()
        };
        let plain = page.iter().flat_map(|&value| (value as i64).to_le_bytes()).collect();
        let bytes = [levels(&|value| value % width != 0), levels(&|_| true), plain].concat();
        let (len, num_values) = (bytes.len(), page.len() as u32);
        let (encoding, def_level_encoding, rep_level_encoding) = (Encoding::PLAIN, Encoding::RLE, Encoding::RLE);
        let page = Page::DataPage {
            buf: bytes.into(),
            num_values,
            encoding,
            def_level_encoding,
            rep_level_encoding,
            statistics: None,
        };
        SerializedPageWriter::new(&mut chunk).write_page(CompressedPage::new(page, len)).unwrap();
    }
    let chunk = bytes::Bytes::from(chunk.into_inner().unwrap());
    let metadata = ColumnChunkMetaData::builder(file.schema_descr().column(0))
        .set_num_values(values.len() as i64)
        .set_total_compressed_size(chunk.len() as i64)
        .set_total_uncompressed_size(chunk.len() as i64)
        .build()
        .unwrap();
    let closed = ColumnCloseResult {
        bytes_written: chunk.len() as u64,
        rows_written: rows as u64,
        metadata,
        bloom_filter: None,
        column_index: None,
        offset_index: None,
    };
    let mut group = file.next_row_group().unwrap();
    group.append_column(&chunk, closed).unwrap();
    group.close().unwrap();
    file.close().unwrap();
}

/// The int64 values of `rows`, read two rows at a time into an unaligned buffer, and the error that ended them.
fn read_in_pairs(source: &FileSource, rows: Range<usize>) -> (Vec<i64>, Option<String>) {
    let (mut reader, mut values) = (source.reader(rows.clone()), Vec::new());
    let mut buffer = vec![0; 2 * source.row_bytes() + 4];
    while !reader.remaining().is_empty() {
        let chunk = match reader.read_into(&mut buffer[1..]) {
            Ok(chunk) => chunk,
            Err(error) => return (values, Some(error.to_string())),
        };
        assert_eq!(chunk.rows.start, rows.start + values.len() / source.width());
        let packed = &buffer[1..][..chunk.rows.len() * source.row_bytes()];
        values.extend(packed.as_chunks().0.iter().map(|&bytes| i64::from_le_bytes(bytes)));
    }
    (values, None)
}

fn assert_every_range_counts(source: &FileSource) {
    for start in 0..source.len() {
        for end in start..=source.len() {
            let expected = (start * source.width()..end * source.width()).map(|value| value as i64).collect();
            assert_eq!(read_in_pairs(source, start..end), (expected, None), "{source:?}, rows {start}..{end}");
        }
    }
}

#[test]
fn parquet_rows_may_lie_across_pages() {
    let folder = tempfile::tempdir().unwrap();
    for page_values in [1, 2, 5, 7, 12, 100] {
        let path = folder.path().join(format!("{page_values}.parquet"));
        write_split_pages(&path, 9, 5, page_values);
        let source = open(&path, &ReadOptions::default()).unwrap();
        assert_eq!((source.len(), source.width()), (9, 5));
        assert_every_range_counts(&source);
    }
}

#[test]
fn any_range_of_a_fortran_array_or_a_text_file_reads_alone() {
    let folder = tempfile::tempdir().unwrap();
    let header = b"{'descr': '<i8', 'fortran_order': True, 'shape': (4, 2), }\n";
    let values = [0i64, 2, 4, 6, 1, 3, 5, 7].map(i64::to_le_bytes);
    let npy = [b"\x93NUMPY\x01\0", &[header.len() as u8, 0][..], header, values.as_flattened()].concat();
    for (name, bytes) in [("a.npy", &npy[..]), ("a.csv", b"a,b\r\n0,1\r\n\r\n2,3\r\n4,5\r\n6,7")] {
        fs::write(folder.path().join(name), bytes).unwrap();
        let source = open(folder.path().join(name), &ReadOptions::default()).unwrap();
        assert_eq!(source.blocks(), std::slice::from_ref(&(0..4)));
        assert_every_range_counts(&source);
    }
}

#[test]
fn the_rows_before_a_bad_one_come_before_its_error() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.csv"), "a,b\n0,1\n2,3\n4,5\n6,\n,9\n").unwrap();
    let (values, error) = read_in_pairs(&open(folder.path().join("a.csv"), &ReadOptions::default()).unwrap(), 0..5);
    assert_eq!(values, [0, 1, 2, 3, 4, 5]);
    assert!(error.unwrap().contains("row 3, column 'b' is null"));
}

#[test]
fn a_file_that_is_rewritten_after_opening_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.parquet");
    write_split_pages(&path, 9, 5, 7);
    let source = open(&path, &ReadOptions::default()).unwrap();
    write_split_pages(&path, 10, 5, 7);
    assert!(read_in_pairs(&source, 0..9).1.unwrap().contains("has changed since it was opened"));
}
