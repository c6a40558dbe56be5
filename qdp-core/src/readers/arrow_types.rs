//! What the columns of an Arrow schema hold. Parquet files are described by one too.

use arrow_schema::{DataType, Schema};

use super::fault::Decoded;
use super::limits::width_of;
use super::select::{Candidate, Holds};
use crate::base::dtype::DType;

/// The type of the items, if this is a list.
pub(super) fn item_type(data_type: &DataType) -> Option<&DataType> {
    use DataType::*;
    match data_type {
        List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
            Some(item.data_type())
        }
        _ => None,
    }
}

/// The type under any lists and dictionaries.
pub(super) fn value_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => value_type(values),
        _ => item_type(data_type).map_or(data_type, value_type),
    }
}

/// The type that the values are read as; `None` if they are not numbers.
pub(super) fn dtype(data_type: &DataType) -> Option<DType> {
    Some(match value_type(data_type) {
        DataType::Boolean => DType::Bool,
        DataType::Int8 => DType::Int8,
        DataType::Int16 => DType::Int16,
        DataType::Int32 => DType::Int32,
        DataType::Int64 => DType::Int64,
        DataType::UInt8 => DType::UInt8,
        DataType::UInt16 => DType::UInt16,
        DataType::UInt32 => DType::UInt32,
        DataType::UInt64 => DType::UInt64,
        DataType::Float16 => DType::Float16,
        DataType::Float32 => DType::Float32,
        DataType::Float64 => DType::Float64,
        other => decimal(other).map(|_| DType::Float64)?,
    })
}

/// A decimal's size in bytes and its scale.
pub(super) fn decimal(data_type: &DataType) -> Option<(usize, i32)> {
    use DataType::*;
    let (Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale)) = data_type else {
        return None;
    };
    Some((data_type.primitive_width()?, i32::from(*scale)))
}

/// The shape of a flattened row, where the type alone tells.
pub(super) fn row_shape(mut data_type: &DataType) -> Decoded<Option<Vec<usize>>> {
    let mut shape = Vec::new();
    while let DataType::FixedSizeList(item, len) = data_type {
        shape.push(usize::try_from(*len).unwrap_or(0));
        data_type = item.data_type();
    }
    Ok(match item_type(data_type) {
        Some(_) => None,
        None if shape.is_empty() => Some(shape),
        None => Some(vec![width_of(&shape)?]),
    })
}

pub(super) fn candidates(schema: &Schema) -> Vec<Candidate> {
    let pandas: serde_json::Value =
        schema.metadata().get("pandas").and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let index = pandas["index_columns"].as_array().map_or(&[][..], Vec::as_slice);
    let candidate = |field: &arrow_schema::FieldRef| {
        let (name, data_type) = (field.name().clone(), field.data_type());
        let holds = match (item_type(data_type), dtype(data_type)) {
            (Some(_), Some(_)) => Holds::Numbers,
            (None, Some(_)) => Holds::Number,
            (None, None) if value_type(data_type).is_string() => Holds::Text,
            _ => Holds::Other(format!("{:.200}", data_type.to_string())),
        };
        // Tools that rewrite a file often drop pandas' note but keep its column.
        let is_index = name.starts_with("__index_level_") || index.iter().any(|column| *column == name);
        Candidate { name, holds, is_index }
    };
    schema.fields().iter().map(candidate).collect()
}
