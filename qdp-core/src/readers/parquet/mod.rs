//! Parquet files, and folders of them.
//!
//! The parquet crate decodes pages and values. Its Arrow layer is left out: that can enter a list
//! column only at the start of a row group, and a whole file is often one row group, which all cores must share.

mod delta;
mod footer;
mod leaf;
mod pages;
mod thrift;

use std::sync::Arc;

use arrow_schema::DataType;
use parquet::arrow::parquet_to_arrow_schema;
use rayon::prelude::*;

use self::leaf::Leaf;
use self::pages::ColumnChunk;
use super::column::{Column, Role, Segment};
use super::fault::{Decoded, damaged, guarded, refuse, size, sound};
use super::limits::READERS_BYTES;
use super::remote::REQUEST_BYTES;
use super::select::{list, select};
use super::source::Opened;
use super::storage::Blob;
use super::table::Table;
use super::{ReadOptions, arrow_types};
use crate::base::error::option;
use crate::base::threads::pool;

/// The chosen columns of one file.
struct Part {
    name: Arc<str>,
    columns: Vec<PartColumn>,
    skipped: Vec<String>,
}

struct PartColumn {
    name: String,
    role: Role,
    data_type: DataType,
    /// One for each row group that has rows.
    chunks: Vec<Arc<ColumnChunk>>,
}

pub(super) fn open(blob: Blob, options: &ReadOptions) -> Decoded<Opened> {
    assemble(vec![part("", &blob, options)?])
}

pub(super) fn open_parts(mut files: Vec<(String, Blob)>, options: &ReadOptions) -> Decoded<Opened> {
    if files.is_empty() {
        return refuse!("the folder holds no .parquet files");
    }
    files.sort_by_cached_key(|(name, _)| (with_padded_numbers(name), name.clone()));
    let open =
        |(name, blob): &(String, Blob)| guarded(|| part(name, blob, options)).map_err(|fault| fault.in_part(name));
    let parts: Vec<_> = pool()?.install(|| files.par_iter().map(open).collect());
    assemble(parts.into_iter().collect::<Decoded<_>>()?)
}

/// A key that sorts `part-2` before `part-10`.
fn with_padded_numbers(name: &str) -> Vec<u8> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    let padding = |run: &[u8]| if run[0].is_ascii_digit() { 20usize.saturating_sub(run.len()) } else { 0 };
    runs.flat_map(|run| std::iter::repeat_n(b'0', padding(run)).chain(run.iter().copied())).collect()
}

/// `None` if the file has no rows, in which case its column types often mean nothing.
fn part(name: &str, blob: &Blob, options: &ReadOptions) -> Decoded<Option<Part>> {
    let metadata = footer::read(&blob.opened()?)?;
    let (file, leaves) = (metadata.file_metadata(), metadata.file_metadata().schema_descr());
    let rows = metadata.row_groups().iter().try_fold(0i64, |rows, group| rows.checked_add(group.num_rows()));
    sound!(rows == Some(file.num_rows()), "the row groups do not add up to the footer's {} rows", file.num_rows());
    if rows == Some(0) {
        return Ok(None);
    }
    let schema = parquet_to_arrow_schema(leaves, file.key_value_metadata())?;
    let mut leaf_of = vec![None; schema.fields().len()];
    (0..leaves.num_columns()).for_each(|leaf| leaf_of[leaves.get_column_root_idx(leaf)] = Some(leaf));
    let selection = select(&arrow_types::candidates(&schema), options, "column")?;
    let roles = selection.roles(options);
    let ahead = (READERS_BYTES / 4 / roles.len()).min(REQUEST_BYTES);
    let mut columns = Vec::new();
    for (at, role) in roles {
        let (field, leaf) = (schema.field(at), leaf_of[at].ok_or_else(|| damaged("a column has no values"))?);
        let groups = metadata.row_groups().iter().filter(|group| group.num_rows() != 0);
        let chunks = groups.map(|group| {
            let nullable = leaves.get_column_root(leaf).is_optional();
            ColumnChunk::new(blob, group.column(leaf), size(group.num_rows())?, nullable, ahead).map(Arc::new)
        });
        let (name, data_type) = (field.name().clone(), field.data_type().clone());
        columns.push(PartColumn { name, role, data_type, chunks: chunks.collect::<Decoded<_>>()? });
    }
    Ok(Some(Part { name: name.into(), columns, skipped: selection.skipped }))
}

fn assemble(parts: Vec<Option<Part>>) -> Decoded<Opened> {
    let mut parts: Vec<Part> = parts.into_iter().flatten().collect();
    let Some((first, others)) = parts.split_first_mut() else { return refuse!("there are no rows") };
    for other in others {
        align(other, first)?;
    }
    let column = |(at, first): (usize, &PartColumn)| {
        let segments = parts.iter().flat_map(|part| {
            let PartColumn { data_type, chunks, .. } = &part.columns[at];
            chunks.iter().map(|chunk| Segment {
                rows: chunk.rows,
                dtype: arrow_types::dtype(data_type),
                part: part.name.clone(),
                stored: Box::new(Leaf { chunk: chunk.clone(), value_type: arrow_types::value_type(data_type).clone() }),
            })
        });
        Column::new(first.name.clone(), first.role, arrow_types::row_shape(&first.data_type)?, segments.collect())
    };
    let mut table = Table::new(parts[0].columns.iter().enumerate().map(column).collect::<Decoded<_>>()?)?;

    let mut seen = std::collections::HashSet::new();
    let skipped = parts.iter().flat_map(|part| &part.skipped).filter(|&name| seen.insert(name)).cloned().collect();
    let chunks = || parts.iter().flat_map(|part| &part.columns[0].chunks);
    let (sample, width) = (&parts[0].columns[0].chunks[0], table.features.columns[0].width);
    if sample.is_remote() {
        // Finding a page takes a request for each one before it, so row groups are read from their start.
        return Ok(table.open(chunks().map(|chunk| (chunk.rows, usize::MAX)), READERS_BYTES / 8)?.skipping(skipped));
    }
    // One chunk shows how this writer sizes its pages.
    let (page_values, page_bytes) = sample.largest_page().map_err(|fault| fault.in_part(&parts[0].name))?;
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
    let steps = chunks().map(|chunk| (chunk.rows, if chunk.is_regular(width) { step } else { usize::MAX }));
    Ok(table.open(steps, 3 * page_bytes)?.skipping(skipped))
}

/// Puts a part's columns in the order of the first part's.
fn align(part: &mut Part, first: &Part) -> Decoded<()> {
    let names = |part: &Part| list(part.columns.iter().map(|column| &column.name));
    let mut same = part.columns.len() == first.columns.len();
    for (at, wanted) in first.columns.iter().enumerate() {
        match part.columns.iter().skip(at).position(|column| column.name == wanted.name) {
            Some(found) => part.columns.swap(at, at + found),
            None => same = false,
        }
    }
    if !same {
        let (ours, theirs) = (names(part), names(first));
        let (name, other, columns) = (&part.name, &first.name, option("columns=[...]"));
        return refuse!("{name} has the columns {ours}, but {other} has {theirs}: choose with {columns}");
    }
    Ok(())
}
