//! The schema of an IPC file or stream, and where each batch keeps each column's buffers.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_ipc::convert::try_fb_to_schema;
use arrow_ipc::{CompressionType, Message, MetadataVersion, RecordBatch};
use arrow_schema::{DataType, Schema, UnionMode};

use crate::readers::arrow_types::{hide_int128, in_footer, in_message};
use crate::readers::fault::{Decoded, damaged, refuse, size, sound};
use crate::readers::limits::{MAX_HEADER_BYTES, at_most};
use crate::readers::storage::Blob;
use crate::readers::stream::{Codec, Span};

const MAGIC: &[u8] = b"ARROW1";

/// The batches that together make each dictionary, by its id.
type Dictionaries = HashMap<i64, Vec<Arc<Batch>>>;

pub(super) struct Contents {
    pub schema: Schema,
    pub batches: Vec<Arc<Batch>>,
    dictionaries: Arc<Dictionaries>,
}

/// A place in a batch's lists of nodes, buffers and counts of buffers.
#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    node: usize,
    pub buffer: usize,
    count: usize,
}

pub(super) struct Batch {
    pub rows: usize,
    pub codec: Option<Codec>,
    pub dictionaries: Arc<Dictionaries>,
    /// Where each column starts, and then where the last one ends.
    pub columns: Vec<Position>,
    body: Blob,
    nodes: Vec<arrow_ipc::FieldNode>,
    buffers: Vec<arrow_ipc::Buffer>,
    /// How many buffers of strings each column of views has.
    counts: Vec<i64>,
    version: MetadataVersion,
}

impl Contents {
    pub fn read(blob: &Blob) -> Decoded<Self> {
        // Batches keep the file unopened, as a folder may have thousands.
        let opened = blob.opened()?;
        match opened.array::<6>(0)? {
            start if start == MAGIC => Self::read_file(&opened, blob),
            [b'F', b'E', b'A', b'1', ..] => refuse!("this is Feather version 1: save it as version 2"),
            _ => Self::read_stream(&opened, blob),
        }
    }

    fn new(schema: Option<arrow_ipc::Schema<'_>>) -> Decoded<Self> {
        let schema = schema.ok_or_else(|| damaged("the schema is missing"))?;
        if !schema.endianness().equals_to_target_endianness() {
            return refuse!("big-endian Arrow data is not supported");
        }
        Ok(Self {
            schema: try_fb_to_schema(schema).map_err(damaged)?,
            batches: Vec::new(),
            dictionaries: Arc::default(),
        })
    }

    fn read_file(blob: &Blob, bodies: &Blob) -> Decoded<Self> {
        let end = blob.len().saturating_sub(10);
        let len = arrow_ipc::reader::read_footer_length(blob.array(end)?).map_err(damaged)?;
        let mut footer = metadata(blob, end.wrapping_sub(len), len)?;
        hide_int128(&mut footer, in_footer);
        let footer = arrow_ipc::root_as_footer(&footer).map_err(malformed)?;
        let mut contents = Self::new(footer.schema())?;
        let mut total = 0usize;
        for block in footer.dictionaries().into_iter().chain(footer.recordBatches()).flatten() {
            let (metadata, body) = frame(blob, size(block.offset())?)?;
            total = total.saturating_add(metadata.len());
            sound!(total <= blob.len(), "the footer lists a batch twice");
            contents.add(bodies, parse(&metadata)?, body)?;
        }
        Ok(contents)
    }

    fn read_stream(blob: &Blob, bodies: &Blob) -> Decoded<Self> {
        let (mut schema, mut offset) = frame(blob, 0)?;
        hide_int128(&mut schema, in_message);
        let mut contents = Self::new(parse(&schema)?.header_as_schema())?;
        loop {
            sound!(offset < blob.len(), "the stream has no end marker, so rows may be missing: was its writer closed?");
            let (metadata, body) = frame(blob, offset)?;
            if metadata.is_empty() {
                sound!(body == blob.len(), "more data follows the end of the stream");
                return Ok(contents);
            }
            offset = body + contents.add(bodies, parse(&metadata)?, body)?;
        }
    }

    /// Takes in a batch whose body starts at `offset`, and returns the body's length.
    fn add(&mut self, blob: &Blob, message: Message<'_>, offset: usize) -> Decoded<usize> {
        let body = blob.slice(offset, size(message.bodyLength())?)?;
        let len = body.len();
        if let Some(update) = message.header_as_dictionary_batch() {
            let batch = Batch::new(update.data(), message.version(), body, Arc::default())?;
            let dictionary = Arc::make_mut(&mut self.dictionaries).entry(update.id()).or_default();
            if !update.isDelta() {
                dictionary.clear();
            }
            dictionary.push(Arc::new(batch));
            return Ok(len);
        }
        let mut batch =
            Batch::new(message.header_as_record_batch(), message.version(), body, self.dictionaries.clone())?;
        let mut position = Position::default();
        for field in self.schema.fields() {
            batch.columns.push(position);
            batch.pass(&mut position, field.data_type())?;
        }
        batch.columns.push(position);
        sound!(
            (position.node, position.buffer) == (batch.nodes.len(), batch.buffers.len()),
            "a batch does not fit the schema"
        );
        self.batches.push(Arc::new(batch));
        Ok(len)
    }
}

fn malformed(error: impl ToString) -> crate::readers::fault::Fault {
    damaged(error.to_string().lines().next().unwrap_or_default())
}

fn parse(metadata: &[u8]) -> Decoded<Message<'_>> {
    arrow_ipc::root_as_message(metadata).map_err(malformed)
}

fn metadata(blob: &Blob, offset: usize, len: usize) -> Decoded<Vec<u8>> {
    blob.slice(offset, len)?.read(0, at_most(len, MAX_HEADER_BYTES, "bytes of metadata")?)
}

/// The metadata of the message at `offset`, and where its body starts.
fn frame(blob: &Blob, offset: usize) -> Decoded<(Vec<u8>, usize)> {
    // One read usually brings it all, where a store would take a request for each part.
    let head = blob.read(offset, blob.len().saturating_sub(offset).min(1024))?;
    let (len, start) = match *head.as_chunks().0 {
        [[0xff, 0xff, 0xff, 0xff], len, ..] => (len, 8),
        [len, ..] => (len, 4),
        [] => return Err(damaged(format!("the data ends at offset {offset}, where a message should start"))),
    };
    let len = size(i32::from_le_bytes(len))?;
    let metadata =
        head.get(start..start + len).map_or_else(|| metadata(blob, offset + start, len), |all| Ok(all.to_vec()))?;
    Ok((metadata, offset + start + len))
}

impl Batch {
    /// Moves past a column of this type.
    pub fn pass(&self, position: &mut Position, data_type: &DataType) -> Decoded<()> {
        use DataType::*;
        let (buffers, children) = match data_type {
            Null => (0, vec![]),
            Utf8 | LargeUtf8 | Binary | LargeBinary => (3, vec![]),
            Utf8View | BinaryView => (2 + self.view_buffers(position)?, vec![]),
            List(item) | LargeList(item) | Map(item, _) => (2, vec![item]),
            ListView(item) | LargeListView(item) => (3, vec![item]),
            FixedSizeList(item, _) => (1, vec![item]),
            Struct(fields) => (1, fields.iter().collect()),
            RunEndEncoded(ends, values) => (0, vec![ends, values]),
            Union(fields, mode) => {
                let buffers =
                    1 + usize::from(*mode == UnionMode::Dense) + usize::from(self.version < MetadataVersion::V5);
                (buffers, fields.iter().map(|(_, field)| field).collect())
            }
            _ => (2, vec![]),
        };
        position.node += 1;
        position.buffer = position.buffer.saturating_add(buffers);
        children.into_iter().try_for_each(|child| self.pass(position, child.data_type()))
    }

    fn new(
        header: Option<RecordBatch<'_>>,
        version: MetadataVersion,
        body: Blob,
        dictionaries: Arc<Dictionaries>,
    ) -> Decoded<Self> {
        let header = header.ok_or_else(|| damaged("a message is not a batch"))?;
        let codec = match header.compression().map(|compression| compression.codec()) {
            None => None,
            Some(CompressionType::LZ4_FRAME) => Some(Codec::Lz4),
            Some(CompressionType::ZSTD) => Some(Codec::Zstd),
            Some(other) => return Err(damaged(format!("unknown compression {other:?}"))),
        };
        let nodes: Vec<_> = header.nodes().into_iter().flatten().copied().collect();
        let buffers = header.buffers().into_iter().flatten().copied().collect();
        let counts = header.variadicBufferCounts().into_iter().flatten().collect();
        let rows = size(header.length())?;
        sound!(nodes.first().is_none_or(|node| node.length() == header.length()), "a batch claims {rows} rows");
        Ok(Self { rows, codec, dictionaries, columns: Vec::new(), body, nodes, buffers, counts, version })
    }

    /// The next node's length and whether it has nulls.
    pub fn node(&self, position: &mut Position) -> Decoded<(usize, bool)> {
        let node = self.nodes.get(position.node).ok_or_else(|| damaged("a batch has too few arrays"))?;
        position.node += 1;
        Ok((size(node.length())?, node.null_count() != 0))
    }

    /// How many buffers of strings the next column of views has.
    pub fn view_buffers(&self, position: &mut Position) -> Decoded<usize> {
        position.count += 1;
        size(self.counts.get(position.count - 1).copied().unwrap_or(-1))
    }

    pub fn stored_buffer(&self, index: usize) -> Decoded<Blob> {
        let buffer = self.buffers.get(index).ok_or_else(|| damaged("a batch has too few buffers"))?;
        self.body.slice(size(buffer.offset())?, size(buffer.length())?)
    }

    /// The next buffer.
    pub fn buffer(&self, position: &mut Position) -> Decoded<Span> {
        let bytes = self.stored_buffer(position.buffer)?;
        position.buffer += 1;
        let Some(codec) = self.codec.filter(|_| bytes.len() > 0) else { return Ok(Span::stored(bytes)) };
        let (len, rest) = (i64::from_le_bytes(bytes.array(0)?), bytes.slice(8, bytes.len() - 8)?);
        if len == -1 { Ok(Span::stored(rest)) } else { Span::new(rest, codec, size(len)?) }
    }
}
