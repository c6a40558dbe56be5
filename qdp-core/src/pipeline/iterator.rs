//! The consumer's end of the pipeline, which encodes each batch when it is asked for.

use std::ops::Range;

use super::gather::{Packing, Parcel, Piece, gather_ahead};
use super::prefetch::Prefetcher;
use super::random::{Shuffler, Synthetic};
use super::schedule::Schedule;
use super::source::{Origin, Source};
use super::window::{Store, Windows};
use super::{PipelineConfig, compute_optimal_prefetch_depth};
use crate::array::StatesMut;
use crate::array::Stream;
use crate::base::error::{Result, invalid};
use crate::base::interrupt::run_while;
use crate::engine::QdpEngine;
use crate::engine::StateVector;
use crate::readers::Labels;

const SYNTHETIC_BATCHES: usize = 100;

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
    engine: QdpEngine,
    packing: Packing,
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
        let PipelineConfig { num_qubits, ref encoding, batch_size, seed, .. } = *config;
        let shuffler = config.shuffle.then(|| Shuffler::new(seed, config.epoch));
        let (plan, dtype, schedule, windows) = match &source.0 {
            Origin::Synthetic => {
                let plan = encoding.plan(num_qubits, encoding.full_width(num_qubits)?)?;
                let rows = config.total_batches.unwrap_or(SYNTHETIC_BATCHES).saturating_mul(batch_size);
                let (synthetic, rows) = (Synthetic::new(seed, &plan), rows.min(isize::MAX.unsigned_abs()));
                let windows = Windows::in_memory(Store::Synthetic(synthetic), rows, shuffler);
                (plan, synthetic.dtype(), Schedule::new(rows, false, config)?, windows)
            }
            Origin::Array(array) => {
                let rows = array.view();
                let plan = encoding.plan(num_qubits, rows.width())?;
                let windows = Windows::in_memory(Store::Array(array.clone()), rows.len(), shuffler);
                (plan, rows.dtype(), Schedule::new(rows.len(), false, config)?, windows)
            }
            Origin::File(file) => {
                let (plan, schedule) =
                    (encoding.plan(num_qubits, file.width())?, Schedule::new(file.len(), true, config)?);
                let windows = Windows::streamed(file, schedule.span(), shuffler)?;
                (plan, file.dtype(), schedule, windows)
            }
        };
        let packing = Packing { plan, dtype, device: *engine.device() };
        let depth = match config.prefetch_depth {
            0 => compute_optimal_prefetch_depth(packing.row_bytes(), schedule.batch_size),
            depth => depth,
        };
        let parcels = Some(gather_ahead(schedule.clone(), windows, packing.clone(), depth)?);
        Ok(Self { engine, packing, schedule, parcels, at_hand: Default::default(), _source: source })
    }

    /// How many batches are still to come.
    pub fn remaining(&self) -> usize {
        self.schedule.len()
    }

    /// Queues the encoding of the next batch on `stream`, or returns `None` after the last.
    /// While it waits for rows or works on the CPU it calls `proceed`, and fails if that returns `false`.
    ///
    /// If there was no memory for the states, it may be called again. After any other error it
    /// goes on failing, so that an unfinished epoch never looks finished.
    pub fn next_batch(&mut self, stream: Stream, proceed: &mut dyn FnMut() -> bool) -> Result<Option<Batch>> {
        let Some(positions) = self.schedule.clone().next() else { return Ok(None) };
        if self.parcels.as_ref().is_some_and(Prefetcher::is_inherited) {
            return Err(invalid!("an epoch cannot go on in a forked child: start a new one there"));
        }
        let (device, shape) =
            (self.packing.device, (positions.len(), self.packing.plan.num_qubits, self.engine.precision()));
        let (mut rows, mut labels) = (Vec::new(), None);
        let states = StateVector::filled_by(&device, shape, stream, |states| {
            let failed = || invalid!("the epoch has stopped at an error: start a new one");
            let mut parcels = self.parcels.take().ok_or_else(failed)?;
            (rows, labels) = run_while(proceed, || self.fill(&mut parcels, positions, states, stream))?;
            self.parcels = Some(parcels);
            Ok(false)
        })?;
        self.schedule.next();
        Ok(Some(Batch { states, rows, labels }))
    }

    fn fill(
        &mut self,
        parcels: &mut Prefetcher<Parcel>,
        positions: Range<usize>,
        mut states: StatesMut,
        stream: Stream,
    ) -> Result<(Vec<usize>, Option<Labels>)> {
        let (mut rows, mut labels) = (Vec::new(), None);
        while rows.len() < positions.len() {
            let Some(piece) = self.at_hand.next().transpose()? else {
                self.at_hand = parcels.take(positions.start + rows.len())?.into_iter();
                continue;
            };
            let (Packing { plan, dtype, .. }, count) = (&self.packing, piece.rows.len());
            self.engine.encode_staged(plan, piece.buffer, *dtype, states.take_front(count), stream)?;
            rows.extend(piece.rows);
            Labels::append(&mut labels, piece.labels);
        }
        Ok((rows, labels))
    }
}

/// Encodes on the default stream. Nothing follows an error.
impl Iterator for PipelineIterator {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        self.next_batch(Stream::default(), &mut || true).inspect_err(|_| self.schedule.clear()).transpose()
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
