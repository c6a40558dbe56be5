//! Files that an Arrow schema describes, Parquet or IPC, and folders of them, as one table.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, Schema};
use rayon::prelude::*;

use super::column::{Column, Role, Segment, Stored};
use super::fault::{Decoded, Fault, guarded, refuse};
use super::select::{Selection, list};
use super::storage::Blob;
use super::table::Table;
use super::tensors::Permuted;
use super::vectors::Vectors;
use super::{ReadOptions, arrow_types, csv};
use crate::base::error::option;
use crate::base::threads::pool;

/// The chosen columns of one file, whose format stores a segment as an `S`.
pub(super) struct Part<S> {
    name: Arc<str>,
    columns: Vec<PartColumn<S>>,
    skipped: Vec<String>,
    is_guess: bool,
    /// The name and the first segment of each column of text that is passed over.
    text: Vec<(String, S)>,
}

struct PartColumn<S> {
    field: FieldRef,
    role: Role,
    /// The column's segments, or for Spark's vectors those of each member in turn.
    members: Vec<Vec<Arc<S>>>,
}

impl<S: Stored + 'static> Part<S> {
    /// `segments(at, member, data_type)` finds the column at a position in the schema, or a member of its struct.
    pub fn new(
        schema: &Schema,
        selection: Selection,
        options: &ReadOptions,
        segments: impl Fn(usize, Option<usize>, &DataType) -> Decoded<Vec<S>>,
    ) -> Decoded<Self> {
        let column = |(at, role): (usize, Role)| {
            let field = schema.fields()[at].clone();
            let members = match arrow_types::vector_members(field.data_type()) {
                Some(members) => members.map(|(member, data_type)| (Some(member), data_type)).to_vec(),
                None => vec![(None, field.data_type())],
            };
            let shared = |(member, data_type)| Ok(segments(at, member, data_type)?.into_iter().map(Arc::new).collect());
            Ok(PartColumn { members: members.into_iter().map(shared).collect::<Decoded<_>>()?, field, role })
        };
        let columns = selection.roles(options).into_iter().map(column).collect::<Decoded<_>>()?;
        let text = selection.passed_over.iter().filter_map(|&at| {
            let (name, data_type) = (schema.field(at).name(), schema.field(at).data_type());
            let is_text = arrow_types::entry_type(data_type).unwrap_or(data_type).is_string();
            Some((name.clone(), is_text.then(|| segments(at, None, data_type))?.ok()?.into_iter().next()?))
        });
        Ok(Self {
            name: "".into(),
            columns,
            skipped: selection.skipped,
            is_guess: selection.is_guess,
            text: text.collect(),
        })
    }

    fn segments(&self, at: usize) -> Decoded<Vec<Segment>> {
        let PartColumn { field, members, .. } = &self.columns[at];
        let (dtype, axes) = (arrow_types::dtype(field.data_type()), Permuted::axes(field)?);
        let segment = |index: usize| {
            let member = |at: usize| members[at][index].clone() as Arc<dyn Stored>;
            let stored: Arc<dyn Stored> = match (arrow_types::vector_members(field.data_type()), &axes) {
                (Some(types), _) => Arc::new(Vectors::new(std::array::from_fn(|at| (member(at), types[at].1)))),
                (_, Some(axes)) => Arc::new(Permuted(member(0), axes.clone())),
                _ => member(0),
            };
            Segment { dtype, part: self.name.clone(), stored }
        };
        Ok((0..members[0].len()).map(segment).collect())
    }

    /// Puts the columns in the order of the first part's.
    fn align(&mut self, first: &Self) -> Decoded<()> {
        let names = |part: &Self| list(part.columns.iter().map(|column| column.field.name()));
        let mut same = self.columns.len() == first.columns.len();
        for (at, wanted) in first.columns.iter().enumerate() {
            match self.columns.iter().skip(at).position(|column| column.field.name() == wanted.field.name()) {
                Some(found) => self.columns.swap(at, at + found),
                None => same = false,
            }
        }
        if !same {
            let (ours, theirs) = (names(self), names(first));
            let (name, other, columns) = (&self.name, &first.name, option("columns=[...]"));
            return refuse!("{name} has the columns {ours}, but {other} has {theirs}: choose with {columns}");
        }
        Ok(())
    }
}

/// Refuses a column of text whose first cells spell out numbers, as they may be the features.
fn refuse_numbers_as_text(name: &str, segment: &impl Stored) -> Decoded<()> {
    const CELLS: usize = 16;
    const MOST_ROWS: usize = 4096;
    const CELL_BYTES: usize = 1 << 20;
    let mut cells = Vec::new();
    let sampled = guarded(|| {
        let (mut decoder, end) = (segment.decoder()?, segment.rows().min(MOST_ROWS));
        for first in (0..end).step_by(CELLS) {
            decoder.text(first..end.min(first + CELLS), &mut |text| {
                let text = text.filter(|text| !text.is_empty());
                cells.extend(text.map(|text| text[..text.len().min(CELL_BYTES)].to_vec()));
                Ok(())
            })?;
            if cells.len() >= CELLS {
                break;
            }
        }
        Ok(())
    });
    match (sampled, csv::spelled_number(&cells)) {
        // Damage to a column that is not read does no harm.
        (Err(fault @ Fault::System(_)), _) => Err(fault),
        (_, Some(cell)) => refuse!(
            "column '{name}' holds numbers as text, like '{cell:.60}': save them as a numeric or a list column, or \
             choose the features with {}",
            option("columns=[...]")
        ),
        _ => Ok(()),
    }
}

/// The columns whose values are in a part's path, with those, as in `year=2024/0.parquet`.
pub(super) fn partitions(part: &str) -> impl Iterator<Item = (&str, &str)> + Clone {
    let folders = part.rsplit_once('/').map_or("", |(folders, _)| folders);
    folders.split('/').filter_map(|folder| folder.split_once('='))
}

/// The files that have rows, at least one, with their columns in one order.
pub(super) struct Parts<S>(Vec<Part<S>>);

impl<S: Stored + 'static> Parts<S> {
    /// `read` gives `None` for a file without rows. A file that is not in a folder has an empty name.
    pub fn read(files: &[(String, Blob)], read: impl Fn(&Blob) -> Decoded<Option<Part<S>>> + Sync) -> Decoded<Self> {
        let named = |(name, blob): &(String, Blob)| match guarded(|| read(blob)) {
            Ok(part) => part.map(|part| Ok(Part { name: name.as_str().into(), ..part })),
            Err(fault) => Some(Err(fault.in_part(name))),
        };
        let parts = match files {
            [file] => Vec::from_iter(named(file)),
            _ => pool()?.install(|| files.par_iter().filter_map(named).collect()),
        };
        let mut parts = parts.into_iter().collect::<Decoded<Vec<_>>>()?;
        let Some((first, others)) = parts.split_first_mut() else { return refuse!("there are no rows") };
        others.iter_mut().try_for_each(|other| other.align(first))?;
        if !first.text.is_empty() {
            let check = |(name, segment): &(String, S)| refuse_numbers_as_text(name, segment).err();
            let fault = pool()?.install(|| first.text.par_iter().find_map_first(check));
            fault.map_or(Ok(()), |fault| Err(fault.in_part(&first.name)))?;
        }
        Ok(Self(parts))
    }

    pub fn first_name(&self) -> &str {
        &self.0[0].name
    }

    /// The segments of the first feature.
    pub fn first_column(&self) -> impl Iterator<Item = &S> {
        self.0.iter().flat_map(|part| &part.columns[0].members[0]).map(|segment| &**segment)
    }

    pub fn table(&self) -> Decoded<Table> {
        let column = |(at, PartColumn { field, role, .. }): (usize, &PartColumn<S>)| {
            let segments = self.0.iter().map(|part| part.segments(at)).collect::<Decoded<Vec<_>>>()?;
            let shape = arrow_types::row_shape(field.data_type())?;
            let mut column = Column::new(field.name().clone(), *role, shape, segments.into_iter().flatten().collect())?;
            column.is_decimal = arrow_types::decimal(arrow_types::value_type(field.data_type())).is_some();
            Ok(column)
        };
        let first = &self.0[0];
        let is_unread = |&(key, _): &(&str, &str)| first.columns.iter().all(|column| column.field.name() != key);
        let unread = self.0.iter().flat_map(|part| partitions(&part.name)).filter(is_unread);
        // Whole numbers there are years or classes, but a fraction is a measurement.
        let is_fraction = |&(_, value): &(&str, &str)| value.contains('.') && value.parse::<f64>().is_ok();
        if let Some((key, value)) = unread.clone().find(is_fraction).filter(|_| first.is_guess) {
            return refuse!(
                "partition keys are not read, and '{key}={value}' may be a feature: save the table without \
                 partitioning it by that, or choose the features with {}",
                option("columns=[...]")
            );
        }
        let keys = unread.map(|(key, _)| key);
        let (names, mut seen) = (self.0.iter().flat_map(|part| &part.skipped).map(String::as_str), HashSet::new());
        let skipped = names.chain(keys).filter(|&name| seen.insert(name)).map(str::to_owned).collect();
        Table::new(first.columns.iter().enumerate().map(column).collect::<Decoded<_>>()?, skipped)
    }
}
