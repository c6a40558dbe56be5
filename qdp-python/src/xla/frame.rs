//! As much of XLA's foreign function interface as QDP uses, in the layout of version 0.3 of its C header.
//! Later versions only add fields at the ends of structs.

use std::ffi::{CString, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{null, null_mut};
use std::slice::from_raw_parts;

use qdp_core::{DType, MESSAGE_MARK, MahoutError, Place, Result, Rows, Stream};

const VERSION: (i32, i32) = (0, 3);
const METADATA_EXTENSION: i32 = 1;
const STRING_ATTRIBUTE: i32 = 4;
const COMMAND_BUFFER_COMPATIBLE: u32 = 1;

/// XLA's own error object, or null for success.
pub type Status = *mut c_void;
type Function<T> = unsafe extern "C" fn(*mut Headed<T>) -> Status;

/// Most structs begin with their size and a chain of extensions.
#[repr(C)]
pub struct Headed<T> {
    size: usize,
    extension: *const Extension,
    fields: T,
}

impl<T> Headed<T> {
    fn new(fields: T) -> Self {
        Self { size: size_of::<Self>(), extension: null(), fields }
    }
}

#[repr(C)]
struct Extension {
    size: usize,
    kind: i32,
    next: *const Extension,
    metadata: *mut Metadata,
}

#[repr(C)]
struct Metadata {
    size: usize,
    version: Headed<Version>,
    traits: u32,
}

#[repr(C)]
struct Version(i32, i32);

/// A message and its code.
#[repr(C)]
struct NewError(*const c_char, i32);

/// A call's context, and the answer.
#[repr(C)]
struct Question<T>(*mut c_void, T);

/// A call's context, the size and the alignment, and the answer.
#[repr(C)]
struct Allocate(*mut c_void, usize, usize, *mut u8);

/// A call's context, the size and the address.
#[repr(C)]
struct Free(*mut c_void, usize, *mut u8);

#[repr(C)]
struct Api {
    version: Headed<Version>,
    _internal: usize,
    new_error: Function<NewError>,
    _error_details: usize,
    destroy_error: unsafe extern "C" fn(*mut Headed<Status>),
    _register_handler: usize,
    stream: Function<Question<*mut c_void>>,
    _types_and_states: [usize; 4],
    allocate: Function<Allocate>,
    free: Function<Free>,
    _threads_futures_and_run: [usize; 6],
    device_ordinal: Function<Question<i32>>,
}

#[repr(C)]
struct Buffer {
    dtype: i32,
    data: *const u8,
    rank: usize,
    dims: *const usize,
}

#[repr(C)]
struct Buffers {
    count: usize,
    _kinds: *const i32,
    items: *const *const Headed<Buffer>,
}

#[repr(C)]
struct Text(*const u8, usize);

#[repr(C)]
struct Attributes {
    count: usize,
    kinds: *const i32,
    names: *const *const Text,
    values: *const *const Text,
}

/// One call of a handler. Only XLA makes one, and all that it points to is valid until the handler returns.
#[repr(C)]
pub struct Frame {
    api: *const Headed<Api>,
    context: *mut c_void,
    _stage: i32,
    arguments: Headed<Buffers>,
    results: Headed<Buffers>,
    attributes: Headed<Attributes>,
}

/// Answers XLA's question about the version and whether a CUDA graph may capture the call, or else runs `work`.
pub fn handle(frame: &Headed<Frame>, is_for_graphs: bool, work: impl FnOnce(&Frame) -> Result<()>) -> Status {
    // SAFETY: every extension begins with its size and kind, and that of this kind goes on as ours does.
    unsafe {
        if !frame.extension.is_null() && (*frame.extension).kind == METADATA_EXTENSION {
            let metadata = &mut *(*frame.extension).metadata;
            metadata.version = Headed::new(Version(VERSION.0, VERSION.1));
            metadata.traits = if is_for_graphs { COMMAND_BUFFER_COMPATIBLE } else { 0 };
            return null_mut();
        }
    }
    // The codes are INVALID_ARGUMENT, RESOURCE_EXHAUSTED and INTERNAL.
    let (message, code) = match catch_unwind(AssertUnwindSafe(|| work(&frame.fields))) {
        Ok(Ok(())) => return null_mut(),
        Ok(Err(MahoutError::InvalidInput(message))) => (message, 3),
        Ok(Err(MahoutError::MemoryAllocation(message))) => (message, 8),
        Ok(Err(error)) => (error.to_string(), 13),
        Err(_) => ("QDP failed unexpectedly".into(), 13),
    };
    let plain: String =
        message.split(MESSAGE_MARK).enumerate().filter(|(at, _)| at % 3 != 1).map(|part| part.1).collect();
    let message = CString::new(plain).unwrap_or_default();
    // SAFETY: XLA copies the message.
    unsafe { (frame.fields.api().new_error)(&mut Headed::new(NewError(message.as_ptr(), code))) }
}

impl Frame {
    fn api(&self) -> &Api {
        // SAFETY: XLA has accepted our version, so its table is at least as long.
        unsafe { &(*self.api).fields }
    }

    /// Calls a function of the table, or returns `None` if it fails.
    fn ask<T>(&self, function: Function<T>, fields: T) -> Option<T> {
        let mut arguments = Headed::new(fields);
        // SAFETY: each function is declared with its own arguments, and an error is ours to destroy.
        unsafe {
            let status = function(&mut arguments);
            if !status.is_null() {
                (self.api().destroy_error)(&mut Headed::new(status));
                return None;
            }
        }
        Some(arguments.fields)
    }

    /// The ordinal of the call's GPU, and the stream to work on.
    pub fn gpu(&self) -> Result<(usize, Stream)> {
        let ordinal = self.ask(self.api().device_ordinal, Question(self.context, 0));
        let stream = self.ask(self.api().stream, Question(self.context, null_mut()));
        let (ordinal, stream) = ordinal.zip(stream).ok_or(MahoutError::Cuda("XLA gave no GPU stream".into()))?;
        // SAFETY: the stream is that GPU's, and outlives the call.
        Ok((ordinal.1 as usize, unsafe { Stream::from_raw(stream.1) }?))
    }

    /// Lends `work` some of XLA's GPU memory. XLA gives it out again only to later work on the same stream.
    pub fn with_workspace(
        &self,
        bytes: usize,
        place: Place,
        work: impl FnOnce(Option<Rows>) -> Result<()>,
    ) -> Result<()> {
        if bytes == 0 {
            return work(None);
        }
        let Some(Allocate(.., start)) = self.ask(self.api().allocate, Allocate(self.context, bytes, 16, null_mut()))
        else {
            return Err(MahoutError::MemoryAllocation(format!(
                "out of memory: JAX has no {bytes} bytes free on {place}"
            )));
        };
        // SAFETY: the allocation is that large.
        let rows = unsafe { Rows::from_raw(start, place, DType::UInt8, &[1, bytes], None) };
        let outcome = rows.and_then(|rows| work(Some(rows)));
        self.ask(self.api().free, Free(self.context, bytes, start));
        outcome
    }

    pub fn arguments(&self, place: Place) -> Result<Vec<Rows<'_>>> {
        self.arguments.fields.rows(place)
    }

    pub fn results(&self, place: Place) -> Result<Vec<Rows<'_>>> {
        self.results.fields.rows(place)
    }

    /// The string attribute of this name.
    pub fn text(&self, name: &str) -> Result<&str> {
        let Attributes { count, kinds, names, values } = self.attributes.fields;
        // SAFETY: the three lists have `count` items, and a value of this kind is a `Text`, as each name is.
        let found = unsafe {
            let bytes = |text: *const Text| if (*text).1 == 0 { &[] } else { from_raw_parts((*text).0, (*text).1) };
            let matches = |&at: &usize| *kinds.add(at) == STRING_ATTRIBUTE && bytes(*names.add(at)) == name.as_bytes();
            (0..count).find(matches).map(|at| bytes(*values.add(at)))
        };
        let text = found.and_then(|bytes| str::from_utf8(bytes).ok());
        text.ok_or_else(|| MahoutError::InvalidInput(format!("the call lacks the attribute {name}")))
    }
}

impl Buffers {
    fn rows(&self, place: Place) -> Result<Vec<Rows<'_>>> {
        // SAFETY: the list has `count` row-major buffers at `place`, each with `rank` sizes that are not negative.
        let view = |at| unsafe {
            let buffer = &(**self.items.add(at)).fields;
            let shape = if buffer.rank == 0 { &[] } else { from_raw_parts(buffer.dims, buffer.rank) };
            Rows::from_raw(buffer.data, place, dtype_of(buffer.dtype)?, shape, None)
        };
        (0..self.count).map(view).collect()
    }
}

fn dtype_of(code: i32) -> Result<DType> {
    use DType::*;
    const FROM_ONE: [DType; 12] =
        [Bool, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Float16, Float32, Float64];
    match code {
        1..=12 => Ok(FROM_ONE[code as usize - 1]),
        15 => Ok(Complex64),
        16 => Ok(BFloat16),
        18 => Ok(Complex128),
        _ => Err(MahoutError::InvalidInput("an array's dtype is not supported: convert it to float32".into())),
    }
}
