//! Bytes that may be compressed, read by position without ever being held whole.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::Arc;

use crc32fast::Hasher;
use parking_lot::Mutex;

use super::fault::{Decoded, sound};
use super::limits::zeroed;
use super::storage::Blob;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Codec {
    Stored,
    Deflate { crc: u32 },
    Lz4,
    Zstd,
}

/// Stored bytes, and what they expand to.
#[derive(Clone)]
pub(super) struct Span {
    pub blob: Blob,
    pub codec: Codec,
    pub len: usize,
    /// Of bytes that are not compressed.
    checksum: Option<Arc<Checksum>>,
}

impl Span {
    pub fn stored(blob: Blob) -> Self {
        Self { len: blob.len(), blob, codec: Codec::Stored, checksum: None }
    }

    /// Uncompressed bytes, which are compared with their CRC-32 once all have been read.
    pub fn checksummed(blob: Blob, crc: u32) -> Self {
        Self { checksum: Some(Arc::new(Checksum { crc, read: Mutex::default() })), ..Self::stored(blob) }
    }

    /// Refuses a `len` that the codec could not make of so few bytes.
    pub fn new(blob: Blob, codec: Codec, len: usize) -> Decoded<Self> {
        let best_ratio = match codec {
            Codec::Stored => 1,
            Codec::Lz4 => 256,
            Codec::Deflate { .. } => 1032,
            Codec::Zstd => 32768,
        };
        sound!(len <= blob.len().saturating_mul(best_ratio), "{} stored bytes claim to hold {len}", blob.len());
        Ok(Self { blob, codec, len, checksum: None })
    }

    pub fn stream(&self) -> Decoded<Stream> {
        Ok(Stream { span: Self { blob: self.blob.opened()?, ..self.clone() }, expander: None })
    }
}

/// Reads a span. Compressed ones are cheap to read in rising order only.
pub(super) struct Stream {
    span: Span,
    expander: Option<Expander>,
}

impl Stream {
    pub fn read_at(&mut self, offset: usize, out: &mut [u8]) -> Decoded<()> {
        self.check(offset, out.len())?;
        if self.span.codec == Codec::Stored || out.is_empty() {
            let Span { blob, checksum, .. } = &self.span;
            blob.read_at(offset.min(blob.len()), out)?;
            return checksum.as_ref().map_or(Ok(()), |checksum| checksum.add(blob, offset, out));
        }
        let resumed = self.expander.take().filter(|expander| expander.position <= offset + RECENT);
        let expander = self.expander.insert(resumed.map_or_else(|| Expander::new(&self.span), Ok)?);
        expander.read_at(offset, out)?;
        if let Codec::Deflate { crc } = self.span.codec {
            sound!(
                expander.position < self.span.len || expander.crc.clone().finalize() == crc,
                "a checksum does not match"
            );
        }
        Ok(())
    }

    pub fn read(&mut self, offset: usize, len: usize) -> Decoded<Vec<u8>> {
        self.check(offset, len)?;
        let mut bytes = zeroed(len)?;
        self.read_at(offset, &mut bytes).map(|()| bytes)
    }

    fn check(&self, offset: usize, len: usize) -> Decoded<()> {
        let held = self.span.len;
        sound!(offset.saturating_add(len) <= held, "{len} bytes are needed at offset {offset} of {held}");
        Ok(())
    }
}

/// A CRC-32 of bytes that are read in any order, by any threads.
struct Checksum {
    crc: u32,
    read: Mutex<Pieces>,
}

#[derive(Default)]
struct Pieces {
    /// How many bytes from the start have been summed, and their sum.
    done: usize,
    sum: Hasher,
    /// The sums of later pieces, by their start and end.
    waiting: BTreeMap<(usize, usize), Hasher>,
}

impl Checksum {
    fn add(&self, blob: &Blob, offset: usize, bytes: &[u8]) -> Decoded<()> {
        let (end, mut piece) = (offset + bytes.len(), Hasher::new());
        if end > self.read.lock().done {
            piece.update(bytes);
        }
        let Pieces { done, sum, waiting } = &mut *self.read.lock();
        waiting.insert((offset, end), piece);
        while let Some(next) = waiting.first_entry().filter(|next| next.key().0 <= *done) {
            match next.remove_entry() {
                ((_, end), _) if end <= *done => {}
                ((start, end), piece) => {
                    // The sum of a piece that overlaps the others is of no use.
                    if start == *done {
                        sum.combine(&piece)
                    } else {
                        sum.update(&blob.read(*done, end - *done)?)
                    }
                    *done = end;
                }
            }
        }
        sound!(*done < blob.len() || sum.clone().finalize() == self.crc, "a checksum does not match");
        Ok(())
    }
}

/// How far a read may step back for free: neighbouring ranges share a list offset or a byte of bits.
const RECENT: usize = 8;

struct Expander {
    reader: Box<dyn Read + Send>,
    position: usize,
    recent: [u8; RECENT],
    checksummed: bool,
    crc: Hasher,
}

impl Expander {
    fn new(span: &Span) -> io::Result<Self> {
        let stored = span.blob.sequential();
        let reader: Box<dyn Read + Send> = match span.codec {
            Codec::Stored => Box::new(stored),
            Codec::Deflate { .. } => Box::new(flate2::bufread::DeflateDecoder::new(stored)),
            Codec::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(stored)),
            Codec::Zstd => Box::new(zstd::Decoder::with_buffer(stored)?),
        };
        let checksummed = matches!(span.codec, Codec::Deflate { .. });
        Ok(Self { reader, position: 0, recent: [0; RECENT], checksummed, crc: Hasher::new() })
    }

    fn read_at(&mut self, offset: usize, out: &mut [u8]) -> io::Result<()> {
        let mut passed = vec![0; offset.saturating_sub(self.position).min(64 << 10)];
        while self.position < offset {
            let len = passed.len().min(offset - self.position);
            self.advance(&mut passed[..len])?;
        }
        let repeated = (&self.recent[RECENT - (self.position - offset)..]).read(out)?;
        self.advance(&mut out[repeated..])
    }

    fn advance(&mut self, out: &mut [u8]) -> io::Result<()> {
        self.reader.read_exact(out)?;
        self.position += out.len();
        if self.checksummed {
            self.crc.update(out);
        }
        let kept = out.len().min(RECENT);
        self.recent.rotate_left(kept);
        self.recent[RECENT - kept..].copy_from_slice(&out[out.len() - kept..]);
        Ok(())
    }
}
