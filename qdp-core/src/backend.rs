//! The contract that a backend fulfils. The engine reaches the CPU and a GPU through nothing else.
//!
//! - The engine has checked the place, type, shape and alignment of every array. Values are the backend's to check.
//! - A row's result depends only on its values, the plan and the precision: not on its batch, nor on timing.
//! - Work may be left queued on the stream that is given. The CPU has no streams, and ends its work before it returns.
//! - Long work polls [`interrupt::check`](crate::base::interrupt::check), and the backend works after any error.

use std::ops::{AddAssign, Range};
use std::sync::Arc;

use qdp_kernels::chains::ChainOverlaps;

use crate::array::{EncodeOptions, FidelityTile, Gradient, HostBuffer, MatrixProduct, Output, Place, Rows, Stream};
use crate::base::dtype::Precision;
use crate::base::error::{Result, invalid};
use crate::compiler::chains::Chain;
use crate::compiler::{Direction, Inputs, Plan, Program, Target};

pub(crate) trait Backend: Sync {
    fn place(&self) -> Place;

    /// "CPU", or the GPU's model.
    fn name(&self) -> Result<String>;

    /// Memory with any content, for work on `stream` to fill. What cannot fit is refused.
    fn allocate(&'static self, bytes: usize, stream: Stream) -> Result<Arc<dyn Memory>>;

    /// Host memory with any content, aligned for any dtype.
    fn allocate_staging(&'static self, bytes: usize) -> Result<Staged>;

    /// Returns the memory that is kept for reuse to the system.
    fn empty_cache(&self);

    /// What the compiler must know of this device.
    fn target(&self, precision: Precision) -> Target;

    /// Does all that can be done before a call. A plan with a circuit comes with its program.
    fn load(&'static self, plan: &Plan, precision: Precision, program: Option<Arc<Program>>)
    -> Result<Box<dyn Loaded>>;

    /// Writes complex64 states in the form that [`Self::fidelities`] takes. Only a GPU has these three, as the CPU's
    /// products are left to the caller's BLAS. They check their own arrays.
    fn split_states(&self, _: &Rows, _is_real: bool, _: &Output, _: Stream) -> Result<()> {
        Err(invalid!("only a GPU splits states"))
    }

    fn fidelities(&self, _: &FidelityTile, _: Stream) -> Result<()> {
        Err(invalid!("only a GPU multiplies blocks of states"))
    }

    fn multiply(&self, _: &MatrixProduct, _: Stream) -> Result<()> {
        Err(invalid!("only a GPU multiplies blocks of states"))
    }

    /// Makes a chain's table ready for this device's kernels.
    fn load_chain(&'static self, chain: &Chain) -> Result<Box<dyn LoadedChain>>;

    /// Copies one packed row of amplitudes into as many of either precision.
    fn convert(&self, source: &Rows, target: Output, stream: Stream) -> Result<()>;

    /// The point that `stream` has now come to. There is none on the CPU, or during a graph capture.
    fn completion(&'static self, stream: Stream) -> Result<Option<Completion>>;

    /// Refuses a device pointer unless `bytes` bytes of this device's memory lie there.
    fn check_pointer(&self, pointer: *const u8, bytes: usize) -> Result<()>;
}

/// A plan that is ready to run on its backend.
pub(crate) trait Loaded: Send + Sync {
    /// Writes the state of each row, or what the plan reads out of it. The first bad row is an error or, unchecked,
    /// each becomes NaN. If the rows are packed in staging memory, that is handed over too. Returns whether the work
    /// has ended.
    fn forward(&self, inputs: &Inputs, staged: Option<Staged>, output: Output, options: EncodeOptions) -> Result<bool>;

    /// The memory that a call works in, for rows of any type and layout. A GPU's backward pass must be given it.
    fn workspace_bytes(&self, num_rows: usize, direction: Direction) -> Result<usize>;

    /// What a call has to do. Only the CPU counts that.
    fn work(&self, _num_rows: usize, _: Direction) -> Option<Work> {
        None
    }

    /// Writes the gradients, which are NaN for a bad row.
    ///
    /// # Safety
    /// Those by the rows and the weights, and the workspace, must be writable, and not otherwise in use until the work
    /// has run.
    unsafe fn backward(&self, inputs: &Inputs, gradient: &Gradient, stream: Stream) -> Result<()>;
}

/// What a call has to do, roughly. A cost is the number of amplitudes that one core would write in that time.
#[derive(Debug, Default)]
pub(crate) struct Work {
    /// The cost of the states and their read-outs, in float32 and in float64.
    pub states: [f64; 2],
    /// That of the gates' entries, which are made in float64.
    pub angles: f64,
    /// The most tiles that can be worked on at once.
    pub tiles: f64,
    /// Those that a tile goes through one after another.
    pub stages: f64,
    pub launches: f64,
}

impl AddAssign for Work {
    fn add_assign(&mut self, next: Self) {
        self.states = [self.states[0] + next.states[0], self.states[1] + next.states[1]];
        self.angles += next.angles;
        self.tiles = self.tiles.max(next.tiles);
        self.stages += next.stages;
        self.launches += next.launches;
    }
}

/// A chain of tensors whose overlaps its backend is ready to find.
pub(crate) trait LoadedChain: Send + Sync {
    /// The memory that a call on so many rows must be given. It is within `budget`, unless no call can do with so little.
    fn workspace_bytes(&self, counts: [usize; 2], precision: Precision, direction: Direction, budget: usize) -> usize;

    /// Does what `args` describes, in which the backend fills in all that concerns its own tables and threads.
    ///
    /// # Safety
    /// The arrays must have the sizes that `args` gives them. Those that are written, and the workspace, must not be
    /// otherwise in use until the work has run.
    unsafe fn run(
        &self,
        args: ChainOverlaps,
        kind: (Precision, Direction),
        workspace: Range<u64>,
        stream: Stream,
    ) -> Result<()>;
}

/// Memory on a backend's device. Any thread may drop it, even while queued work still reads it.
pub(crate) trait Memory: Send + Sync {
    fn as_ptr(&self) -> *mut u8;

    /// Sets the first `bytes` bytes of memory that is not yet shared to zero, and waits for that.
    fn zero(&self, bytes: usize) -> Result<()>;

    /// Copies `bytes` to the start of memory that is not yet shared, and waits for that.
    fn upload(&self, bytes: &[u8]) -> Result<()>;

    /// A copy of these bytes on the host.
    fn download(&self, bytes: Range<usize>) -> Result<HostBuffer>;

    /// Notes that the work now queued on `stream` fills this memory.
    fn mark_written(&self, stream: Stream) -> Result<()>;

    /// Makes `reader`, or else the calling thread, wait until that work has ended.
    fn wait_until_written(&self, reader: Option<Stream>) -> Result<()>;
}

/// Recycled host memory that a device reads with no further copy on the host: pinned, for a GPU.
pub(crate) trait Staging: Send + Sync {
    fn bytes(&self) -> &[u8];

    fn bytes_mut(&mut self) -> &mut [u8];

    /// Gives the memory back, for use once the work now queued on `stream` has read it.
    fn release_after(self: Box<Self>, stream: Stream) -> Result<()>;
}

pub(crate) type Staged = Box<dyn Staging>;

/// A point in a stream's work.
pub trait StreamPoint: Send + Sync {
    /// Whether the work that was queued before this point has ended.
    fn is_reached(&self) -> bool;

    /// Blocks until it has.
    fn wait(&self) -> Result<()>;
}

/// The point at which some queued work ends.
pub type Completion = Box<dyn StreamPoint>;
