//! What the columns of an Arrow schema hold. Parquet files are described by one too.

use std::collections::HashSet;

use arrow_schema::{DataType, FieldRef, Schema};

use super::ReadOptions;
use super::fault::{Decoded, refuse};
use super::limits::width_of;
use super::select::{Candidate, Holds, Selection, select};
use crate::base::dtype::DType;
use crate::base::error::option;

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

/// The type of the values, if they are encoded by a dictionary or as runs.
pub(super) fn entry_type(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        DataType::Dictionary(_, values) => Some(values),
        DataType::RunEndEncoded(_, values) => Some(values.data_type()),
        _ => None,
    }
}

/// The position and type of `type`, `size`, `indices` and `values`, if this is one of Spark ML's vectors.
pub(super) fn vector_members(data_type: &DataType) -> Option<[(usize, &DataType); 4]> {
    let DataType::Struct(fields) = data_type else { return None };
    let find = |name| fields.find(name).map(|(at, field)| (at, field.data_type()));
    Some([find("type")?, find("size")?, find("indices")?, find("values")?]).filter(|_| fields.len() == 4)
}

/// The type of what a list or a vector holds.
fn element_type(data_type: &DataType) -> Option<&DataType> {
    item_type(data_type).or_else(|| vector_members(data_type).and_then(|[.., (_, values)]| item_type(values)))
}

/// The type under any lists and encodings.
pub(super) fn value_type(data_type: &DataType) -> &DataType {
    entry_type(data_type).or(item_type(data_type)).map_or(data_type, value_type)
}

/// The type that the values are read as; `None` if they are not numbers.
pub(super) fn dtype(data_type: &DataType) -> Option<DType> {
    Some(match value_type(element_type(data_type).unwrap_or(data_type)) {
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
    Ok(match element_type(data_type) {
        Some(_) => None,
        None if shape.is_empty() => Some(shape),
        None => Some(vec![width_of(&shape)?]),
    })
}

/// Applies `columns` and `label`.
pub(super) fn choose(schema: &Schema, options: &ReadOptions) -> Decoded<Selection> {
    let candidates = candidates(schema);
    let is_list = |candidate: &Candidate| candidate.holds == Holds::Numbers;
    let images = schema.fields().iter().find(|field| is_media(field.data_type()));
    let Some(images) = images.filter(|_| options.columns.is_none()) else {
        let selection = select(&candidates, options, "column")?;
        return refuse_passed_over(schema, &selection).map(|()| selection);
    };
    // The numbers beside images are their labels or sizes, unless they are a list, such as an embedding.
    match select(&candidates, options, "column") {
        Ok(selection) if is_list(&candidates[selection.features[0]]) => Ok(selection),
        Err(fault) if candidates.iter().any(is_list) => Err(fault),
        _ => refuse!(
            "column '{}' holds encoded images or other files, which QDP does not decode: save their values as a list \
             column, or choose other columns with {}",
            images.name(),
            option("columns=[...]")
        ),
    }
}

/// Refuses to pass over a column that may be the features: several numbers in a struct or a map, or else any bytes or
/// struct beside one number alone, which is then likelier their label.
fn refuse_passed_over(schema: &Schema, selection: &Selection) -> Decoded<()> {
    let may_be_features = |field: &&FieldRef| match value_type(field.data_type()) {
        DataType::FixedSizeBinary(16) => false,
        DataType::Struct(_) | DataType::Map(..) if numbers_in(field.data_type()) > 1 => true,
        other => selection.features.len() == 1 && (other.is_binary() || matches!(other, DataType::Struct(_))),
    };
    let Some(field) = selection.passed_over.iter().map(|&at| &schema.fields()[at]).find(may_be_features) else {
        return Ok(());
    };
    refuse!(
        "column '{}' holds bytes, structs or maps, which are not read but may be the features: save those as a list \
         column, or choose others with {}",
        field.name(),
        option("columns=[...]")
    )
}

/// How many numbers a value holds, where a list or a map counts as two items.
fn numbers_in(data_type: &DataType) -> usize {
    match (data_type, item_type(data_type)) {
        (DataType::Struct(members), _) => {
            members.iter().map(|member| numbers_in(member.data_type())).fold(0, usize::saturating_add)
        }
        (DataType::Map(entries, _), _) => numbers_in(entries.data_type()).saturating_mul(2),
        (_, Some(items)) => numbers_in(items).saturating_mul(2),
        _ => dtype(data_type).is_some().into(),
    }
}

/// Whether this is a struct around a file's bytes, as Hugging Face and Spark store images, sound and video.
fn is_media(data_type: &DataType) -> bool {
    let is_bytes = |member: &FieldRef| member.data_type().is_binary();
    matches!(value_type(data_type), DataType::Struct(members) if members.iter().any(is_bytes))
}

fn candidates(schema: &Schema) -> Vec<Candidate> {
    let pandas: serde_json::Value =
        schema.metadata().get("pandas").and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let noted = |key: &str| pandas[key].as_array().into_iter().flatten();
    let index: HashSet<_> = noted("index_columns").filter_map(|name| name.as_str()).collect();
    // A pandas Period is stored as an integer.
    let periods =
        noted("columns").filter(|column| column["numpy_type"].as_str().is_some_and(|of| of.starts_with("period[")));
    let periods: HashSet<_> = periods.filter_map(|column| column["field_name"].as_str()).collect();
    let candidate = |field: &FieldRef| {
        let (name, data_type) = (field.name().clone(), field.data_type());
        let is_period = field.extension_type_name() == Some("pandas.period") || periods.contains(&*name);
        let holds = match (element_type(data_type), dtype(data_type)) {
            _ if is_period => Holds::Other("dates (pandas periods)".into()),
            (Some(_), Some(_)) => Holds::Numbers,
            (None, Some(_)) => Holds::Number,
            (None, None) if value_type(data_type).is_string() => Holds::Text,
            _ if matches!(value_type(data_type), DataType::FixedSizeBinary(16 | 128)) => {
                Holds::Other("bytes or 128-bit integers (cast those to Int64 or Float64)".into())
            }
            _ => Holds::Other(format!("{:.200}", data_type.to_string())),
        };
        // Tools that rewrite a file often drop pandas' note but keep its column.
        // One that went through a text file is called "Unnamed: 0".
        let is_index = name.starts_with("__index_level_") || name == "Unnamed: 0" || index.contains(&*name);
        Candidate { name, holds, is_index }
    };
    schema.fields().iter().map(candidate).collect()
}

pub(super) fn in_message(bytes: &[u8]) -> Option<arrow_ipc::Schema<'_>> {
    arrow_ipc::root_as_message(bytes).ok()?.header_as_schema()
}

pub(super) fn in_footer(bytes: &[u8]) -> Option<arrow_ipc::Schema<'_>> {
    arrow_ipc::root_as_footer(bytes).ok()?.schema()
}

/// Marks polars' 128-bit integers in a serialised schema as fixed-size bytes, which have the same layout.
/// Arrow has no such integers, so the crate would refuse the whole schema.
pub(super) fn hide_int128(bytes: &mut [u8], schema: fn(&[u8]) -> Option<arrow_ipc::Schema<'_>>) {
    let mut fields: Vec<_> = schema(bytes).and_then(|schema| schema.fields()).into_iter().flatten().collect();
    let mut marks = Vec::new();
    while let Some(field) = fields.pop() {
        fields.extend(field.children().into_iter().flatten());
        if field.type_as_int().is_some_and(|integer| integer.bitWidth() == 128) {
            marks.push(field._tab.loc() + usize::from(field._tab.vtable().get(arrow_ipc::Field::VT_TYPE_TYPE)));
        }
    }
    marks.into_iter().for_each(|at| bytes[at] = arrow_ipc::Type::FixedSizeBinary.0);
}
