//! The one path on a GPU: check, upload if on the host, launch, read one status word.

use qdp_kernels::args;

use super::circuit::CircuitOnGpu;
use super::job::{Backward, Job};
use super::memory::DeviceBuffer;
use super::status::Status;
use super::{Gpu, upload};
use crate::array::{EncodeOptions, Gradient, MAX_QUBITS, Output, Place, Rows, Stream};
use crate::backend::{Loaded, Staged};
use crate::base::dtype::Precision;
use crate::base::error::{MahoutError, Result, invalid};
use crate::compiler::{Direction, Inputs, Kernel, Plan};

/// Host input up to this size is checked on the host, which is quicker than waiting for the GPU.
const SMALL_INPUT_BYTES: usize = 64 << 10;
/// Each block of a kernel reads its row over the bus, so small input is read in place only for this much output...
const MOST_OUTPUT_FOR_MAPPED_INPUT: usize = 64 << 20;
/// ...and only if not many blocks queue for the same cache line.
const MOST_OUTPUT_PER_MAPPED_LINE: usize = 2 << 20;
const LINE_BYTES: usize = 128;
/// Downloading this much takes about as long as starting a download.
const BYTES_AS_SLOW_AS_A_COPY: usize = 32 << 10;

pub(super) struct OnGpu {
    pub gpu: &'static Gpu,
    pub plan: Plan,
    pub precision: Precision,
    pub circuit: Option<CircuitOnGpu>,
}

impl Loaded for OnGpu {
    fn forward(&self, inputs: &Inputs, pinned: Option<Staged>, output: Output, options: EncodeOptions) -> Result<bool> {
        let (&Self { gpu, ref plan, precision, .. }, Inputs { rows, weights, .. }) = (self, inputs);
        let (_entered, EncodeOptions { stream, check, waits_for_states }) = (gpu.context.enter()?, options);
        let (input_bytes, has_circuit) = (rows.len() * rows.row_bytes(), self.circuit.is_some());
        let has_host_weights = weights.width() > 0 && weights.place() == Place::Host;
        let on_host = rows.place() == Place::Host && input_bytes > 0;
        if (on_host || check || has_host_weights) && stream.capture()?.is_some() {
            return Err(invalid!("a CUDA graph capture needs data that is on the GPU, and check=False"));
        }
        let job = |rows| gpu.job(plan, rows, precision, stream);
        if check && !waits_for_states && !on_host && !has_circuit && encode_prechecked(gpu, job(rows), &output)? {
            return Ok(false);
        }
        // Host rows may come in several uploads, each with checks of its own.
        let returns_early = has_circuit && !waits_for_states && !on_host;
        let small = on_host && input_bytes <= SMALL_INPUT_BYTES;
        // The host would take longer over a circuit's angles than the GPU takes over the whole circuit.
        let checked_here = check && small && !has_circuit;
        if checked_here {
            plan.check_values(inputs)?;
        }
        let status = (check && !checked_here).then(|| Status::new(gpu, stream)).transpose()?;
        let status_at =
            |number: usize| status.as_ref().map(|status| status.argument(number - rows.first_row)).unwrap_or_default();
        let feed = |launch: &dyn Fn(&Rows, u64) -> Result<()>| {
            let launch = |chunk: &Rows| launch(chunk, output.row_address(chunk.first_row - rows.first_row));
            let state_bytes = rows.len().saturating_mul(precision.amplitude_bytes() << plan.num_qubits.min(MAX_QUBITS));
            if !on_host {
                launch(rows)
            } else if small
                && state_bytes
                    <= MOST_OUTPUT_FOR_MAPPED_INPUT.min(input_bytes.div_ceil(LINE_BYTES) * MOST_OUTPUT_PER_MAPPED_LINE)
            {
                upload::map(gpu, rows, pinned, stream, launch)
            } else {
                gpu.uploader.upload(gpu, rows, pinned, stream, launch)
            }
        };
        let queued = match &self.circuit {
            None => feed(&|chunk, states| {
                gpu.job(plan, chunk, precision, stream).encode(states, status_at(chunk.first_row))
            }),
            Some(circuit) => circuit.begin(stream).and_then(|()| {
                let (needed, lent) = (circuit.workspace_bytes(rows.len(), Direction::Forward), &output.workspace);
                let own = (lent.end - lent.start < needed as u64)
                    .then(|| DeviceBuffer::new(gpu, needed, stream))
                    .transpose()?;
                let (run, workspace) =
                    (circuit.run(Direction::Forward), own.as_ref().map_or(lent.start, |own| own.address()));
                let launch = |kernel: Kernel| match (kernel, &status) {
                    (Kernel::Checked, Some(status)) if returns_early => status.close(stream),
                    (kernel, _) => circuit.launch(kernel, &status_at, stream),
                };
                let with = |weights: &Rows| {
                    feed(&|chunk, target| {
                        let first = chunk.first_row - rows.first_row;
                        let weights = plan.weights_of(weights, first..first + chunk.len());
                        run.forward(&launch, &Inputs { rows: chunk.clone(), weights, ..*inputs }, target, workspace)
                    })
                };
                if has_host_weights { upload::map(gpu, weights, None, stream, with) } else { with(weights) }
            }),
        };
        let Some(status) = status else { return queued.map(|()| false) };
        // Also after a failure, since kernels that were queued before it may write to the status.
        let bad_row = status.wait(stream);
        match queued.and(bad_row)? {
            Some(row) => Err(refusal_of(gpu, plan, &plan.part_of(inputs, row..row + 1))?),
            None => Ok(!returns_early),
        }
    }

    fn workspace_bytes(&self, num_rows: usize, direction: Direction) -> Result<usize> {
        match &self.circuit {
            Some(circuit) => Ok(circuit.workspace_bytes(num_rows, direction)),
            None if direction == Direction::Forward => Ok(0),
            None => self.gpu.start_workspace_bytes(&self.plan, num_rows, self.precision),
        }
    }

    unsafe fn backward(&self, inputs: &Inputs, gradient: &Gradient, stream: Stream) -> Result<()> {
        let _entered = self.gpu.context.enter()?;
        let workspace = gradient.workspace.as_ref().map_or(0, |array| array.row_address(0));
        let Some(circuit) = &self.circuit else {
            let [of_states, of_rows] = [&gradient.of_output, &gradient.of_rows].map(|array| array.row_address(0));
            let job = self.gpu.job(&self.plan, &inputs.rows, self.precision, stream);
            return job.backward(Backward { of_states, of_rows, workspace });
        };
        circuit.begin(stream)?;
        let launch = |kernel: Kernel| circuit.launch(kernel, &|_| args::Status::default(), stream);
        circuit.run(Direction::Backward).backward(&launch, inputs, gradient, workspace)
    }
}

/// Returns whether the rows are plainly good, and their encoding has been queued.
fn encode_prechecked(gpu: &'static Gpu, job: Job, states: &Output) -> Result<bool> {
    let (rows, stream, Some(precheck)) = (&job.rows, job.stream, job.precheck()) else { return Ok(false) };
    let (status, first) = (Status::new(gpu, stream)?, job.first_prechecked_row(precheck));
    let [head, tail] = [0..first, first..rows.len()].map(|part| Job { rows: rows.slice(part), ..job.clone() });
    let of_head = if first > 0 { head.encode(states.row_address(0), status.argument(0)) } else { Ok(()) };
    let reporting =
        of_head.and_then(|()| tail.apply_precheck(precheck, states.row_address(first), status.argument(first)));
    let closed = reporting.and_then(|()| status.close(stream));
    let queued = closed.and_then(|()| tail.encode_after_precheck(precheck, states.row_address(first)));
    // Also after a failure, as in `forward`.
    Ok(queued.and(status.wait(stream))?.is_none())
}

fn refusal_of(gpu: &Gpu, plan: &Plan, bad_row: &Inputs) -> Result<MahoutError> {
    with_row_on_host(gpu, &bad_row.rows, |row| {
        let refusal = |weights: &Rows| Ok(plan.refusal_of(&Inputs::new(row.clone()).with_weights(weights.clone())));
        with_row_on_host(gpu, &bad_row.weights, refusal)
    })
}

fn with_row_on_host<T>(gpu: &Gpu, row: &Rows, read: impl FnOnce(&Rows) -> Result<T>) -> Result<T> {
    let (span, dtype, width) = (row.span(), row.dtype(), row.width());
    if row.place() == Place::Host {
        return read(row);
    }
    if width == 0 || span.len() / width > BYTES_AS_SLOW_AS_A_COPY {
        // A row of a column-major array spans nearly all of it.
        let mut packed = Vec::new();
        for column in 0..width {
            // SAFETY: a value of the row lies at the address.
            let value = unsafe { gpu.download(row.address_of_column(column) as u64, dtype.size()) }?;
            packed.extend_from_slice(value.bytes());
        }
        return read(&Rows::from_bytes(&packed, dtype, 1, width)?.numbered_from(row.first_row));
    }
    // SAFETY: the span lies between values of one array.
    let copy = unsafe { gpu.download(span.start as u64, span.len()) }?;
    let mut on_host = row.clone();
    (on_host.start, on_host.place) = (copy.as_ptr().wrapping_add(row.start.addr() - span.start), Place::Host);
    read(&on_host)
}
