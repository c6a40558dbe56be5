//! Chosen columns as a source: its type, its blocks and its decoders. All formats but CSV end here.

use std::ops::Range;
use std::sync::Arc;

use super::cast::common;
use super::column::{Column, ColumnDecoder, Role};
use super::fault::{Decoded, Fault, refuse};
use super::labels::TextSizes;
use super::limits::{CHUNK_BYTES, READERS_BYTES, SLAB_BYTES, width_of, zeroed};
use super::packer::{Layout, Packer};
use super::remote::{Joined, join};
use super::select::Selection;
use super::source::{Decoder, Notes, Opened};
use super::storage::Blob;
use super::{LabelType, Labels, ReadOptions};

/// Features and labels with equally many rows.
#[derive(Clone)]
pub(super) struct Table {
    pub features: Layout,
    label: Option<Column>,
    pub notes: Notes,
}

impl Selection {
    /// The position and role of each feature, and then of the label.
    pub fn roles(&self, options: &ReadOptions) -> Vec<(usize, Role)> {
        let feature = Role::Feature { fill_zero: options.fills_zero() };
        self.features.iter().map(|&at| (at, feature)).chain(self.label.map(|at| (at, Role::Label))).collect()
    }
}

fn layout(columns: Vec<Column>) -> Decoded<Layout> {
    let Some(dtype) = columns.iter().filter_map(|column| column.dtype).reduce(common) else {
        return refuse!("there are no numbers to read");
    };
    let width = width_of(&[columns.iter().map(|column| column.width).sum()])?;
    Ok(Layout { columns, dtype, row_bytes: width * dtype.size(), slab_bytes: SLAB_BYTES, reopen: false })
}

impl Table {
    /// Takes columns in the order of [`Selection::roles`].
    pub fn new(mut columns: Vec<Column>, skipped: Vec<String>) -> Decoded<Self> {
        let first = &columns[0];
        if let Some(odd) = columns.iter().find(|column| column.rows() != first.rows()) {
            return refuse!("'{}' has {} rows, but '{}' has {}", first.name, first.rows(), odd.name, odd.rows());
        }
        let label = columns.pop_if(|column| column.role == Role::Label);
        let text = label.as_ref().filter(|column| column.dtype.is_none());
        let text_sizes = text.map(TextSizes::of_column).transpose()?.unwrap_or_default();
        Ok(Self { features: layout(columns)?, label, notes: Notes { skipped, text_sizes, ..Notes::default() } })
    }

    pub fn is_remote(&self) -> bool {
        self.features.columns[0].segments[0].stored.blobs().iter().any(Blob::is_remote)
    }

    /// Rows in a block of a format that can be entered anywhere at no cost.
    pub fn chunk_rows(&self) -> usize {
        let rows = (CHUNK_BYTES / self.features.row_bytes).max(1);
        // A slab takes a read for each column, which should be worth its call.
        if self.features.needs_slab() { rows.max(8192).min(self.features.slab_rows()) } else { rows }
    }

    /// `segments` gives each segment's rows and how many of them make a block, and `decoder_bytes`
    /// is about what a reader's decoders hold.
    pub fn open(self, segments: impl Iterator<Item = (usize, usize)>, decoder_bytes: usize) -> Decoded<Opened> {
        let is_remote = self.is_remote();
        let blocks = blocks(segments, CHUNK_BYTES / self.features.row_bytes);
        let (label_type, label) = match self.label {
            None => (None, None),
            Some(column) => match column.dtype {
                None => (Some(LabelType::Text), Some(Label::Text(Arc::new(column)))),
                Some(dtype) => (
                    Some(LabelType::Numbers { dtype, shape: column.shape.clone() }),
                    Some(Label::Numbers(Arc::new(layout(vec![column])?))),
                ),
            },
        };
        let features = Arc::new(self.features);
        let longest = blocks.iter().map(Range::len).max().unwrap_or(0).min(features.slab_rows());
        // What a store sends for a slab is held while that is decoded.
        let copies = 1 + usize::from(is_remote);
        let slab_bytes = if features.needs_slab() { copies * longest * features.row_bytes } else { 0 };
        let ends: Arc<[usize]> = blocks.iter().map(|block| block.end).collect();
        Ok(Opened {
            rows: features.columns[0].rows(),
            width: features.row_bytes / features.dtype.size(),
            dtype: features.dtype,
            columns: features.columns.iter().map(|column| column.name.clone()).collect(),
            notes: self.notes,
            one_dimensional: false,
            label_type,
            blocks,
            max_readers: (READERS_BYTES / (slab_bytes + decoder_bytes).max(CHUNK_BYTES)).max(1),
            start: Box::new(move |rows| {
                let label = label.as_ref().map(|label| match label {
                    Label::Numbers(layout) => LabelDecoder::Numbers(Packer::new(layout.clone())),
                    Label::Text(column) => LabelDecoder::Text(ColumnDecoder::default(), column.clone()),
                });
                let (features, fetched) = (Packer::new(features.clone()), is_remote.then(|| (rows.start, Vec::new())));
                Ok(Box::new(TableDecoder { features, label, block_ends: ends.clone(), end: rows.end, fetched }))
            }),
        })
    }
}

/// Cuts each segment into steps, and joins neighbours that together have at most `few` rows.
fn blocks(segments: impl Iterator<Item = (usize, usize)>, few: usize) -> Vec<Range<usize>> {
    let segments: Vec<_> = segments.collect();
    // However many rows a header claims, their blocks must not fill the memory.
    let least = segments.iter().map(|(rows, _)| rows).sum::<usize>() / (1 << 20) + 1;
    let (mut blocks, mut start): (Vec<Range<usize>>, _) = (Vec::new(), 0);
    for (rows, step) in segments {
        let end = start + rows;
        while start < end {
            let block = start..end.min(start.saturating_add(step.max(least)));
            start = block.end;
            match blocks.last_mut() {
                Some(last) if block.end - last.start <= few => last.end = block.end,
                _ => blocks.push(block),
            }
        }
    }
    blocks
}

enum Label {
    Numbers(Arc<Layout>),
    Text(Arc<Column>),
}

enum LabelDecoder {
    Numbers(Packer),
    Text(ColumnDecoder, Arc<Column>),
}

impl LabelDecoder {
    fn column(&self) -> &Column {
        match self {
            Self::Numbers(packer) => &packer.layout.columns[0],
            Self::Text(_, column) => column,
        }
    }
}

/// Refuses a decimal label so long that another could be rounded to the same float64.
fn check_decimal_labels(column: &Column, first_row: usize, labels: &[u8]) -> Decoded<()> {
    let is_long = |bytes| bytemuck::pod_read_unaligned::<f64>(bytes).abs() >= 2f64.powi(53);
    let Some(at) = column.is_decimal.then(|| labels.chunks_exact(8).position(is_long)).flatten() else { return Ok(()) };
    let (row, name) = (first_row + at / column.width, &column.name);
    Err(Fault::Row(row, format!("row {row}, column '{name}' is too long for float64: cast it to text or to int64")))
}

struct TableDecoder {
    features: Packer,
    label: Option<LabelDecoder>,
    block_ends: Arc<[usize]>,
    end: usize,
    /// For a store: the row up to which neighbouring columns and segments have been fetched together, and their bytes.
    fetched: Option<(usize, Vec<Joined>)>,
}

impl Decoder for TableDecoder {
    fn fill(&mut self, rows: Range<usize>, features: &mut [u8]) -> Decoded<Option<Labels>> {
        let horizon = |row| self.block_ends[self.block_ends.partition_point(|&end| end <= row)].min(self.end);
        if let Some((reached, joined)) = self.fetched.as_mut().filter(|(reached, _)| *reached < rows.end) {
            let (features, start) = (&self.features.layout, rows.start.max(*reached));
            let ahead = start..horizon(rows.end - 1).min(start + features.slab_rows());
            let columns = features.columns.iter().chain(self.label.as_ref().map(LabelDecoder::column));
            joined.clear();
            let ranges = columns.flat_map(|column| column.blobs(&ahead)).filter_map(|blob| blob.in_store());
            (*reached, *joined) = (ahead.end, join(ranges)?);
        }
        self.features.pack(rows.clone(), horizon, features)?;
        Ok(match &mut self.label {
            None => None,
            Some(LabelDecoder::Text(decoder, column)) => Some(Labels::Text(decoder.text(column, rows)?)),
            Some(LabelDecoder::Numbers(packer)) => {
                let mut labels = zeroed(rows.len() * packer.layout.row_bytes)?;
                packer.pack(rows.clone(), horizon, &mut labels)?;
                check_decimal_labels(&packer.layout.columns[0], rows.start, &labels)?;
                Some(Labels::Numbers(labels))
            }
        })
    }
}
