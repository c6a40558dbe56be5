//! Parquet files.
//!
//! The parquet crate decodes pages and values. Its Arrow layer is left out: that can enter a list
//! column only at the start of a row group, and a whole file is often one row group, which all cores must share.

mod footer;
mod guards;
mod leaf;
mod pages;
mod thrift;

use std::path::Path;
use std::sync::Arc;

use self::leaf::Leaf;
use self::pages::{ColumnChunk, File};
use super::fault::{Decoded, size, sound};
use super::find::ends_in;
use super::limits::{READERS_BYTES, SLAB_BYTES, WHOLE_SLAB_BYTES};
use super::parts::{Part, Parts};
use super::remote::REQUEST_BYTES;
use super::source::Opened;
use super::storage::Blob;
use super::{ReadOptions, arrow_types};

pub(super) const EXTENSIONS: &[&str] = &["parquet", "parq", "pq"];
/// What follows the extension in a name like `df.parquet.gzip`, which tells the codec of the file's own pages.
const CODECS: &[&str] = &["gzip", "snappy", "brotli", "zstd"];

pub(super) fn is_named(path: &Path) -> bool {
    ends_in(if ends_in(path, CODECS) { path.file_stem().map_or(path, Path::new) } else { path }, EXTENSIONS)
}

pub(super) fn open(blob: Blob, options: &ReadOptions) -> Decoded<Opened> {
    open_parts(&[(String::new(), blob)], options)
}

pub(super) fn open_parts(files: &[(String, Blob)], options: &ReadOptions) -> Decoded<Opened> {
    let parts = Parts::read(files, |blob| part(blob, options))?;
    let mut table = parts.table()?;
    let chunks: Vec<_> = parts.first_column().map(|leaf| &leaf.chunk).collect();
    if table.is_remote() {
        // Finding a page takes a request for each one before it, so row groups are read from their start.
        return table.open(chunks.iter().map(|chunk| (chunk.rows, usize::MAX)), READERS_BYTES / 8);
    }
    // One chunk shows how this writer sizes its pages.
    let (page_values, page_bytes) = chunks[0].largest_page().map_err(|fault| fault.in_part(parts.first_name()))?;
    let width = table.features.columns[0].width;
    let page_rows = page_values.div_ceil(width).max(1);
    let step = if table.features.needs_slab() {
        // Whole pages, and enough of them to be worth decoding each column's dictionary for.
        (table.features.slab_rows().min(1 << 17) / page_rows).max(1) * page_rows
    } else {
        // A page that lies across two blocks is decoded for both. Whole chunks fill their buffers.
        let chunk_rows = table.chunk_rows();
        (4 * page_rows).max(2 * chunk_rows).next_multiple_of(chunk_rows)
    };
    table.features.reopen = true;
    let steps =
        |step| chunks.iter().map(move |chunk| (chunk.rows, if chunk.is_regular(width) { step } else { usize::MAX }));
    let mut opened = table.clone().open(steps(step), 3 * page_bytes)?;
    // Each slab decodes every column's dictionary again. For floats that is several times the work of the slab itself.
    let dictionaries = chunks[0].dictionary_bytes()? * table.features.columns.len();
    if dictionaries > SLAB_BYTES / 2 && chunks[0].rows > step {
        table.features.slab_bytes = WHOLE_SLAB_BYTES;
        opened.notes.for_whole = Some(Arc::new(table.open(steps(usize::MAX), 3 * page_bytes)?));
    }
    Ok(opened)
}

/// `None` if the file has no rows, in which case its column types often mean nothing.
fn part(blob: &Blob, options: &ReadOptions) -> Decoded<Option<Part<Leaf>>> {
    let metadata = footer::read(&blob.opened()?)?;
    let (about, leaves) = (metadata.file_metadata(), metadata.file_metadata().schema_descr());
    let groups: Vec<_> = metadata.row_groups().iter().filter(|group| group.num_rows() != 0).collect();
    let rows = groups.iter().try_fold(0i64, |rows, group| rows.checked_add(group.num_rows()));
    // Early versions of the Rust writer left the total at 0.
    let total = about.num_rows();
    sound!(total == 0 || rows == Some(total), "the row groups do not add up to the footer's {total} rows");
    if groups.is_empty() {
        return Ok(None);
    }
    let schema = footer::arrow_schema(about)?;
    let mut leaves_of = vec![Vec::new(); schema.fields().len()];
    (0..leaves.num_columns()).for_each(|leaf| leaves_of[leaves.get_column_root_idx(leaf)].push(leaf));
    let selection = arrow_types::choose(&schema, options)?;
    let share = (READERS_BYTES / 4 / selection.roles(options).len()).min(REQUEST_BYTES);
    let file = Arc::new(File {
        blob: blob.clone(),
        ahead: if blob.is_remote() { share } else { 0 },
        always_compressed: about.created_by().is_some_and(|writer| writer.starts_with("parquet-cpp version 1.")),
    });
    // Only the first page is wanted of a column that is passed over.
    let (sampled, passed_over) = (Arc::new(File { ahead: 0, ..File::clone(&file) }), selection.passed_over.clone());
    let segments = |at: usize, child: Option<usize>, data_type: &_| {
        let file = if passed_over.binary_search(&at).is_ok() { &sampled } else { &file };
        let leaf = leaves_of[at][child.unwrap_or(0)];
        let (nullable, value_type) = (leaves.get_column_root(leaf).is_optional(), arrow_types::value_type(data_type));
        let segment = |group: &&parquet::file::metadata::RowGroupMetaData| {
            let chunk = Arc::new(ColumnChunk::new(file.clone(), group.column(leaf), size(group.num_rows())?)?);
            Ok(Leaf { chunk, nullable, value_type: value_type.clone() })
        };
        groups.iter().map(segment).collect()
    };
    Part::new(&schema, selection, options, segments).map(Some)
}
