//! The consumer's end of the pipeline, which encodes each batch when it is asked for.

use std::ops::Range;
use std::sync::Arc;

use super::check::{RowCheck, plan_for_finite_rows};
use super::gather::{Packing, Parcel, Piece, gather_ahead};
use super::prefetch::Prefetcher;
use super::random::{Shuffler, Synthetic};
use super::schedule::Schedule;
use super::source::{Origin, Source};
use super::window::{Store, Windows};
use super::{PipelineConfig, compute_optimal_prefetch_depth};
use crate::array::{Place, Rows, Stream, check_room, try_vec};
use crate::backend::Staged;
use crate::base::dtype::DType;
use crate::base::error::{MahoutError, Result, invalid};
use crate::base::interrupt::run_while;
use crate::engine::{Executable, QdpEngine, StateVector};
use crate::readers::Labels;

/// About what a batch in the queue takes besides its rows.
const BATCH_OVERHEAD_BYTES: usize = 256;

/// Some rows' numbers in the source, and their labels.
type Tags = (Vec<usize>, Option<Labels>);

/// The states of some rows.
#[derive(Debug)]
#[non_exhaustive]
pub struct Batch {
    /// One for each row. On a GPU the work may still be queued: see [`StateVector::wait`].
    pub states: StateVector,
    /// Each row's number in the source.
    pub rows: Vec<usize>,
    /// Each row's label, if the source is a file with labels.
    pub labels: Option<Labels>,
}

/// One epoch's batches. An error comes after all the batches before it, and ends the epoch.
/// Dropping the iterator ends its threads.
///
/// ```
/// use qdp_core::{PipelineConfig, PipelineIterator, Precision, QdpEngine, Source};
///
/// let source = Source::from_vec(vec![3.0, 4.0, 0.0, 2.0, -1.0, 0.0], 2)?;
/// let config = PipelineConfig { num_qubits: 1, batch_size: 2, ..Default::default() };
/// let epoch = PipelineIterator::new(QdpEngine::new_cpu(Precision::Float32), source, &config)?;
/// let batches = epoch.collect::<Result<Vec<_>, _>>()?;
/// assert_eq!(batches[1].rows, [2]);
/// assert_eq!(batches[1].states.to_vec_f32()?, [-1.0, 0.0, 0.0, 0.0]);
/// # Ok::<(), qdp_core::MahoutError>(())
/// ```
pub struct PipelineIterator {
    /// There is none if the rows are not encoded.
    executable: Option<Arc<Executable>>,
    packing: Arc<Packing>,
    schedule: Schedule,
    /// `None` once a batch has failed, and with it the rest of the epoch.
    parcels: Option<Prefetcher<Parcel>>,
    at_hand: std::vec::IntoIter<Result<Piece>>,
    /// Dropped after the threads have ended, so that an array's owner is let go on the caller's thread.
    _source: Source,
}

impl PipelineIterator {
    /// Starts to prepare the rows of an epoch.
    pub fn new(engine: QdpEngine, source: Source, config: &PipelineConfig) -> Result<Self> {
        Self::resume(engine, source, config, 0)
    }

    /// As [`Self::new`], for an epoch whose first `batches_done` batches have been taken already.
    /// They are not gathered or encoded again.
    pub fn resume(engine: QdpEngine, source: Source, config: &PipelineConfig, batches_done: usize) -> Result<Self> {
        let compile = |width| Ok(Arc::new(engine.compile(&config.encoding.plan(config.num_qubits, width)?)?));
        Self::start(&engine, source, config, batches_done, Some(&compile))
    }

    /// As [`Self::resume`], with the executable for rows of a width, which may be one that earlier epochs had. Without
    /// any, the rows need only be finite, and only [`Self::next_rows`] may take them.
    #[doc(hidden)]
    pub fn start(
        engine: &QdpEngine,
        source: Source,
        config: &PipelineConfig,
        batches_done: usize,
        compile: Option<&dyn Fn(usize) -> Result<Arc<Executable>>>,
    ) -> Result<Self> {
        let (&PipelineConfig { num_qubits, ref encoding, seed, .. }, encoded) = (config, compile.is_some());
        let plan_for = |width| if encoded { encoding.plan(num_qubits, width) } else { plan_for_finite_rows(width) };
        let schedule_for = |rows, sequential| Schedule::new(rows, sequential, config)?.without_first(batches_done);
        let shuffler = config.shuffle.then(|| Shuffler::new(seed, config.epoch));
        let (plan, dtype, schedule, windows) = match &source.0 {
            Origin::Synthetic => {
                let plan = encoding.plan(num_qubits, encoding.full_width(num_qubits)?)?;
                let (synthetic, rows) = (Synthetic::new(seed, &plan), config.synthetic_rows());
                let windows = Windows::in_memory(Store::Synthetic(synthetic), rows, shuffler);
                (plan, synthetic.dtype(), schedule_for(rows, false)?, windows)
            }
            Origin::Array(array) => {
                let rows = array.view();
                let plan = plan_for(rows.width())?;
                let windows = Windows::in_memory(Store::Array(array.clone()), rows.len(), shuffler);
                (plan, rows.dtype(), schedule_for(rows.len(), false)?, windows)
            }
            Origin::Supplied(supplied) => {
                let windows = Windows::in_memory(Store::Supplied(supplied.clone()), supplied.rows, shuffler);
                (plan_for(supplied.width)?, supplied.dtype, schedule_for(supplied.rows, false)?, windows)
            }
            Origin::File(file) => {
                let file = file.as_samples(encoding.takes_column());
                let (plan, schedule) = (plan_for(file.width())?, schedule_for(file.len(), true)?);
                let windows = Windows::streamed(&file, schedule.span(), shuffler)?;
                (plan, file.dtype(), schedule, windows)
            }
        };
        if plan.width == 0 {
            return Err(invalid!("the circuit has no features, so there are no rows to load"));
        }
        let executable = compile.map(|compile| compile(plan.width)).transpose()?;
        let packing = Arc::new(Packing { check: RowCheck::without_weights(plan), dtype, device: *engine.device() });
        let label_bytes = if let Origin::File(file) = &source.0 { file.label_bytes() } else { 0 };
        let depth = match config.prefetch_depth {
            // Labels get a sixteenth of the room that rows do: they are not uploaded, and text fragments the heap.
            0 => compute_optimal_prefetch_depth(packing.row_bytes() + 16 * label_bytes, schedule.batch_size),
            depth => depth,
        };
        let (size, ahead, shuffled) = (schedule.batch_size, depth.min(schedule.remaining), windows.shuffled_rows());
        let tag_bytes = size_of::<usize>() + label_bytes;
        let on_host = engine.device().place() == Place::Host;
        let output_bytes = match encoded {
            true if on_host => engine.precision().amplitude_bytes() << num_qubits,
            true => 0,
            // The rows are copied as they are handed over, and again if their type changes.
            false => 2 * packing.row_bytes() + packing.check.plan.width * size_of::<f64>(),
        };
        let needs = [
            (shuffled, tag_bytes),
            (ahead, BATCH_OVERHEAD_BYTES),
            (ahead.saturating_mul(size), packing.row_bytes() + tag_bytes),
            // The batch in hand, whose numbers and labels the caller may copy.
            (size, output_bytes + 2 * tag_bytes),
        ];
        let bytes = needs.iter().fold(0, |sum, &(count, each)| count.saturating_mul(each).saturating_add(sum));
        check_room(bytes).map_err(|error| {
            let epoch = format!("a batch size of {size}, a prefetch depth of {ahead} and {shuffled} shuffled rows");
            MahoutError::MemoryAllocation(format!("with {epoch}, the loader is {error}"))
        })?;
        let parcels = Some(gather_ahead(schedule.clone(), windows, packing.clone(), depth)?);
        Ok(Self { executable, packing, schedule, parcels, at_hand: Default::default(), _source: source })
    }

    /// How many batches are still to come.
    pub fn remaining(&self) -> usize {
        self.schedule.remaining
    }

    /// Queues the encoding of the next batch on `stream`, or returns `None` after the last.
    /// While it waits for rows or works on the CPU it calls `proceed`, and fails if that returns `false`.
    ///
    /// If there was no memory for the states, it may be called again. After any other error it
    /// goes on failing, so that an unfinished epoch never looks finished.
    pub fn next_batch(&mut self, stream: Stream, proceed: &mut dyn FnMut() -> bool) -> Result<Option<Batch>> {
        let Some(positions) = self.next_positions()? else { return Ok(None) };
        let executable = self.executable.clone().ok_or_else(|| invalid!("this epoch's rows are not encoded"))?;
        let (dtype, mut taken) = (self.packing.dtype, Tags::default());
        let shape = (positions.len(), executable.plan.num_qubits, executable.precision);
        let states = StateVector::filled_by(&executable.device, shape, stream, |mut states| {
            let encode = |piece, count| {
                executable.run_staged(piece, (dtype, 0), (Rows::without_values(1), 0), states.take_front(count), stream)
            };
            taken = run_while(proceed, || self.take_batch(positions, encode))?;
            Ok(false)
        })?;
        Ok(Some(Batch { states, rows: taken.0, labels: taken.1 }))
    }

    /// As [`Self::next_batch`], but puts the checked rows in `packed` and does not encode them.
    /// It returns their numbers and labels.
    #[doc(hidden)]
    pub fn next_rows(&mut self, packed: &mut Vec<u8>, proceed: &mut dyn FnMut() -> bool) -> Result<Option<Tags>> {
        let Some(positions) = self.next_positions()? else { return Ok(None) };
        let row_bytes = self.packing.row_bytes();
        *packed = try_vec(positions.len() * row_bytes)?;
        let append = |piece: Staged, count: usize| {
            packed.extend_from_slice(&piece.bytes()[..count * row_bytes]);
            Ok(())
        };
        run_while(proceed, || self.take_batch(positions, append)).map(Some)
    }

    /// The type of the values that [`Self::next_rows`] gives.
    #[doc(hidden)]
    pub fn row_dtype(&self) -> DType {
        self.packing.dtype
    }

    fn next_positions(&self) -> Result<Option<Range<usize>>> {
        if self.remaining() > 0 && self.parcels.as_ref().is_some_and(Prefetcher::is_inherited) {
            return Err(invalid!("an epoch cannot go on in a forked child: start a new one there"));
        }
        Ok(self.schedule.clone().next())
    }

    /// Hands each piece of the next batch, and its number of rows, to `consume`. An error ends the threads.
    fn take_batch(
        &mut self,
        positions: Range<usize>,
        mut consume: impl FnMut(Staged, usize) -> Result<()>,
    ) -> Result<Tags> {
        let failed = || invalid!("the epoch has stopped at an error: start a new one");
        let (mut rows, mut labels) = (try_vec(positions.len())?, None);
        let mut parcels = self.parcels.take().ok_or_else(failed)?;
        while rows.len() < positions.len() {
            let Some(piece) = self.at_hand.next().transpose()? else {
                self.at_hand = parcels.take(positions.start + rows.len())?.into_iter();
                continue;
            };
            consume(piece.buffer, piece.rows.len())?;
            rows.extend(piece.rows);
            Labels::append(&mut labels, piece.labels);
        }
        self.parcels = Some(parcels);
        self.schedule.next();
        Ok((rows, labels))
    }
}

/// Encodes on the default stream. Nothing follows an error.
impl Iterator for PipelineIterator {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        self.next_batch(Stream::default(), &mut || true).inspect_err(|_| self.schedule.remaining = 0).transpose()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (0, Some(self.remaining()))
    }
}

impl std::fmt::Debug for PipelineIterator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "PipelineIterator({} batches to come)", self.remaining())
    }
}
