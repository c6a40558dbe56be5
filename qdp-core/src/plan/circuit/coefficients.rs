//! Plans how coefficients are worked out from features and weights, and gradients from sensitivities.
//!
//! There are two levels of the same form. The *shared* level does, once a call, all that depends on weights alone.
//! The *row* level *imports* its values and matrices, and *exports* the derivatives by them, which are summed over
//! the rows. Going backward, each use of a value writes its own derivative, and the value then sums those in order.

use qdp_kernels::circuit::{self as tables, ENTRY_ALIGNMENT, FactorKind, Fused, NONE, NodeKind};

use super::Circuit;
use super::angles::Node;
use super::lower::Factor;
use crate::base::turns::to_turns;
use crate::plan::{Matrix, rotation_matrix};

const SHARED: usize = 0;
const ROW: usize = 1;

#[derive(Debug, Default)]
pub(crate) struct Level {
    pub nodes: Vec<tables::Node>,
    pub layers: Vec<u32>,
    pub fused: Vec<Fused>,
    pub factors: Vec<tables::Factor>,
    pub num_uses: u32,
    pub num_entries: u32,
    /// For each slot, its layer and whether it depends on any feature or weight. Only planning needs these.
    depths: Vec<u32>,
    varies: Vec<bool>,
}

impl Level {
    fn add_node(&mut self, kind: NodeKind, operands: [u32; 2], depth: u32, varies: bool) -> u32 {
        let slot = self.nodes.len() as u32;
        self.nodes.push(tables::Node { kind, slot, operands, operand_uses: [NONE; 2], uses: [0; 2] });
        self.depths.push(depth);
        self.varies.push(varies);
        slot
    }

    /// Counts one more use of a slot, and returns its number among those. [`Self::finish`] makes that an index.
    fn add_use(&mut self, slot: u32) -> u32 {
        if !self.varies[slot as usize] {
            return NONE;
        }
        let count = &mut self.nodes[slot as usize].uses[1];
        std::mem::replace(count, *count + 1)
    }

    fn add_fused(&mut self, factors: Vec<tables::Factor>, turns: Option<u64>, sensitivity: u32) -> u32 {
        let entry = if turns.is_some() { self.num_entries } else { self.num_entries.next_multiple_of(ENTRY_ALIGNMENT) };
        self.num_entries = entry + if turns.is_some() { 1 } else { 8 };
        let first = self.factors.len() as u32;
        self.factors.extend(factors);
        let (factors, is_term) = ([first, self.factors.len() as u32], turns.is_some().into());
        self.fused.push(Fused { turns: turns.unwrap_or(0), factors, entry, sensitivity, is_term, padding: 0 });
        entry
    }

    /// Gives each value a range of uses and sorts the nodes into layers. Returns where each slot's uses start.
    fn finish(&mut self) -> Vec<u32> {
        for node in &mut self.nodes {
            node.uses = [self.num_uses, self.num_uses + node.uses[1]];
            self.num_uses = node.uses[1];
        }
        let starts: Vec<u32> = self.nodes.iter().map(|node| node.uses[0]).collect();
        let operands = self.nodes.iter_mut().flat_map(|node| node.operand_uses.iter_mut().zip(node.operands));
        let rotations = self.factors.iter_mut().filter(|factor| factor.kind != FactorKind::Matrix);
        for (number, slot) in operands.chain(rotations.map(|factor| (&mut factor.derivative, factor.source))) {
            if *number != NONE {
                *number += starts[slot as usize];
            }
        }
        let (depths, _) = (std::mem::take(&mut self.depths), std::mem::take(&mut self.varies));
        self.nodes.sort_by_key(|node| depths[node.slot as usize]);
        for layer in self.nodes.chunk_by(|a, b| depths[a.slot as usize] == depths[b.slot as usize]) {
            self.layers.push(self.layers.last().unwrap_or(&0) + layer.len() as u32);
        }
        self.num_entries = self.num_entries.next_multiple_of(ENTRY_ALIGNMENT);
        starts
    }
}

/// Both levels, while operations are added to them.
pub(super) struct Planner {
    levels: [Level; 2],
    /// The level and the slot of each of the circuit's nodes that a gate needs.
    homes: Vec<(usize, u32)>,
    /// For each shared slot, the row level's slot that imports it.
    imports: Vec<u32>,
    /// For each export, a shared slot and the number of its use; or no slot, and the index of a sensitivity.
    exports: Vec<(u32, u32)>,
    constants: Vec<f64>,
    pub num_sensitivities: u32,
}

impl Planner {
    /// A row's table starts with `reserved` entries, after the one that tells a bad row.
    pub fn new(circuit: &Circuit, weights_by_row: bool, reserved: usize) -> Self {
        let mut planner = Self {
            levels: [1, 1 + reserved as u32].map(|num_entries| Level { num_entries, ..Level::default() }),
            homes: vec![(SHARED, NONE); circuit.nodes.len()],
            imports: Vec::new(),
            exports: Vec::new(),
            constants: vec![1.0; ENTRY_ALIGNMENT as usize],
            num_sensitivities: 0,
        };
        // Every feature and weight has a node, so that unused ones too are checked and get a gradient.
        let of_weights = if weights_by_row { ROW } else { SHARED };
        let mut add_leaves = |level: usize, kind, count| -> Vec<_> {
            (0..count as u32)
                .map(|column| (level, planner.levels[level].add_node(kind, [column, 0], 0, true)))
                .collect()
        };
        let features = add_leaves(ROW, NodeKind::Feature, circuit.num_features);
        let weights = add_leaves(of_weights, NodeKind::Weight, circuit.num_weights);

        // A node that no gate needs could turn a gradient into NaN. A constant angle needs no node.
        let mut needed = vec![false; circuit.nodes.len()];
        for node in circuit.gates.iter().flat_map(|gate| &gate.angles).map(|angle| angle.0 as usize) {
            needed[node] = !matches!(circuit.nodes[node], Node::Constant(_));
        }
        for index in (0..needed.len()).rev() {
            if let Some((_, [a, b])) = circuit.nodes[index].application().filter(|_| needed[index]) {
                (needed[a], needed[b]) = (true, true);
            }
        }
        for (index, &node) in circuit.nodes.iter().enumerate().filter(|(index, _)| needed[*index]) {
            planner.homes[index] = match node {
                Node::Feature(column) => features[column],
                Node::Weight(column) => weights[column],
                Node::Constant(value) => {
                    let bits = [value.to_bits() as u32, (value.to_bits() >> 32) as u32];
                    (SHARED, planner.levels[SHARED].add_node(NodeKind::Constant, bits, 0, false))
                }
                Node::Unary(function, a) => planner.add_function(function.kind(), &[a.0 as usize]),
                Node::Binary(function, a, b) => planner.add_function(function.kind(), &[a.0 as usize, b.0 as usize]),
            };
        }
        planner
    }

    fn add_function(&mut self, kind: NodeKind, operands: &[usize]) -> (usize, u32) {
        let home = operands.iter().fold(SHARED, |home, &node| home.max(self.homes[node].0));
        let slots = [operands[0], operands[operands.len() - 1]].map(|node| self.slot_in(home, node));
        let level = &mut self.levels[home];
        let [a, b] = slots.map(|slot| slot as usize);
        let (depth, varies) = (1 + level.depths[a].max(level.depths[b]), level.varies[a] || level.varies[b]);
        let slot = level.add_node(kind, slots, depth, varies);
        for (operand, &of_operand) in slots.iter().enumerate().take(operands.len()) {
            level.nodes[slot as usize].operand_uses[operand] = level.add_use(of_operand);
        }
        (home, slot)
    }

    fn slot_in(&mut self, level: usize, node: usize) -> u32 {
        let (home, slot) = self.homes[node];
        if home == level {
            return slot;
        }
        self.imports.resize(self.levels[SHARED].nodes.len(), NONE);
        if self.imports[slot as usize] == NONE {
            let number = self.levels[SHARED].add_use(slot);
            let export = if number == NONE { NONE } else { self.exports.len() as u32 };
            self.exports.extend((number != NONE).then_some((slot, number)));
            self.imports[slot as usize] =
                self.levels[ROW].add_node(NodeKind::Import, [slot, export], 0, number != NONE);
        }
        self.imports[slot as usize]
    }

    fn factor(&mut self, level: usize, factor: Factor) -> tables::Factor {
        match factor {
            Factor::Rotation(kind, scale, Some(node)) => {
                let source = self.slot_in(level, node);
                tables::Factor { kind, source, derivative: self.levels[level].add_use(source), scale: scale as f32 }
            }
            Factor::Rotation(kind, angle, None) => self.constant(&rotation_matrix(kind, angle)),
            Factor::Fixed(matrix) => self.constant(&matrix),
        }
    }

    fn constant(&mut self, matrix: &Matrix) -> tables::Factor {
        let source = self.constants.len() as u32;
        self.constants.extend(bytemuck::cast_slice(matrix));
        tables::Factor { kind: FactorKind::Matrix, source, derivative: NONE, scale: 0.0 }
    }

    /// Returns the gate's entry and its first sensitivity.
    pub fn add_gate(&mut self, factors: &[Factor]) -> (u32, u32) {
        let by_row: Vec<_> = (factors.iter())
            .map(|&factor| (matches!(factor, Factor::Rotation(.., Some(node)) if self.homes[node].0 == ROW), factor))
            .collect();
        let mut own = Vec::new();
        for run in by_row.chunk_by(|a, b| !a.0 && !b.0) {
            if let [(true, factor)] = *run {
                own.push(self.factor(ROW, factor));
                continue;
            }
            let shared: Vec<_> = run.iter().map(|&(_, factor)| self.factor(SHARED, factor)).collect();
            let (mut sensitivity, mut derivative) = (NONE, NONE);
            if has_gradient(&shared) {
                (sensitivity, derivative) = (self.levels[SHARED].num_uses, self.exports.len() as u32);
                self.levels[SHARED].num_uses += 4;
                self.exports.extend((sensitivity..sensitivity + 4).map(|index| (NONE, index)));
            }
            let source = self.levels[SHARED].add_fused(shared, None, sensitivity);
            own.push(tables::Factor { kind: FactorKind::Matrix, source, derivative, scale: 0.0 });
        }
        self.add_for_rows(own, None)
    }

    /// Returns the term's entry and its sensitivity.
    pub fn add_term(&mut self, factors: &[Factor]) -> (u32, u32) {
        let (mut own, mut turns) = (Vec::new(), 0u64);
        for &factor in factors {
            match factor {
                Factor::Rotation(_, angle, None) => turns = turns.wrapping_add(to_turns(angle)),
                factor => own.push(self.factor(ROW, factor)),
            }
        }
        self.add_for_rows(own, Some(turns))
    }

    fn add_for_rows(&mut self, factors: Vec<tables::Factor>, turns: Option<u64>) -> (u32, u32) {
        let sensitivity = if has_gradient(&factors) { self.num_sensitivities } else { NONE };
        if sensitivity != NONE {
            self.num_sensitivities += if turns.is_some() { 1 } else { 4 };
        }
        (self.levels[ROW].add_fused(factors, turns, sensitivity), sensitivity)
    }

    /// Returns the levels, the constant matrices after a first entry of 1, and the shared use for each export.
    pub fn finish(mut self) -> ([Level; 2], Vec<f64>, Vec<u32>) {
        let [starts, _] = self.levels.each_mut().map(Level::finish);
        let target = |&(slot, number): &(u32, u32)| if slot == NONE { number } else { starts[slot as usize] + number };
        (self.levels, self.constants, self.exports.iter().map(target).collect())
    }
}

fn has_gradient(factors: &[tables::Factor]) -> bool {
    factors.iter().any(|factor| factor.derivative != NONE)
}
