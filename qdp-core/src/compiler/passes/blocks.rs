//! Finds *blocks*: runs of ops that are the same for every row, and so long that it costs less to make their matrix
//! once a call and to multiply each row by that.
//!
//! A block's own program makes its matrix, as one state on twice its qubits. That state starts as Σ|j⟩|j⟩, so the ops
//! take each basis state to its column. If a product cost nothing:
//!
//! ```text
//! rotate Y0 by 0.5*v0         rotate Y0 by 0.5*v0
//! rotate X0 by 0.5*v1         matrix of block 0 on 0 1
//! not on 1 if 0 is 1          block 0 has 5 ops
//! rotate Y1 by 0.5*v1
//! not on 0 if 1 is 1
//! H on 0
//! ```

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use qdp_kernels::circuit::WINDOW_BITS;
use qdp_kernels::matrix::MOST_MATRIX_BITS;

use super::decompose::{self, mask_of};
use super::fuse::{self, FusedOp};
use super::group::{self, Varies};
use crate::base::error::Result;
use crate::base::numbers::counted;
use crate::compiler::ir::{Action, DenseOp, Entries, Form, Numbers, Op, Ops, Tape};

/// Each block's program reads all the weights, and its matrix stays in memory for the whole call.
const MOST_BLOCKS: usize = 64;
const MOST_ENTRIES: usize = 4 << (2 * MOST_MATRIX_BITS);
/// Making a gate's matrix for a row takes as long as the gate does on this many amplitudes.
const ROW_COST: f64 = 64.0;
/// A product must seem this much quicker than the gates, since costs are rough.
const MARGIN: f64 = 1.2;

/// The unit is one gate on one amplitude.
#[derive(Debug, Clone, Copy)]
pub(crate) struct BlockCosts {
    /// For each amplitude: one term of a product, and the further passes over memory that a product brings.
    pub term: f64,
    pub memory: f64,
    /// The launches of one more program.
    pub launches: f64,
}

pub(crate) struct WithBlocks {
    pub ops: Ops,
    pub blocks: Vec<Ops>,
    /// With fewer rows, the gates would be quicker.
    pub fewest_rows: usize,
}

struct Block {
    /// The indices of its ops.
    members: Vec<usize>,
    /// From the lowest bit of an amplitude's index up.
    qubits: Vec<usize>,
    /// What it saves for each row, and costs once a call.
    saving: f64,
    cost: f64,
}

/// Gives nothing if no block would save time.
pub(crate) fn run(old: Ops, tape: &Tape, costs: BlockCosts) -> Result<Option<WithBlocks>> {
    let is_shared = shared_ops(&old, tape);
    let layers = layers_of(&old, &is_shared);
    let mut by_layer = BTreeMap::<usize, Vec<usize>>::new();
    (0..layers.len()).for_each(|index| by_layer.entry(layers[index]).or_default().push(index));
    let mut blocks = Vec::new();
    for indices in by_layer.values().filter(|indices| is_shared[indices[0]]) {
        for (qubits, members) in connected(&old, indices) {
            blocks.extend(Block::weighed(&old, qubits, members, costs)?);
        }
    }
    blocks.sort_by(|a, b| (b.saving / b.cost).total_cmp(&(a.saving / a.cost)));
    let mut entries = 0;
    blocks.truncate(MOST_BLOCKS);
    blocks.retain(|block| {
        entries += 1 << (2 * block.qubits.len());
        entries <= MOST_ENTRIES
    });
    if blocks.is_empty() {
        return Ok(None);
    }
    let total = |part: fn(&Block) -> f64| blocks.iter().map(part).sum::<f64>();
    let fewest_rows = (total(|block| block.cost) / total(|block| block.saving)).ceil() as usize;

    let mut kept: Vec<_> = old.ops.iter().cloned().map(Some).collect();
    for (number, block) in blocks.iter().enumerate() {
        block.members.iter().for_each(|&index| kept[index] = None);
        kept[block.members[0]] = Some(block.as_one_op(number, &old, tape));
    }
    let ops = by_layer.into_values().flatten().filter_map(|index| kept[index].take()).collect();
    let blocks = blocks.iter().map(|block| block.on_basis_states(&old)).collect();
    Ok(Some(WithBlocks { ops: Ops { ops, ..old }, blocks, fewest_rows }))
}

/// Whether each op may be part of a block.
fn shared_ops(ops: &Ops, tape: &Tape) -> Vec<bool> {
    let groups = group::run(tape, ops, false);
    let is_shared = |op: &Op| match &op.action {
        Action::Rotation { angle, .. } => {
            angle.value.is_none_or(|it| groups.of_values[it.index()] < Some(Varies::ByRow))
        }
        Action::Matrix { .. } => true,
        Action::Shear { .. } | Action::Dense(_) => false,
    };
    ops.ops.iter().map(|op| is_shared(op) && op.qubits().next().is_some()).collect()
}

/// A layer for each op, which is odd for the shared ones. Sorting by those keeps the order of the ops on each qubit.
///
/// The others come as early as they can, and the shared ones then as late. So an ansatz is one layer, although a feature
/// map before it ends on one qubit after another.
fn layers_of(ops: &Ops, is_shared: &[bool]) -> Vec<usize> {
    let (mut of_qubits, mut layers) = (vec![0; ops.num_qubits], Vec::new());
    for (op, &is_shared) in ops.ops.iter().zip(is_shared) {
        let earliest = op.qubits().map(|qubit| of_qubits[qubit]).max().unwrap_or(0);
        let layer = earliest + (earliest + usize::from(is_shared)) % 2;
        op.qubits().for_each(|qubit| of_qubits[qubit] = layer);
        layers.push(layer);
    }
    of_qubits.fill(layers.iter().max().unwrap_or(&0) | 1);
    for ((op, layer), &is_shared) in ops.ops.iter().zip(&mut layers).zip(is_shared).rev() {
        if let Some(latest) = op.qubits().map(|qubit| of_qubits[qubit]).min().filter(|_| is_shared) {
            *layer = (latest - 1) | 1;
        }
        op.qubits().for_each(|qubit| of_qubits[qubit] = *layer);
    }
    layers
}

/// Parts some ops into the most groups that share no qubit, each with the mask of its qubits.
fn connected(ops: &Ops, indices: &[usize]) -> Vec<(u32, Vec<usize>)> {
    let (mask, mut groups) = (|index: usize| mask_of(ops.ops[index].qubits()), Vec::<u32>::new());
    for &index in indices {
        let own = mask(index);
        let joined = groups.extract_if(.., |group| *group & own != 0).fold(own, |all, group| all | group);
        groups.push(joined);
    }
    let members = |group: u32| indices.iter().copied().filter(|&index| mask(index) & group != 0).collect();
    groups.into_iter().map(|group| (group, members(group))).collect()
}

impl Block {
    /// Gives nothing if it would save no time.
    fn weighed(all: &Ops, mask: u32, members: Vec<usize>, costs: BlockCosts) -> Result<Option<Self>> {
        let size = |bits: usize| (bits.max(WINDOW_BITS) as f64).exp2();
        let (num_qubits, per_gate) = (mask.count_ones() as usize, size(all.num_qubits) + ROW_COST);
        let num_vectors = ((all.num_qubits - num_qubits) as f64).exp2();
        let product = MARGIN * num_vectors * size(num_qubits) * (costs.term * size(num_qubits) + costs.memory);
        if num_qubits > MOST_MATRIX_BITS {
            return Ok(None);
        }
        let ops = members.iter().map(|&index| all.ops[index].clone()).collect();
        let gates = cost_in_gates(Ops { ops, ..*all })?;
        // On each qubit, the first gate may have been fused with one that varies by row.
        let saving = (gates - num_qubits as f64) * per_gate - product;
        let mut qubits: Vec<_> = (0..all.num_qubits).filter(|qubit| mask >> qubit & 1 == 1).collect();
        if all.big_endian {
            qubits.reverse();
        }
        let cost = costs.launches + 2.0 * gates * size(2 * num_qubits);
        Ok((saving > 0.0).then_some(Self { members, qubits, saving, cost }))
    }

    fn as_one_op(&self, number: usize, all: &Ops, tape: &Tape) -> Op {
        let angle = |&index: &usize| match all.ops[index].action {
            Action::Rotation { angle, .. } => angle.value.filter(|it| tape.values()[it.index()].applied().is_some()),
            _ => None,
        };
        let (len, checks) = (1 << (2 * self.qubits.len()), self.members.iter().filter_map(angle).collect());
        let entries =
            Entries { numbers: Numbers::Block { number, len, checks }, parts: 2, is_column: false, is_change: false };
        let dense =
            DenseOp { qubits: self.qubits.clone(), entries: entries.into(), is_adjoint: false, tangents: Vec::new() };
        Op { action: Action::Dense(dense), controls: Vec::new() }
    }

    /// Its ops on the lower half of a state's bits. They make the identity the transpose of its matrix.
    fn on_basis_states(&self, all: &Ops) -> Ops {
        let bit_of = |qubit| self.qubits.iter().take_while(|&&own| own != qubit).count();
        let ops = self.members.iter().map(|&index| all.ops[index].clone().renumbered(bit_of)).collect();
        Ops { num_qubits: 2 * self.qubits.len(), big_endian: false, ops, ..*all }
    }
}

/// A run of terms takes about as long as three gates, and each term has an entry for each row.
fn cost_in_gates(ops: Ops) -> Result<f64> {
    let (num_qubits, fused) = (ops.num_qubits as f64, fuse::run(decompose::run(ops)?)?);
    let cost = |op: &FusedOp| match op {
        FusedOp::Gate { .. } => 1.0,
        FusedOp::Term { .. } => (2.0 / num_qubits).min(1.0),
        _ => 0.0,
    };
    Ok(fused.ops.iter().map(cost).sum())
}

impl Form for WithBlocks {
    fn verify(&self) -> std::result::Result<(), &'static str> {
        self.blocks.iter().chain([&self.ops]).try_for_each(Ops::verify)
    }
}

impl Display for WithBlocks {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.ops.fmt(f)?;
        self.blocks.iter().enumerate().try_for_each(|(number, block)| {
            writeln!(f, "block {number} has {}", counted(block.ops.len(), ["op", "ops"]))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::examples::{assert_listing, parsed, random_circuits};
    use super::super::expand;
    use super::super::simulate::State;
    use super::*;
    use crate::compiler::ir::Circuit;

    const FREE: BlockCosts = BlockCosts { term: 0.0, memory: 0.0, launches: 0.0 };

    fn with_blocks(circuit: &Circuit, costs: BlockCosts) -> Option<WithBlocks> {
        run(expand::run(circuit).unwrap(), &circuit.tape, costs).unwrap()
    }

    #[test]
    fn the_example() {
        let form = with_blocks(&parsed(2, "ry x0 0; rx w0 0; cx 0 1; ry w0 1; cx 1 0; h 0"), FREE).unwrap();
        assert_listing(&form, "rotate Y0 by 0.5*v0; matrix of block 0 on 0 1; block 0 has 5 ops");
    }

    #[test]
    fn an_ansatz_after_a_staircase_is_one_block() {
        let staircase = (0..3).map(|k| format!("rzz x0 {k} {}", k + 1));
        let layer = (0..4).map(|k| format!("ry w0 {k}")).chain((0..3).map(|k| format!("cx {k} {}", k + 1)));
        let gates: Vec<_> = staircase.chain(layer.cycle().take(21)).collect();
        let form = with_blocks(&parsed(4, &gates.join(";")), FREE).unwrap();
        assert!(form.to_string().ends_with("on 0 1 2 3\nblock 0 has 21 ops\n"), "{form}");
        assert!(with_blocks(&parsed(4, &gates.join(";")), BlockCosts { term: 3.0, ..FREE }).is_none());
    }

    #[test]
    fn sorting_by_layers_leaves_the_state_as_it_was() {
        for circuit in random_circuits() {
            let (start, ops) = (State::random(circuit.num_qubits), expand::run(&circuit).unwrap());
            let mut sorted: Vec<_> =
                layers_of(&ops, &shared_ops(&ops, &circuit.tape)).into_iter().zip(ops.ops.clone()).collect();
            sorted.sort_by_key(|pair| pair.0);
            let sorted = Ops { ops: sorted.into_iter().map(|pair| pair.1).collect(), ..ops };
            start.clone().after_ops(&circuit, &sorted).assert_near(&start.after_ops(&circuit, &ops));
        }
    }
}
