//! The one path on a GPU: check, upload if on the host, launch, read one status word.

use super::job::Job;
use super::status::Status;
use super::{Gpu, upload};
use crate::array::EncodeOptions;
use crate::array::StatesMut;
use crate::array::Stream;
use crate::array::{Place, Rows};
use crate::backend::Staged;
use crate::base::error::{MahoutError, Result, invalid};
use crate::plan::Plan;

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
    states: &StatesMut,
    EncodeOptions { stream, check, waits_for_states }: EncodeOptions,
) -> Result<bool> {
    let _entered = gpu.context.enter()?;
    let on_host = rows.place() == Place::Host;
    if (on_host || check) && stream.capture()?.is_some() {
        return Err(invalid!("a CUDA graph capture needs data that is on the GPU, and check=False"));
    }
    if check && !waits_for_states && !on_host && encode_prechecked(gpu, plan, rows, states, stream)? {
        return Ok(false);
    }
    let input_bytes = rows.len() * rows.row_bytes();
    let small = on_host && input_bytes <= SMALL_INPUT_BYTES;
    if check && small {
        plan.check_values(rows)?;
    }
    let status = (check && !small).then(|| Status::new(gpu, stream)).transpose()?;
    let launch = |chunk: &Rows| {
        let first = chunk.first_row - rows.first_row;
        let status = status.as_ref().map(|status| status.argument(first)).unwrap_or_default();
        gpu.job(plan, chunk, states.precision, stream).encode(states.row_address(first), status)
    };
    let queued = if !on_host {
        launch(rows)
    } else if small
        && states.bytes()
            <= MOST_OUTPUT_FOR_MAPPED_INPUT.min(input_bytes.div_ceil(LINE_BYTES) * MOST_OUTPUT_PER_MAPPED_LINE)
    {
        upload::map(gpu, rows, pinned, stream, launch)
    } else {
        gpu.uploader.upload(gpu, rows, pinned, stream, launch)
    };
    let Some(status) = status else { return queued.map(|()| false) };
    // Also after a failure, since kernels that were queued before it may write to the status.
    let bad_row = status.wait(stream);
    match queued.and(bad_row)? {
        Some(row) => Err(explain(gpu, plan, &rows.slice(row..row + 1))?),
        None => Ok(true),
    }
}

/// Returns whether the rows are plainly good, and their encoding has been queued.
fn encode_prechecked(gpu: &'static Gpu, plan: &Plan, rows: &Rows, states: &StatesMut, stream: Stream) -> Result<bool> {
    let job = gpu.job(plan, rows, states.precision, stream);
    let Some(precheck) = job.precheck() else { return Ok(false) };
    let (status, first) = (Status::new(gpu, stream)?, job.first_prechecked_row(precheck));
    let [head, tail] = [0..first, first..rows.len()].map(|part| Job { rows: rows.slice(part), ..job.clone() });
    let of_head = if first > 0 { head.encode(states.row_address(0), status.argument(0)) } else { Ok(()) };
    let reporting =
        of_head.and_then(|()| tail.apply_precheck(precheck, states.row_address(first), status.argument(first)));
    // Also after a failure, as in `encode`.
    let rest = || reporting.and_then(|()| tail.encode_after_precheck(precheck, states.row_address(first)));
    Ok(status.wait_behind(stream, rest)?.is_none())
}

fn explain(gpu: &Gpu, plan: &Plan, bad_row: &Rows) -> Result<MahoutError> {
    if bad_row.place() == Place::Host {
        return Ok(plan.explain(bad_row));
    }
    let (span, dtype, width) = (bad_row.span(), bad_row.dtype(), bad_row.width());
    if span.len() / width > BYTES_AS_SLOW_AS_A_COPY {
        // A row of a column-major array spans nearly all of it.
        let mut packed = Vec::new();
        for column in 0..width {
            // SAFETY: a value of the row lies at the address.
            let value = unsafe { gpu.download(bad_row.address_of_column(column) as u64, dtype.size()) }?;
            packed.extend_from_slice(value.bytes());
        }
        return Ok(plan.explain(&Rows::from_bytes(&packed, dtype, 1, width)?.numbered_from(bad_row.first_row)));
    }
    // SAFETY: the span lies between values of one array.
    let copy = unsafe { gpu.download(span.start as u64, span.len()) }?;
    let mut on_host = bad_row.clone();
    (on_host.start, on_host.place) = (copy.as_ptr().wrapping_add(bad_row.start.addr() - span.start), Place::Host);
    Ok(plan.explain(&on_host))
}
