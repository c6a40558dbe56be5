//! Arrow IPC files (Feather) and streams.
//!
//! The arrow-ipc crate parses the metadata. The values are read here, a range of rows at a time,
//! because the crate decodes only whole record batches, of which a file often has just one, and it
//! allocates whatever size a compressed buffer claims, which aborts the process on a damaged file.

mod array;
mod messages;

use std::sync::Arc;

use arrow_schema::DataType;

use self::array::BatchColumn;
use self::messages::Contents;
use super::column::{Column, Segment};
use super::fault::{Decoded, refuse};
use super::select::select;
use super::source::Opened;
use super::storage::Blob;
use super::table::Table;
use super::{ReadOptions, arrow_types};

pub(super) fn open(blob: Blob, options: &ReadOptions) -> Decoded<Opened> {
    let contents = Contents::read(&blob)?;
    let mut columns = Vec::new();
    let selection = select(&arrow_types::candidates(&contents.schema), options, "column")?;
    for (at, role) in selection.roles(options) {
        let field = &contents.schema.fields()[at];
        if !is_supported(field.data_type()) {
            return refuse!(
                "column '{}' has the unsupported type {}: cast it to a list",
                field.name(),
                field.data_type()
            );
        }
        let (dtype, part) = (arrow_types::dtype(field.data_type()), Arc::<str>::from(""));
        let segments = contents.batches.iter().map(|batch| {
            let stored = Box::new(BatchColumn { batch: batch.clone(), field: field.clone(), at });
            Segment { rows: batch.rows, dtype, part: part.clone(), stored }
        });
        let shape = arrow_types::row_shape(field.data_type())?;
        columns.push(Column::new(field.name().clone(), role, shape, segments.collect())?);
    }
    let mut table = Table::new(columns)?;
    table.features.reopen = true;
    let step = table.chunk_rows();
    let steps =
        contents.batches.iter().map(|batch| (batch.rows, if batch.codec.is_some() { usize::MAX } else { step }));
    Ok(table.open(steps, 16 << 20)?.skipping(selection.skipped))
}

fn is_supported(data_type: &DataType) -> bool {
    match data_type {
        DataType::ListView(_) | DataType::LargeListView(_) => false,
        DataType::Dictionary(_, values) => arrow_types::value_type(values) == &**values,
        _ => arrow_types::item_type(data_type).is_none_or(is_supported),
    }
}
