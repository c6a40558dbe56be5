//! What a trajectory does at each kind of channel.

use num_complex::Complex64;

use super::unravel::{Input, Unravelling};
use crate::compiler::ir::{Channel, Function, Gate};
use crate::compiler::passes::formulas::Number::{self, Known};

/// K†K is taken for a multiple of the identity if it is this near, for its size. This lets through what float32 rounded.
const MIXTURE_TOLERANCE: f64 = 1e-6;

impl Unravelling<'_> {
    /// `index` is the gate's, and `bit` the number of its outcome if it has one.
    pub(super) fn add_channel(&mut self, channel: Channel, index: usize, gate: &Gate, bit: usize) {
        let rates: Vec<_> = gate.angles.iter().map(|&rate| self.outer.number(rate)).collect();
        let (qubit, num_segments) = (gate.qubits.first().copied().unwrap_or(0), self.segments.len());
        match (channel, &rates[..]) {
            (Channel::Depolarize, &[p]) => self.depolarize(p, &gate.qubits),
            (Channel::PauliError, _) => self.add_pauli_error(gate, &rates),
            (Channel::PhaseDamp, &[gamma]) => {
                let left = self.outer.sum(1.0, &[(-1.0, gamma)]);
                let across = self.outer.unary(Function::Sqrt, left);
                self.dephase(across, qubit);
            }
            (Channel::AmplitudeDamp, &[gamma, excited]) => {
                let (gamma, toward) = (self.imported(gamma), self.choose(&[excited])[0]);
                self.damp(gamma, toward, qubit);
            }
            (Channel::Relax, &[t1, t2, time, excited]) => {
                let [along, across] = [t1, t2].map(|lifetime| self.outer.binary(Function::Div, time, lifetime));
                let exponents =
                    [self.outer.sum(0.0, &[(-1.0, along)]), self.outer.sum(0.0, &[(0.5, along), (-1.0, across)])];
                let [left, dephased] = exponents.map(|exponent| self.outer.unary(Function::Exp, exponent));
                self.dephase(dephased, qubit);
                let gamma = self.outer.sum(1.0, &[(-1.0, left)]);
                let (gamma, toward) = (self.imported(gamma), self.choose(&[excited])[0]);
                self.damp(gamma, toward, qubit);
            }
            (Channel::Reset, _) => self.damp(Known(1.0), Known(0.0), qubit),
            (Channel::ResetError, _) => {
                let chosen = self.choose(&rates);
                let resets = self.math.sum(0.0, &[(1.0, chosen[0]), (1.0, chosen[1])]);
                self.damp(resets, chosen[1], qubit);
            }
            (Channel::Kraus, _) => self.add_kraus(gate),
            (Channel::ReadoutError, _) => {
                self.misreadings.entry(qubit).or_default().push([gate.angles[0], gate.angles[1]])
            }
            (Channel::Measure, _) => {
                let (value, kept) = (self.drawn_value(qubit), self.math.sum(1.0, &[(-1.0, self.when.0)]));
                self.shrink(qubit, [value; 2], kept);
                let read = self.read(qubit, value);
                let read = self.math.product(self.when.0, read);
                self.set_bit(bit, read, qubit);
            }
            _ => unreachable!("{} has not been checked", gate.name),
        }
        if num_segments == 1 && self.segments.len() > 1 {
            self.first_probed = Some(format!("gate {}, {},", gate.origin.unwrap_or(index), gate.name));
        }
    }

    /// Draws one of some cases, or none, with probabilities that are on the circuit's tape. Gives 1 for that case and 0
    /// for the others, and 0 for all if the conditions fail.
    ///
    /// The draw itself has no derivative. That by a probability comes from the trajectory's weight.
    fn choose(&mut self, probabilities: &[Number]) -> Vec<Number> {
        if probabilities.iter().all(|&probability| probability == Known(0.0)) {
            return probabilities.into();
        }
        let varies = probabilities.iter().any(|probability| probability.known().is_none());
        let (spread, draw) = (if varies { self.spread } else { Known(0.0) }, self.draw());
        let (uniform, even) = (self.input(Input::Uniform(draw)), Known(1.0 / (probabilities.len() + 1) as f64));
        // What is left of the draw and of the two kinds of probability, and the share of each that the chosen case has.
        let (mut beyond, mut passed, mut chosen) = (uniform, Known(0.0), Vec::new());
        let (mut rest, mut shares) = ([Known(1.0); 2], [Known(0.0); 2]);
        for &probability in probabilities {
            let detached = probability.value().map_or(probability, |value| self.input(Input::Detached(value)));
            let both = [self.imported(probability), self.either(spread, detached, even)];
            beyond = self.math.sum(0.0, &[(1.0, beyond), (-1.0, both[1])]);
            let is_later = self.step(beyond);
            let is_this = self.math.sum(1.0, &[(-1.0, is_later), (-1.0, passed)]);
            passed = self.math.sum(1.0, &[(-1.0, is_later)]);
            chosen.push(self.math.product(self.when.0, is_this));
            for kind in (0..2).filter(|_| varies) {
                let share = self.math.product(is_this, both[kind]);
                shares[kind] = self.math.sum(0.0, &[(1.0, shares[kind]), (1.0, share)]);
                rest[kind] = self.math.sum(0.0, &[(1.0, rest[kind]), (-1.0, both[kind])]);
            }
        }
        if varies {
            let [real, drawn] = [0, 1].map(|kind| self.either(passed, rest[kind], shares[kind]));
            let ratio = self.math.binary(Function::Div, real, drawn);
            self.weight = self.math.product(self.weight, ratio);
        }
        chosen
    }

    fn depolarize(&mut self, p: Number, qubits: &[usize]) {
        let probability = self.outer.sum(0.0, &[(1.0 - 0.25f64.powi(qubits.len() as i32), p)]);
        let (errs, draw) = (self.choose(&[probability])[0], self.draw());
        for bit in (0..2 * qubits.len()).filter(|_| errs != Known(0.0)) {
            let is_set = self.input(Input::NonzeroBit { draw, size: 2 * qubits.len(), bit });
            let flips = self.math.product(errs, is_set);
            self.flip(["rx", "rz"][bit % 2], qubits[bit / 2], flips);
        }
    }

    fn add_pauli_error(&mut self, gate: &Gate, probabilities: &[Number]) {
        let chosen = self.choose(probabilities);
        for (place, &qubit) in gate.qubits.iter().enumerate() {
            for (name, letters) in [("rx", b"XY"), ("rz", b"ZY")] {
                let words = gate.word.as_bytes().chunks(gate.qubits.len()).zip(&chosen);
                let terms: Vec<_> =
                    words.filter(|word| letters.contains(&word.0[place])).map(|word| (1.0, *word.1)).collect();
                let flips = self.math.sum(0.0, &terms);
                self.flip(name, qubit, flips);
            }
        }
    }

    /// Multiplies X and Y by a number on the circuit's tape.
    fn dephase(&mut self, across: Number, qubit: usize) {
        let probability = self.outer.sum(0.5, &[(-0.5, across)]);
        let flips = self.choose(&[probability])[0];
        self.flip("rz", qubit, flips);
    }

    /// Draws a value of the qubit, and leaves the state as it is.
    fn drawn_value(&mut self, qubit: usize) -> Number {
        let (segment, item) = self.probe(&[qubit], false);
        self.input(Input::Found { segment, item })
    }

    /// 1 with a probability that is on the trajectory's tape.
    fn happens(&mut self, probability: Number) -> Number {
        let draw = self.draw();
        let uniform = self.input(Input::Uniform(draw));
        let margin = self.math.sum(0.0, &[(1.0, probability), (-1.0, uniform)]);
        probability.known().filter(|&known| known == 0.0 || known == 1.0).map_or_else(|| self.step(margin), Known)
    }

    /// Takes the value `from` to `to`, and the other value to the other, times `kept`.
    fn shrink(&mut self, qubit: usize, [from, to]: [Number; 2], kept: Number) {
        self.flip("rx", qubit, from);
        let mut numbers = [Known(0.0); 8];
        (numbers[0], numbers[6]) = (Known(1.0), kept);
        let gate = self.entries_gate(&Gate { is_linear: true, ..Gate::unitary(&[], &[qubit]) }, &numbers, 2);
        self.push(gate);
        self.flip("rx", qubit, to);
    }

    /// Both Kraus matrices have a diagonal K†K, so a drawn value of the qubit gives each one's probability.
    fn damp(&mut self, gamma: Number, toward: Number, qubit: usize) {
        let gamma = self.math.product(self.when.0, gamma);
        if gamma == Known(0.0) {
            return;
        }
        let (value, away) = (self.drawn_value(qubit), self.math.sum(1.0, &[(-1.0, toward)]));
        let (is_away, decays) = (self.either(value, toward, away), self.happens(gamma));
        let (jumps, left) = (self.math.product(is_away, decays), self.math.sum(1.0, &[(-1.0, gamma)]));
        let root = self.math.unary(Function::Sqrt, left);
        let (from, kept) = (self.either(jumps, toward, away), self.either(jumps, root, Known(0.0)));
        self.shrink(qubit, [from, toward], kept);
    }

    /// The probabilities that all of a qubit's readout errors together misread a 0 and a 1, if it has any.
    pub(super) fn rates_of_misreading(&mut self, qubit: usize) -> Option<[Number; 2]> {
        let all = self.misreadings.get(&qubit)?.clone();
        Some(all.into_iter().fold([Known(0.0); 2], |so_far, rates| {
            let rates = rates.map(|rate| self.value(rate));
            [0, 1].map(|value| {
                let stays_wrong = self.math.sum(1.0, &[(-1.0, rates[1 - value])]);
                self.either(so_far[value], rates[value], stays_wrong)
            })
        }))
    }

    /// What is read where the qubit has this value.
    fn read(&mut self, qubit: usize, value: Number) -> Number {
        let Some([up, down]) = self.rates_of_misreading(qubit) else { return value };
        let stays = self.math.sum(1.0, &[(-1.0, down)]);
        let probability = self.either(value, up, stays);
        self.happens(probability)
    }

    /// Whether each of a qubit's readout errors is as likely either way.
    pub(super) fn is_read_evenly(&self, qubit: usize) -> bool {
        self.misreadings.get(&qubit).is_none_or(|all| all.iter().all(|[up, down]| up == down))
    }

    /// Gives a qubit the value that would be read.
    pub(super) fn misread(&mut self, qubit: usize) {
        if !self.is_read_evenly(qubit) {
            let value = self.drawn_value(qubit);
            let read = self.read(qubit, value);
            self.first_probed.get_or_insert(format!("the readout error of qubit {qubit}, which depends on its value,"));
            return self.shrink(qubit, [value, read], Known(0.0));
        }
        for [rate, _] in self.misreadings.get(&qubit).cloned().unwrap_or_default() {
            let flips = self.choose(&[self.outer.number(rate)])[0];
            self.flip("rx", qubit, flips);
        }
    }

    /// What readout errors that are as likely either way multiply a qubit's X, Y and Z by.
    pub(super) fn contrast(&mut self, qubit: usize) -> Number {
        let all = self.misreadings.get(&qubit).cloned().unwrap_or_default();
        all.into_iter().fold(Known(1.0), |contrast, [rate, _]| {
            let rate = self.value(rate);
            let own = self.math.sum(1.0, &[(-2.0, rate)]);
            self.math.product(contrast, own)
        })
    }

    fn add_kraus(&mut self, gate: &Gate) {
        let size = 1 << gate.qubits.len();
        let square = |matrix: &[Complex64]| -> Vec<Complex64> {
            (0..size * size)
                .map(|at| matrix.chunks(size).map(|row| row[at / size].conj() * row[at % size]).sum())
                .collect()
        };
        let is_zero = |matrix: &[Complex64]| matrix.iter().all(|entry| entry.l1_norm() == 0.0);
        let (matrices, squares): (Vec<_>, Vec<_>) =
            gate.matrix.chunks(size * size).filter(|it| !is_zero(it)).map(|it| (it, square(it))).unzip();
        let is_scaled_unitary = |square: &Vec<Complex64>| {
            let expected = |at: usize| square[0] * f64::from(at.is_multiple_of(size + 1));
            square
                .iter()
                .enumerate()
                .all(|(at, entry)| (entry - expected(at)).norm() <= MIXTURE_TOLERANCE * square[0].re)
        };
        let is_mixture = squares.iter().all(is_scaled_unitary);
        let chosen = match is_mixture {
            true => self.choose(&squares[1..].iter().map(|square| Known(square[0].re)).collect::<Vec<_>>()),
            false => self.choose_by_state(&gate.qubits, &squares),
        };
        let first = self
            .math
            .sum(0.0, &[(1.0, self.when.0)].into_iter().chain(chosen.iter().map(|&it| (-1.0, it))).collect::<Vec<_>>());
        let unmet = self.math.sum(1.0, &[(-1.0, self.when.0)]);
        let number = |at: usize| {
            let terms = (matrices.iter().zip(&squares).zip(std::iter::once(&first).chain(&chosen))).map(
                |((matrix, square), &is_chosen)| {
                    (
                        bytemuck::cast_slice::<_, f64>(matrix)[at] / if is_mixture { square[0].re.sqrt() } else { 1.0 },
                        is_chosen,
                    )
                },
            );
            self.math
                .sum(0.0, &terms.chain([(f64::from(at.is_multiple_of(2 * (size + 1))), unmet)]).collect::<Vec<_>>())
        };
        let numbers: Vec<_> = (0..2 * size * size).map(number).collect();
        let gate = self.entries_gate(&Gate { is_linear: !is_mixture, ..Gate::unitary(&[], &gate.qubits) }, &numbers, 2);
        self.push(gate);
    }

    /// As [`Self::choose`] for all the matrices but the first. Each has the probability Tr(K†K ρ).
    fn choose_by_state(&mut self, qubits: &[usize], squares: &[Vec<Complex64>]) -> Vec<Number> {
        let (segment, draw) = (self.probe(qubits, true).0, self.draw());
        let matrix: Vec<_> = (0..2 * squares[0].len()).map(|item| self.input(Input::Found { segment, item })).collect();
        let mut sums = vec![Known(0.0)];
        for square in squares {
            let terms = bytemuck::cast_slice::<_, f64>(square).iter().copied().zip(matrix.iter().copied());
            sums.push(self.math.sum(0.0, &terms.chain([(1.0, sums[sums.len() - 1])]).collect::<Vec<_>>()));
        }
        let uniform = self.input(Input::Uniform(draw));
        let target = self.math.product(uniform, sums[squares.len()]);
        let is_past = |sum: &Number| {
            let margin = self.math.sum(0.0, &[(1.0, target), (-1.0, *sum)]);
            self.step(margin)
        };
        let passed: Vec<_> = sums[1..squares.len()].iter().map(is_past).chain([Known(0.0)]).collect();
        let is_chosen = |pair: &[Number]| {
            let own = self.math.sum(0.0, &[(1.0, pair[0]), (-1.0, pair[1])]);
            self.math.product(self.when.0, own)
        };
        passed.windows(2).map(is_chosen).collect()
    }
}
