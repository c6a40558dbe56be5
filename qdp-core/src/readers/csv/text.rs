//! The bytes of a text file, out of their wrapper and in UTF-8.

use std::io::{self, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytes;
use zip::{CompressionMethod, ZipArchive};

use crate::readers::fault::{Decoded, damaged, refuse, size};
use crate::readers::select::list;
use crate::readers::storage::Blob;

/// Those of text, and then those of its wrappers.
pub(in crate::readers) const EXTENSIONS: &[&str] = &["csv", "tsv", "txt", "data", "dat", "gz", "zst", "zip"];

pub(super) type Bytes = Box<dyn Read + Send>;

#[derive(Clone, Copy, PartialEq)]
enum Codec {
    Stored,
    Deflate,
    Gzip,
    Zstd,
}

/// Offsets count bytes after any byte order mark, and in UTF-8 if the mark is that of UTF-16.
pub(super) struct Text {
    blob: Blob,
    codec: Codec,
    is_utf16: bool,
    mark_bytes: usize,
    /// The delimiter that the file's extension stands for.
    pub usual_delimiter: Option<u8>,
}

impl Text {
    pub fn new(blob: Blob, path: &Path) -> Decoded<Self> {
        let extension = |path: &Path| path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let (blob, codec, inner) = match extension(path).as_str() {
            "gz" => (blob, Codec::Gzip, path.with_extension("")),
            "zst" => (blob, Codec::Zstd, path.with_extension("")),
            "zip" => only_member(&blob).map(|(blob, codec, name)| (blob, codec, name.into()))?,
            _ => (blob, Codec::Stored, path.to_owned()),
        };
        let usual_delimiter = match extension(&inner).as_str() {
            "csv" => Some(b','),
            "tsv" => Some(b'\t'),
            "txt" | "data" | "dat" | "" => None,
            other => return refuse!("it holds a .{other} file, and only text is read compressed: unpack it"),
        };
        let text = Self { blob, codec, is_utf16: false, mark_bytes: 0, usual_delimiter };
        let start = text.read(0, 8)?;
        let is_utf16 = start.starts_with(b"\xff\xfe") || start.starts_with(b"\xfe\xff");
        if start.starts_with(b"\x1f\x8b") || start.starts_with(b"\x28\xb5\x2f\xfd") || start.starts_with(b"PK\x03") {
            return refuse!("the file is compressed: add .gz, .zst or .zip to its name");
        }
        if start.starts_with(b"\xff\xfe\0\0") || !is_utf16 && start.contains(&0) {
            return refuse!("this is not text in a known encoding: save it as CSV in UTF-8");
        }
        Ok(Self { is_utf16, mark_bytes: if start.starts_with(b"\xef\xbb\xbf") { 3 } else { 0 }, ..text })
    }

    /// Whether reading can start at any offset without decoding what comes before it.
    pub fn is_seekable(&self) -> bool {
        self.codec == Codec::Stored && !self.is_utf16
    }

    pub fn bytes_from(&self, offset: usize) -> Decoded<Bytes> {
        let (blob, offset) = (self.blob.opened()?, self.mark_bytes + offset);
        if self.is_seekable() {
            return Ok(Box::new(blob.slice(offset, blob.len().saturating_sub(offset))?.sequential()));
        }
        let mut bytes: Bytes = match self.codec {
            Codec::Stored => Box::new(blob.sequential()),
            Codec::Deflate => Box::new(flate2::bufread::DeflateDecoder::new(blob.sequential())),
            Codec::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(blob.sequential())),
            Codec::Zstd => Box::new(zstd::Decoder::with_buffer(blob.sequential())?),
        };
        if self.is_utf16 {
            bytes = Box::new(DecodeReaderBytes::new(bytes));
        }
        io::copy(&mut bytes.by_ref().take(offset as u64), &mut io::sink())?;
        Ok(bytes)
    }

    /// `len` bytes, or as many as there are.
    pub fn read(&self, offset: usize, len: usize) -> Decoded<Vec<u8>> {
        let mut bytes = Vec::new();
        self.bytes_from(offset)?.take(len as u64).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// The offset after so many lines, however they end.
    pub fn after_lines(&self, mut lines: usize) -> Decoded<usize> {
        let (mut bytes, mut offset, mut previous) = (BufReader::new(self.bytes_from(0)?).bytes(), 0, 0);
        while lines > 0
            && let Some(byte) = bytes.next().transpose()?
        {
            lines -= usize::from(byte == b'\r' || byte == b'\n' && previous != b'\r');
            (offset, previous) = (offset + 1, byte);
        }
        Ok(offset)
    }
}

/// The stored bytes, the codec and the name of the one file in a zip archive, whose checksum is verified here.
fn only_member(blob: &Blob) -> Decoded<(Blob, Codec, String)> {
    let mut archive = ZipArchive::new(blob.sequential())?;
    let names = archive.file_names().map(|name| name.map(String::from)).collect::<Result<Vec<_>, _>>()?;
    // macOS adds hidden files to an archive.
    let is_file = |name: &str| name.rsplit('/').next().is_some_and(|last| !last.is_empty() && !last.starts_with('.'));
    let files: Vec<_> = names.iter().enumerate().filter(|(_, name)| is_file(name)).collect();
    let [(index, name)] = files[..] else {
        return refuse!("the archive holds {}, not one file: unpack it", list(files.iter().map(|&(_, name)| name)));
    };
    let entry = archive.by_index_raw(index)?;
    let codec = match entry.compression() {
        CompressionMethod::Stored if !entry.encrypted() => Codec::Stored,
        CompressionMethod::Deflated if !entry.encrypted() => Codec::Deflate,
        _ => return refuse!("'{name}' is encrypted, or compressed by a method other than deflate: unpack it"),
    };
    let start = entry.data_start().ok_or_else(|| damaged("the archive's file has no data"))?;
    let stored = blob.slice(size(start)?, size(entry.compressed_size())?)?;
    drop(entry);
    io::copy(&mut archive.by_index(index)?, &mut io::sink())?;
    Ok((stored, codec, name.clone()))
}
