//! Finds the cones that differ only in their angles, so that they can run as further rows of one program.
//!
//! A cone's qubits are numbered as a walk back from its read-out meets them, layer by layer. Cones that are alike then
//! come out the same, wherever they lie and in whichever order their gates were written.

use std::collections::HashMap;
use std::fmt::{self, Display, Formatter};

use super::cost::Costs;
use super::factors::{Factor, Owner};
use super::letters::Letters;
use super::reach::{Reach, Walker, Wanted};
use super::wiring::Wiring;
use crate::base::error::Result;
use crate::base::interrupt;
use crate::base::numbers::counted;
use crate::compiler::ir::{Angle, Channel, Form, Gate, Listed, Pauli, Plan, Readout, Value, Word, require};

/// The order of these gates' qubits makes no difference.
const SYMMETRIC: [&str; 7] = ["rxx", "ryy", "rzz", "cz", "cp", "swap", "depolarize"];

pub(super) struct Shape {
    pub num_qubits: usize,
    /// With the angles of its first cone.
    pub gates: Vec<Gate>,
    pub readout: Readout,
    pub cones: Vec<Cone>,
    /// A factor that it gives, to be named if it is refused.
    pub factor: usize,
    pub has_fallible_gate: bool,
    cost: f64,
}

pub(super) struct Cone {
    /// All its gates' angles, in turn.
    pub angles: Vec<Angle>,
    qubits: Vec<usize>,
}

/// Where a factor's result is. That of an outcome is all of its cone's.
#[derive(Clone, Copy, Default)]
pub(super) struct Found {
    pub shape: usize,
    pub cone: usize,
    pub word: usize,
}

#[derive(Default)]
pub(super) struct Shapes {
    pub all: Vec<Shape>,
    /// For each factor.
    pub found: Vec<Found>,
    /// The cones that give an outcome, each with the qubits or measured bits that are its own outcome's bits.
    pub outcomes: Vec<(Found, Vec<usize>)>,
}

impl Shapes {
    /// That of a row.
    pub fn cost(&self) -> f64 {
        self.all.iter().map(|shape| shape.cost * shape.cones.len() as f64).sum()
    }
}

/// Cones that have the same angles too are worked out once, unless they draw.
pub(super) fn run(plan: &Plan, walker: &mut Walker, factors: &[Factor], groups: &[Vec<usize>]) -> Result<Shapes> {
    let (readout, by_trajectories) = (&*plan.readout, plan.trajectories.is_some());
    let places: HashMap<_, _> = plan.outcome_order().into_iter().zip(0usize..).collect();
    let mut shapes = Shapes { found: vec![Found::default(); factors.len()], ..Shapes::default() };
    let (mut known_shapes, mut known_cones) = (HashMap::new(), HashMap::new());
    for group in groups {
        interrupt::check()?;
        let (own, is_outcome) =
            (|| group.iter().map(|&index| &factors[index]), matches!(factors[group[0]].owner, Owner::Outcome));
        let mut named: Vec<_> = own().flat_map(|factor| &factor.word).map(|letter| letter.0 as usize).collect();
        named.sort_unstable_by_key(|one| places.get(one).copied().unwrap_or(*one));
        let forced: Vec<_> = own().flat_map(|factor| &factor.forced).copied().collect();
        let (has_fallible_gate, of_outcome) =
            (!forced.is_empty(), is_outcome.then(|| outcome_of(readout, named.clone())));
        let reach = walker.walk(&match &of_outcome {
            Some(readout) => Wanted::of(readout, forced),
            None => Wanted::of_words(own().map(|factor| &factor.word), forced),
        });
        let (wiring, (gates, number_of)) = (&walker.wiring, renumbered(&walker.wiring, &reach, &named));
        let moved = |factor: &Factor| {
            let mut word: Word =
                factor.word.iter().map(|&(one, letter)| (number_of(one as usize) as u32, letter)).collect();
            word.sort_unstable();
            word
        };
        let mut words: Vec<_> = own().filter(|factor| !is_outcome && !factor.word.is_empty()).map(moved).collect();
        words.sort_unstable();
        let own_readout = of_outcome.map_or_else(|| expectation_of(&words), |readout| readout.with_qubits(&number_of));
        // A rate that is fed counts as trained, which makes the gradient of trajectories noisier.
        let rates =
            gates.iter().filter(|gate| by_trajectories && gate.channel().is_some()).flat_map(|gate| &gate.angles);
        let is_constant = |rate: &Angle| matches!(wiring.circuit.values()[rate.index()], Value::Constant(_));
        let rates: Vec<_> = rates.map(|rate| is_constant(rate).then_some(*rate)).collect();
        let shape =
            *known_shapes.entry((key_of(reach.qubits.len(), &gates, &own_readout), rates)).or_insert(shapes.all.len());
        let angles: Vec<_> = gates.iter().flat_map(|gate| &gate.angles).copied().collect();
        if shape == shapes.all.len() {
            let cost = Costs::of(plan, wiring).of_cone(reach.qubits.len(), &reach.gates, words.len());
            let (num_qubits, cones, factor) = (reach.qubits.len(), Vec::new(), group[0]);
            shapes.all.push(Shape { num_qubits, gates, readout: own_readout, cones, factor, has_fallible_gate, cost });
        }
        let Shape { cones, readout, .. } = &mut shapes.all[shape];
        let draws = by_trajectories || readout.is_drawn();
        let cone = if draws { cones.len() } else { *known_cones.entry((shape, angles.clone())).or_insert(cones.len()) };
        for &index in group {
            let word = if is_outcome { 0 } else { words.binary_search(&moved(&factors[index])).unwrap_or(0) };
            shapes.found[index] = Found { shape, cone, word };
        }
        shapes.outcomes.extend(is_outcome.then_some((shapes.found[group[0]], named)));
        drop(number_of);
        cones.extend((cone == cones.len()).then_some(Cone { angles, qubits: reach.qubits }));
    }
    Ok(shapes)
}

fn outcome_of(readout: &Readout, qubits: Vec<usize>) -> Readout {
    match *readout {
        Readout::Samples { shots, .. } => Readout::Samples { qubits, shots },
        Readout::DensityMatrix { .. } => Readout::DensityMatrix { qubits },
        _ => Readout::Probabilities { qubits },
    }
}

/// A cone that is only checked needs some result to be NaN.
fn expectation_of(words: &[Word]) -> Readout {
    if words.is_empty() { Readout::of_words(&[[(0, Pauli::Z)].into()]) } else { Readout::of_words(words) }
}

/// For each of a cone's gates, how many layers come after it. Gates that commute may share a layer.
pub(super) fn layers_after(wiring: &Wiring, reach: &Reach) -> Vec<usize> {
    // For each qubit: the letters of its latest run of gates that commute, the least layer of that run, and of the next.
    let mut runs = vec![(Letters::ANY, 0, 0); reach.qubits.len()];
    let mut layer_of = |&index: &usize| {
        let (gate, is_unitary) = (reach.gate(wiring.circuit, index), wiring.channels[index].is_none());
        let pins = wiring
            .pins(index)
            .iter()
            .map(|pin| pin.letters)
            .filter(|_| is_unitary)
            .chain(std::iter::repeat(Letters::ANY));
        let places = gate.all_qubits().map(|qubit| reach.place_of(qubit)).zip(pins);
        let joins = |run: Letters, letters: Letters| run == letters && run.commutes_with(letters);
        let bound =
            |(place, letters): (usize, _)| if joins(runs[place].0, letters) { runs[place].1 } else { runs[place].2 };
        let layer = places.clone().map(bound).max().unwrap_or(0);
        for (place, letters) in places {
            let (run, least, next) = runs[place];
            runs[place] = (letters, if joins(run, letters) { least } else { next }, next.max(layer + 1));
        }
        layer
    };
    let mut layers: Vec<_> = reach.gates.iter().rev().map(&mut layer_of).collect();
    layers.reverse();
    layers
}

/// A cone's gates in their new order, and the new number of each qubit and measured bit. Those in `first` come first.
fn renumbered<'a>(
    wiring: &'a Wiring,
    reach: &'a Reach,
    first: &[usize],
) -> (Vec<Gate>, impl Fn(usize) -> usize + use<'a>) {
    let circuit = wiring.circuit;
    let measured: Vec<_> =
        reach.gates.iter().copied().filter(|&index| wiring.channels[index] == Some(Channel::Measure)).collect();
    // Gates keep their order around measurements, which decides how many bits are held at once.
    let layers = if measured.is_empty() { layers_after(wiring, reach) } else { (0..reach.gates.len()).rev().collect() };
    let mut order: Vec<_> =
        layers.into_iter().zip(reach.gates.iter().map(|&index| reach.gate(circuit, index).clone())).collect();
    order.sort_by_key(|gate| gate.0);

    let (mut numbers, mut count) = (vec![usize::MAX; reach.qubits.len()], 0);
    let mut meet = |numbers: &mut [usize], qubit: usize| {
        let number = &mut numbers[reach.place_of(qubit)];
        if *number == usize::MAX {
            (*number, count) = (count, count + 1);
        }
    };
    first.iter().for_each(|&named| meet(&mut numbers, wiring.qubit_of(named)));
    for layer in order.chunk_by_mut(|a, b| a.0 == b.0) {
        let known = |qubit: usize| numbers[reach.place_of(qubit)];
        layer
            .iter_mut()
            .filter(|gate| is_symmetric(&gate.1))
            .for_each(|gate| gate.1.qubits.sort_by_key(|&qubit| known(qubit)));
        layer.sort_by_cached_key(|gate| gate.1.all_qubits().map(known).collect::<Vec<_>>());
        layer.iter().flat_map(|gate| gate.1.all_qubits()).for_each(|qubit| meet(&mut numbers, qubit));
    }
    let number_of = move |named: usize| match named.checked_sub(circuit.num_qubits) {
        Some(bit) => reach.qubits.len() + measured.partition_point(|&index| index < wiring.measurements[bit]),
        None => numbers[reach.place_of(named)],
    };
    let bit = |bit| number_of(circuit.num_qubits + bit) - reach.qubits.len();
    (order.iter().rev().map(|gate| gate.1.renumbered(&number_of, bit)).collect(), number_of)
}

fn is_symmetric(gate: &Gate) -> bool {
    let has_one_letter = || gate.word.as_bytes().windows(2).all(|pair| pair[0] == pair[1]);
    SYMMETRIC.contains(&&*gate.name) || (gate.name == "pauli_rotation" && has_one_letter())
}

/// All that a program depends on, but for the angles.
fn key_of(num_qubits: usize, gates: &[Gate], readout: &Readout) -> (Vec<u64>, String) {
    (key_of_gates(num_qubits, gates), format!("{readout:?}"))
}

pub(crate) fn key_of_gates(num_qubits: usize, gates: &[Gate]) -> Vec<u64> {
    let mut key = vec![num_qubits as u64];
    let mut add = |numbers: &mut dyn Iterator<Item = u64>| key.extend(numbers.chain([u64::MAX]));
    for Gate { name, angles, qubits, word, matrix, controls, inverted, when, postselect, shape, .. } in gates {
        [name, word].into_iter().for_each(|text| add(&mut text.bytes().map(u64::from)));
        [qubits, shape].into_iter().for_each(|numbers| add(&mut numbers.iter().map(|&number| number as u64)));
        [controls, when].into_iter().for_each(|all| add(&mut all.iter().map(|it| 2 * it.0 as u64 + u64::from(it.1))));
        add(&mut bytemuck::cast_slice::<_, u64>(matrix).iter().copied());
        add(&mut [angles.len() as u64, u64::from(*inverted)].into_iter().chain(postselect.map(u64::from)));
    }
    key
}

impl Form for Shapes {
    fn verify(&self) -> std::result::Result<(), &'static str> {
        let fits = |shape: &Shape| {
            let is_inside = shape.gates.iter().flat_map(Gate::all_qubits).all(|qubit| qubit < shape.num_qubits);
            is_inside && shape.cones.iter().all(|cone| cone.angles.len() == shape.cones[0].angles.len())
        };
        require(self.all.iter().all(fits), "a cone does not fit its shape")
    }
}

impl Display for Shapes {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.all.iter().enumerate().try_for_each(|(index, shape)| {
            writeln!(f, "shape {index}: {}", counted(shape.gates.len(), ["gate", "gates"]))?;
            shape.cones.iter().try_for_each(|cone| writeln!(f, "  cone on the qubits {}", Listed(&cone.qubits, " ")))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::factors;
    use super::*;
    use crate::compiler::passes::examples::{assert_listing, parsed};

    #[test]
    fn mirror_images_have_one_shape_and_equal_cones_run_once() {
        let gates = "h 0; h 1; h 2; h 3; h 4; h 5; rzz x0 0 1; rzz x1 2 3; rzz x0 4 5; rx w0 0; rx w0 3; rx w0 5";
        let (circuit, words) = (parsed(6, gates), [0, 3, 5].map(|qubit| (1.0, [(qubit, Pauli::Z)].into())));
        let walker = &mut Walker::new(Wiring::new(&circuit).unwrap());
        let factors = factors::of_words(walker, &words, |_, _| Ok(false)).unwrap().unwrap();
        let plan = crate::compiler::ir::Encoding::from(circuit.clone()).plan(6, 2).unwrap();
        let shapes = run(&plan, walker, &factors.all, &[vec![0], vec![1], vec![2]]).unwrap();
        assert_listing(&shapes, "shape 0: 4 gates; cone on the qubits 0 1; cone on the qubits 2 3");
    }
}
