//! Compiles a program of one pure state again, for a batch of very few rows or of many.

use std::ops::Range;
use std::sync::Arc;

use super::ir::{Circuit, Encoding, Ops};
use super::passes::{Observer, Passes, blocks, expand};
use super::program::{Program, Tables, Target};
use super::{circuit_of, compile_ops, compile_state};
use crate::array::Place;
use crate::base::error::Result;

/// Fewer amplitudes than this, in all of a call's rows, take less time than looking for blocks.
const FEWEST_FOR_BLOCKS: usize = 1 << 11;
/// The CPU has a tile in each of up to 2^this lanes.
const LANE_BITS: usize = 4;
/// Smaller tiles take too many passes over memory.
const FEWEST_TILE_BITS: usize = 7;
/// With more tiles than this, smaller ones would gain too few lanes to repay those.
const MOST_TILES: usize = 4;

#[derive(Clone, Copy)]
pub(crate) enum Batch {
    /// The rows would leave most of the CPU's lanes idle, so each is cut into smaller tiles.
    Few,
    /// Its [`blocks`] may be quicker as matrices.
    Many,
}

impl Batch {
    /// Gives nothing if the program is as good as any for so many rows. What is drawn must not depend on the batch, even
    /// in its last bits.
    pub fn of(program: &Program, num_rows: usize) -> Option<Self> {
        let Program { plan, tables, target, .. } = program;
        if tables.passes.is_empty() || plan.readout.is_drawn() {
            return None;
        }
        let is_large = plan.num_qubits >= FEWEST_TILE_BITS + LANE_BITS;
        if target.place == Place::Host && is_large && num_rows <= most_of_few(program) {
            return Some(Self::Few);
        }
        let is_many = num_rows > 1 && num_rows > FEWEST_FOR_BLOCKS >> plan.num_qubits;
        (is_many && plan.tangents.is_empty() && !plan.has_weights_by_row).then_some(Self::Many)
    }

    /// Gives a program if that saves time, and the numbers of rows for which it does.
    pub fn compile(self, program: &Program, observer: Observer) -> Result<Option<(Range<usize>, Program)>> {
        let (&Program { ref plan, target, .. }, passes) = (program, &mut Passes(observer));
        if let Self::Few = self {
            let target = target.with_tile_bits(plan.num_qubits - LANE_BITS);
            return Ok(Some((0..most_of_few(program) + 1, compile_state(plan, target, passes)?)));
        }
        let circuit = circuit_of(plan)?;
        let costs =
            blocks::BlockCosts { term: target.term_cost, memory: target.memory_cost, launches: target.launch_cost };
        let Some(form) = blocks::run(expand::run(circuit)?, &circuit.tape, costs)? else { return Ok(None) };
        let blocks::WithBlocks { ops, blocks, fewest_rows } = passes.made("blocks", form)?;
        let (tape, num_weights) = (&circuit.tape, circuit.num_weights());
        let of_block = |ops: Ops| {
            let plan = Encoding::from(Circuit::new(ops.num_qubits, 0, num_weights)?).plan(ops.num_qubits, 0)?;
            let (target, given) = (for_block(target, ops.num_qubits), Tables { is_block: true, ..Tables::default() });
            compile_ops(&plan, target, ops, (tape, [0, num_weights]), given, passes).map(Arc::new)
        };
        let given = Tables { blocks: blocks.into_iter().map(of_block).collect::<Result<_>>()?, ..Tables::default() };
        let program = compile_ops(plan, target, ops, (tape, [circuit.num_features, num_weights]), given, passes)?;
        Ok(Some((fewest_rows..usize::MAX, program)))
    }
}

fn most_of_few(program: &Program) -> usize {
    MOST_TILES >> (program.tables.position_bits - program.tables.tile_bits)
}

/// A block's matrix is one state. Small tiles give each of the CPU's lanes, or of a GPU's multiprocessors, a share of it.
fn for_block(target: Target, num_qubits: usize) -> Target {
    target.with_tile_bits(match target.place {
        Place::Host => num_qubits.saturating_sub(LANE_BITS).max(qdp_kernels::circuit::WINDOW_BITS),
        Place::Cuda(_) => num_qubits.saturating_sub(8).max(target.partial_bits),
    })
}
