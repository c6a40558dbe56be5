//! The kernels that run a plan's stages. Each does what its namesake in qdp-kernels/cuda/circuit does.

mod addresses;
mod coefficients;
mod fused;
mod gates;
mod group;
mod lanes;
mod ops;
mod pass;
mod reached;
mod readout;
mod row;
mod tasks;
mod transfer;
mod transpose;

use std::cell::Cell;

use qdp_kernels::circuit::WINDOW_BITS;

use self::lanes::Wide;
use super::workers::Workers;
use crate::array::{Gradient, HostBuffer, Output, Rows};
use crate::base::dtype::Precision;
use crate::base::error::Result;
use crate::base::interrupt;
use crate::base::threads::pool;
use crate::plan::circuit::Readout;
use crate::plan::{Plan, Stages};
use crate::stages::{Direction, Kernel, Run};

/// A tile for each lane of a vector fits the second-level cache. Each tile leaves one partial sum.
const TILE_BITS: usize = 12;

/// Writes each row's read-out, or NaN for a bad row, and gives the first bad row's index.
pub(super) fn encode(
    plan: &Plan,
    stages: &Stages,
    rows: &Rows,
    precision: Precision,
    output: &Output,
) -> Result<Option<usize>> {
    let run = new_run(plan, stages, precision, Direction::Forward)?;
    let (workspace, output) = (HostBuffer::new(run.workspace_bytes(rows.len(), |_| 0))?, output.row_address(0));
    Workers::run_many(cost(&run, rows), || {
        let first_bad = Cell::new(None);
        let launch = |kernel: Kernel| {
            let found = launch(&run, kernel)?.map(|number| number - rows.first_row);
            first_bad.set(first_bad.get().into_iter().chain(found).min());
            Ok(())
        };
        run.forward(&launch, rows, stages.weights(), output, workspace.as_ptr() as u64)?;
        Ok(first_bad.get())
    })
}

pub(super) fn backward(plan: &Plan, stages: &Stages, rows: &Rows, gradient: &Gradient, of_weights: u64) -> Result<()> {
    let run = new_run(plan, stages, gradient.precision(), Direction::Backward)?;
    let workspace = HostBuffer::new(run.workspace_bytes(rows.len(), |_| 0))?;
    let launch = |kernel: Kernel| launch(&run, kernel).map(drop);
    Workers::run_many(cost(&run, rows), || {
        run.backward(&launch, rows, stages.weights(), gradient, of_weights, workspace.as_ptr() as u64)
    })
}

/// What all of a call's kernels cost, as a number of amplitudes written. Starts and draws are not counted but
/// taken to be long.
fn cost(run: &Run, rows: &Rows) -> usize {
    let (program, [shared, own]) = (&run.program, run.program.levels.each_ref().map(coefficients::row_cost));
    if run.has_start()
        || matches!(*run.stages.readout, Readout::Samples { .. } | Readout::Expectation { shots: Some(_), .. })
    {
        return usize::MAX;
    }
    let of_sums = program.combinations[0].1.len() + (program.parities.len() << (program.position_bits - WINDOW_BITS));
    let of_row = (pass::amplitude_cost(program.ops.len(), run.direction) << program.position_bits) + own + of_sums;
    of_row.saturating_mul(rows.len()).saturating_add(shared)
}

fn new_run<'a>(plan: &'a Plan, stages: &'a Stages, precision: Precision, direction: Direction) -> Result<Run<'a>> {
    let mut run = Run::new(plan, stages, precision, direction, (TILE_BITS, TILE_BITS))?;
    run.threads = Some(pool()?.current_num_threads());
    Ok(run)
}

/// Gives the number of the first bad row that the kernel met.
fn launch(run: &Run, kernel: Kernel) -> Result<Option<usize>> {
    interrupt::check()?;
    // The shared level works in float64, whatever the states' precision.
    let is_shared = matches!(kernel, Kernel::Coefficients(_, args, ..) if args.level == 0);
    // SAFETY: `Run` gives a kernel the addresses of buffers that hold all that it reads and writes.
    unsafe {
        match run.precision {
            Precision::Float32 if !is_shared => launch_in::<f32>(run, kernel),
            _ => launch_in::<f64>(run, kernel),
        }
    }
}

/// As for every kernel here, its addresses must be those of buffers that nothing else is using, of the sizes that
/// its other arguments call for. Each then gives different threads different parts to write.
unsafe fn launch_in<T: Wide>(run: &Run, kernel: Kernel) -> Result<Option<usize>> {
    let (plan, program) = (run.plan, &*run.program);
    // SAFETY: the caller's promise is passed on.
    unsafe {
        match kernel {
            Kernel::Start(rows, states) => {
                let states = std::slice::from_raw_parts_mut(states as *mut _, rows.len() << plan.num_qubits);
                return Ok(super::encode::<T>(plan, rows, states)?.map(|row| rows.first_row + row));
            }
            Kernel::StartBackward(rows, [of_states, of_rows, _]) => {
                super::backward_at::<T>(plan, rows, of_states, of_rows)
            }
            Kernel::Coefficients(direction, args, rows, weights) => {
                let bad_row = coefficients::run::<T>(program, direction, &args, rows, weights)?;
                return Ok(bad_row.map(|row| rows.first_row + row));
            }
            Kernel::Pass(direction, args) => pass::run::<T>(program, direction, &args, run.has_start()),
            Kernel::Sum(args) => readout::sum::<T>(&args),
            Kernel::Combine(args) => readout::combine::<T>(program, &args),
            Kernel::Estimate(args) => readout::estimate::<T>(program, &args),
            Kernel::Export(args) => coefficients::export(program, &args),
            Kernel::Marginal(Direction::Forward, args) => readout::marginal::<T>(&args),
            Kernel::Marginal(Direction::Backward, args) => readout::marginal_backward::<T>(&args),
            Kernel::Sample(args) => readout::sample::<T>(&args),
            Kernel::Checked => Ok(()),
        }
    }
    .map(|()| None)
}
