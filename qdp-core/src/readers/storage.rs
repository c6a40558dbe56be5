//! Bytes on a disk, in a store or in memory, read by position. Nothing is mapped: mapped pages
//! count as the process's memory, and a file that shrinks under a map kills it.

use std::fs::{self, File, Metadata};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Arc;

use super::fault::{Decoded, refuse, sound};
use super::limits::zeroed;
use super::remote::{self, Object};
use crate::base::interrupt::Interrupt;

/// A file on a disk, as it was when it was found.
struct Local {
    path: PathBuf,
    found: Metadata,
    interrupt: Interrupt,
}

impl Local {
    fn read_at(&self, file: &File, offset: usize, out: &mut [u8]) -> Decoded<()> {
        const STEP_BYTES: usize = 64 << 20;
        let read = (offset..).step_by(STEP_BYTES).zip(out.chunks_mut(STEP_BYTES)).try_for_each(|(offset, part)| {
            self.interrupt.check()?;
            file.read_exact_at(part, offset as u64)
        });
        // Checked after reading, as only then are the bytes sure to be those of the file that was found.
        let (found, now) = (&self.found, file.metadata()?);
        let content = |of: &Metadata| (of.len(), of.mtime(), of.mtime_nsec());
        // A program can restore the mtime, but not the ctime. That also moves when an open file is deleted or linked.
        let status = |of: &Metadata| (of.ctime(), of.ctime_nsec());
        let is_relinked = found.ino() == now.ino() && found.nlink() != now.nlink();
        if content(found) != content(&now) || status(found) != status(&now) && !is_relinked {
            return refuse!("the file has changed since it was opened");
        }
        Ok(read?)
    }
}

#[derive(Clone)]
enum Backing {
    /// A folder's parts are open only while they are read, as there may be thousands.
    Local(Arc<Local>, Option<Arc<File>>),
    Remote(Arc<Object>),
    Memory(Arc<Vec<u8>>),
}

/// A range of a file's bytes. Clones are cheap.
#[derive(Clone)]
pub(super) struct Blob {
    backing: Backing,
    start: usize,
    len: usize,
}

impl Blob {
    pub fn local(path: PathBuf, interrupt: &Interrupt) -> Decoded<Self> {
        let found = fs::metadata(&path)?;
        if !found.is_file() {
            return refuse!("this is not a regular file");
        }
        let (len, local) = (found.len() as usize, Local { path, found, interrupt: interrupt.clone() });
        Ok(Self { backing: Backing::Local(Arc::new(local), None), start: 0, len })
    }

    pub fn remote(object: Object) -> Self {
        Self { len: object.len(), start: 0, backing: Backing::Remote(Arc::new(object)) }
    }

    pub fn memory(bytes: Vec<u8>) -> Self {
        Self { len: bytes.len(), start: 0, backing: Backing::Memory(Arc::new(bytes)) }
    }

    /// The same bytes, ready to be read many times.
    pub fn opened(&self) -> Decoded<Self> {
        let mut blob = self.clone();
        if let Backing::Local(local, file @ None) = &mut blob.backing {
            *file = Some(Arc::new(File::open(&local.path)?));
        }
        Ok(blob)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether each read costs a request.
    pub fn is_remote(&self) -> bool {
        matches!(self.backing, Backing::Remote(_))
    }

    /// The object in a store that holds these bytes, and their place in it.
    pub fn in_store(&self) -> Option<(Arc<Object>, Range<usize>)> {
        let Backing::Remote(object) = &self.backing else { return None };
        Some((object.clone(), self.start..self.start + self.len))
    }

    pub fn slice(&self, offset: usize, len: usize) -> Decoded<Self> {
        self.check(offset, len)?;
        Ok(Self { backing: self.backing.clone(), start: self.start + offset, len })
    }

    fn check(&self, offset: usize, len: usize) -> Decoded<()> {
        let end = self.len;
        sound!(
            offset.saturating_add(len) <= end,
            "{len} bytes are needed at offset {offset}, but the data ends at {end}"
        );
        Ok(())
    }

    pub fn read_at(&self, offset: usize, out: &mut [u8]) -> Decoded<()> {
        self.check(offset, out.len())?;
        let offset = self.start + offset;
        match &self.backing {
            Backing::Local(local, Some(file)) => local.read_at(file, offset, out),
            Backing::Local(local, None) => local.read_at(&File::open(&local.path)?, offset, out),
            Backing::Remote(object) => object.read_at(offset, out),
            Backing::Memory(bytes) => Ok((&bytes[offset..]).read_exact(out)?),
        }
    }

    /// Allocates only once the bytes are known to exist.
    pub fn read(&self, offset: usize, len: usize) -> Decoded<Vec<u8>> {
        self.check(offset, len)?;
        let mut bytes = zeroed(len)?;
        self.read_at(offset, &mut bytes)?;
        Ok(bytes)
    }

    pub fn array<const N: usize>(&self, offset: usize) -> Decoded<[u8; N]> {
        let mut bytes = [0; N];
        self.read_at(offset, &mut bytes).map(|()| bytes)
    }

    /// A reader that fetches `ahead` bytes at a time.
    pub fn reader(&self, ahead: usize) -> BufReader<Cursor> {
        BufReader::with_capacity(ahead.min(self.len), Cursor { blob: self.clone(), position: 0 })
    }

    /// A reader for going through all the bytes.
    pub fn sequential(&self) -> BufReader<Cursor> {
        self.reader(if self.is_remote() { remote::REQUEST_BYTES } else { 64 << 10 })
    }
}

pub(super) struct Cursor {
    blob: Blob,
    position: usize,
}

impl Read for Cursor {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = out.len().min(self.blob.len.saturating_sub(self.position));
        self.blob.read_at(self.position.min(self.blob.len), &mut out[..len])?;
        self.position += len;
        Ok(len)
    }
}

impl Seek for Cursor {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(offset) => (self.blob.len as u64).checked_add_signed(offset),
            SeekFrom::Current(offset) => (self.position as u64).checked_add_signed(offset),
        };
        self.position = position.ok_or_else(|| io::Error::other("an offset lies outside the file"))? as usize;
        Ok(self.position as u64)
    }
}
