//! Arrow IPC files (Feather) and streams.
//!
//! The arrow-ipc crate parses the metadata, and the values are read here, a range of rows at a time. The crate's
//! decoders need a whole record batch in memory, and a file often has just one. Mapping the file would not help:
//! it cannot serve a store or compressed buffers, and a mapped file that shrinks kills the process.

mod array;
mod buffers;
mod messages;

use arrow_schema::DataType;

use self::array::BatchColumn;
use self::messages::Contents;
use super::fault::{Decoded, refuse};
use super::parts::{Part, Parts};
use super::source::Opened;
use super::storage::Blob;
use super::{ReadOptions, arrow_types};

pub(super) fn open(blob: Blob, options: &ReadOptions) -> Decoded<Opened> {
    open_parts(&[(String::new(), blob)], options)
}

pub(super) fn open_parts(files: &[(String, Blob)], options: &ReadOptions) -> Decoded<Opened> {
    let parts = Parts::read(files, |blob| part(blob, options))?;
    let mut table = parts.table()?;
    table.features.reopen = true;
    // From a store, the columns of a whole batch come in a few requests.
    let step = if table.is_remote() && table.features.needs_slab() { usize::MAX } else { table.chunk_rows() };
    let batches = parts.first_column().map(|column| &column.batch);
    table.open(batches.map(|batch| (batch.rows, if batch.codec.is_some() { usize::MAX } else { step })), 16 << 20)
}

fn part(blob: &Blob, options: &ReadOptions) -> Decoded<Option<Part<BatchColumn>>> {
    let Contents { schema, batches, .. } = Contents::read(blob)?;
    if batches.iter().all(|batch| batch.rows == 0) {
        return Ok(None);
    }
    let segments = |at: usize, member: Option<usize>, data_type: &DataType| {
        let field = &schema.fields()[at];
        if !is_supported(data_type) {
            return refuse!("column '{}' has the unsupported type {data_type}: cast it to a list", field.name());
        }
        Ok(batches.iter().map(|batch| BatchColumn { batch: batch.clone(), field: field.clone(), at, member }).collect())
    };
    Part::new(&schema, arrow_types::choose(&schema, options)?, options, segments).map(Some)
}

fn is_supported(data_type: &DataType) -> bool {
    match (data_type, arrow_types::entry_type(data_type)) {
        (DataType::ListView(_) | DataType::LargeListView(_), _) => false,
        (_, Some(entries)) => arrow_types::value_type(entries) == entries,
        _ => arrow_types::item_type(data_type).is_none_or(is_supported),
    }
}
