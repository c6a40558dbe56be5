//! Finds the overlaps of states that are chains of tensors, on one device.

use qdp_kernels::chains::ChainOverlaps;

use super::device::Device;
use crate::array::{Output, Place, Rows, Stream};
use crate::backend::LoadedChain;
use crate::base::dtype::{DType, Precision};
use crate::base::error::{Result, invalid};
use crate::compiler::Direction;
use crate::compiler::chains::Chain;

/// The kernels count rows in 32 bits.
const MOST_ROWS: usize = 1 << 30;

/// A [`Chain`] that is ready on one device. Its calls take the tensors of two sides, as complex rows of either precision.
/// On a GPU they leave their work queued.
pub struct Contraction {
    place: Place,
    length: usize,
    loaded: Box<dyn LoadedChain>,
}

impl Contraction {
    /// Refuses a chain whose sites do not fit together.
    pub fn new(device: &Device, chain: &Chain) -> Result<Self> {
        chain.check()?;
        Ok(Self { place: device.place(), length: chain.length(), loaded: device.0.load_chain(chain)? })
    }

    /// The workspace that the output of a call on so many rows must have. More of a `budget` may make the call quicker.
    pub fn workspace_bytes(&self, counts: [usize; 2], precision: Precision, backward: bool, budget: usize) -> usize {
        let direction = if backward { Direction::Backward } else { Direction::Forward };
        self.loaded.workspace_bytes(counts.map(|count| count.clamp(1, MOST_ROWS)), precision, direction, budget)
    }

    /// Writes <a|b> for each row a of the first side and b of the second or, to a real output, |<a|b>|². Without a second
    /// side the first is both, and the result is exactly Hermitian off its diagonal.
    pub fn overlaps(&self, first: &Rows, second: Option<&Rows>, entries: Output, stream: Stream) -> Result<()> {
        let (args, precision) = self.arguments([first, second.unwrap_or(first)])?;
        let is_squared = entries.dtype == precision.real_dtype();
        require(
            (is_squared || entries.dtype == first.dtype()) && [entries.num_rows, entries.width] == counts_of(&args),
        )?;
        let (is_squared, is_symmetric) = (is_squared.into(), second.is_none().into());
        let args = ChainOverlaps { entries: entries.row_address(0), is_squared, is_symmetric, ..args };
        self.run(args, (precision, Direction::Forward), entries, stream)
    }

    /// Given the gradient G by the overlaps, writes that of `Re Σ conj(G) <a|b>` by the second side.
    pub fn gradient(&self, sides: [&Rows; 2], of_overlaps: &Rows, of_second: Output, stream: Stream) -> Result<()> {
        let ((args, precision), dtype) = (self.arguments(sides)?, sides[0].dtype());
        require(self.can_read(of_overlaps, dtype, counts_of(&args)))?;
        require((of_second.dtype, of_second.num_rows, of_second.width) == (dtype, sides[1].len(), self.length))?;
        let args = ChainOverlaps { entries: of_overlaps.row_address(0), gradient: of_second.row_address(0), ..args };
        self.run(args, (precision, Direction::Backward), of_second, stream)
    }

    fn can_read(&self, array: &Rows, dtype: DType, shape: [usize; 2]) -> bool {
        let alignment = dtype.size() / if self.place == Place::Host { 2 } else { 1 };
        (array.place(), array.dtype(), [array.len(), array.width()]) == (self.place, dtype, shape)
            && array.is_packed()
            && array.start.addr().is_multiple_of(alignment)
            && (1..=MOST_ROWS).contains(&array.len())
    }

    fn arguments(&self, sides: [&Rows; 2]) -> Result<(ChainOverlaps, Precision)> {
        let precision = Precision::of_amplitudes(sides[0].dtype()).unwrap_or_default();
        require(sides.iter().all(|side| self.can_read(side, precision.complex_dtype(), [side.len(), self.length])))?;
        let (counts, sides) = (sides.map(|side| side.len() as u32), sides.map(|side| side.row_address(0)));
        Ok((ChainOverlaps { sides, counts, length: self.length as u32, ..ChainOverlaps::default() }, precision))
    }

    fn run(&self, args: ChainOverlaps, kind: (Precision, Direction), output: Output, stream: Stream) -> Result<()> {
        let (workspace, least) = (output.workspace, self.loaded.workspace_bytes(counts_of(&args), kind.0, kind.1, 0));
        let has_room =
            least == 0 || (workspace.start.is_multiple_of(16) && workspace.end - workspace.start >= least as u64);
        require(output.place == self.place && has_room)?;
        // SAFETY: all the arrays have been checked, and an output borrows its memory and its workspace exclusively.
        unsafe { self.loaded.run(args, kind, workspace, stream) }
    }
}

fn counts_of(args: &ChainOverlaps) -> [usize; 2] {
    args.counts.map(|count| count as usize)
}

fn require(fits: bool) -> Result<()> {
    fits.then_some(()).ok_or_else(|| invalid!("the arrays of a chain do not fit in device, dtype, shape or layout"))
}
