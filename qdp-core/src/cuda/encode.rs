//! The one path on a GPU: check, upload if on the host, launch, read one status word.

use super::circuit::{Circuit, workspace_bytes};
use super::job::Job;
use super::memory::DeviceBuffer;
use super::status::Status;
use super::{Gpu, upload};
use crate::array::{EncodeOptions, Output, Place, Rows};
use crate::backend::Staged;
use crate::base::dtype::Precision;
use crate::base::error::{MahoutError, Result, invalid};
use crate::plan::Plan;
use crate::stages::{Direction, Kernel};

/// Host input up to this size is checked on the host, which is quicker than waiting for the GPU.
const SMALL_INPUT_BYTES: usize = 64 << 10;
/// Each block of a kernel reads its row over the bus, so small input is read in place only for this much output...
const MOST_OUTPUT_FOR_MAPPED_INPUT: usize = 64 << 20;
/// ...and only if not many blocks queue for the same cache line.
const MOST_OUTPUT_PER_MAPPED_LINE: usize = 2 << 20;
const LINE_BYTES: usize = 128;
/// Downloading this much takes about as long as starting a download.
const BYTES_AS_SLOW_AS_A_COPY: usize = 32 << 10;

/// Queues the encoding of `rows`, which are packed in `pinned` if that is given. Returns whether
/// it waited for the work to end.
pub(super) fn encode(
    gpu: &'static Gpu,
    plan: &Plan,
    rows: &Rows,
    pinned: Option<Staged>,
    precision: Precision,
    output: &Output,
    EncodeOptions { stream, check, waits_for_states }: EncodeOptions,
) -> Result<bool> {
    let _entered = gpu.context.enter()?;
    let (input_bytes, has_stages) = (rows.len() * rows.row_bytes(), plan.stages.is_some());
    let on_host = rows.place() == Place::Host && input_bytes > 0;
    if (on_host || check || plan.weights_place() == Some(Place::Host)) && stream.capture()?.is_some() {
        return Err(invalid!("a CUDA graph capture needs data that is on the GPU, and check=False"));
    }
    let job = |rows| gpu.job(plan, rows, precision, stream);
    if check && !waits_for_states && !on_host && !has_stages && encode_prechecked(gpu, job(rows), output)? {
        return Ok(false);
    }
    // Host rows may come in several uploads, each with checks of its own.
    let returns_early = has_stages && !waits_for_states && !on_host;
    let small = on_host && input_bytes <= SMALL_INPUT_BYTES;
    // The host would take longer over a circuit's angles than the GPU takes over the whole circuit.
    let checked_here = check && small && !has_stages;
    if checked_here {
        plan.check_values(rows)?;
    }
    let status = (check && !checked_here).then(|| Status::new(gpu, stream)).transpose()?;
    let status_at =
        |number: usize| status.as_ref().map(|status| status.argument(number - rows.first_row)).unwrap_or_default();
    let feed = |launch: &dyn Fn(&Rows, u64) -> Result<()>| {
        let launch = |chunk: &Rows| launch(chunk, output.row_address(chunk.first_row - rows.first_row));
        let state_bytes = rows.len().saturating_mul(precision.amplitude_bytes() << plan.num_qubits);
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
    let queued = match &plan.stages {
        None => {
            feed(&|chunk, states| gpu.job(plan, chunk, precision, stream).encode(states, status_at(chunk.first_row)))
        }
        Some(stages) => gpu.plan_run(plan, stages, precision, Direction::Forward).and_then(|run| {
            let (needed, lent) = (workspace_bytes(gpu, &run, rows.len()), &output.workspace);
            let own =
                (lent.end - lent.start < needed as u64).then(|| DeviceBuffer::new(gpu, needed, stream)).transpose()?;
            let (circuit, workspace) =
                (Circuit::new(gpu, run, stream)?, own.as_ref().map_or(lent.start, |own| own.address()));
            let launch = |kernel: Kernel| match (kernel, &status) {
                (Kernel::Checked, Some(status)) if returns_early => status.close(stream),
                (kernel, _) => circuit.launch(kernel, &status_at),
            };
            let with =
                |weights: &Rows| feed(&|chunk, target| circuit.run.forward(&launch, chunk, weights, target, workspace));
            match plan.weights_place() {
                Some(Place::Host) => upload::map(gpu, stages.weights(), None, stream, with),
                _ => with(stages.weights()),
            }
        }),
    };
    let Some(status) = status else { return queued.map(|()| false) };
    // Also after a failure, since kernels that were queued before it may write to the status.
    let bad_row = status.wait(stream);
    match queued.and(bad_row)? {
        Some(row) => Err(explain(gpu, plan, &rows.slice(row..row + 1))?),
        None => Ok(!returns_early),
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
    // Also after a failure, as in `encode`.
    Ok(queued.and(status.wait(stream))?.is_none())
}

fn explain(gpu: &Gpu, plan: &Plan, bad_row: &Rows) -> Result<MahoutError> {
    with_row_on_host(gpu, bad_row, |row| match &plan.stages {
        None => Ok(plan.explain(row)),
        Some(stages) => with_row_on_host(gpu, &stages.weights_of(row.first_row), |weights| {
            // SAFETY: the copy outlives this plan.
            Ok(unsafe { plan.clone().with_weight_rows(weights) }?.explain(row))
        }),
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
