//! The starts as gates, so that passes can see into them. A start from amplitudes has no such form.

use std::f64::consts::PI;

use super::values::{Angle, Function};
use super::{Circuit, Encoding, Gate, Rotation};
use crate::base::error::{Result, invalid};
use crate::base::numbers::with_commas;
use crate::starts::{Layers, MOST_INDEX_BITS, Phases, Product, Start, all_pairs};

impl Circuit {
    /// The same circuit from |0...0>. `lowered` is its start for rows of `width` values. A row that the
    /// start would refuse gives a gate an angle that is not finite.
    pub(super) fn with_start_as_gates(mut self, lowered: &Start, width: usize) -> Result<Self> {
        let Some(start) = self.start.take() else { return Ok(self) };
        let later = std::mem::take(&mut self.gates);
        self.declare_features(width)?;
        let x = (0..width).map(|column| self.feature(column)).collect::<Result<Vec<_>>>()?;
        let added = match lowered {
            Start::Layers(layers) => self.add_layers(layers, &x),
            Start::Product(Product::Index) => self.add_index(x[0]),
            _ => x.iter().enumerate().try_for_each(|(qubit, &value)| self.add_product(&start, qubit, value)),
        };
        let (name, n) = (start.name(), with_commas(self.num_qubits));
        added.map_err(|limit| {
            invalid!("{name} on {n} qubits needs fewer pairs or repetitions to run as gates: {limit}")
        })?;
        self.check_room_for(later.len())?;
        self.gates.extend(later);
        Ok(self)
    }

    fn add_gate(&mut self, name: &str, angles: &[Angle], qubits: &[usize]) -> Result<()> {
        self.push(Gate::new(name, angles, qubits)).map(drop)
    }

    fn with_number(&mut self, function: Function, value: Angle, number: f64) -> Result<Angle> {
        let number = self.constant(number)?;
        self.apply(function, &[value, number])
    }

    fn add_product(&mut self, start: &Encoding, qubit: usize, value: Angle) -> Result<()> {
        let (names, angle, repeats): (&[&str], _, _) = match *start {
            Encoding::Angle => (&["ry"], self.with_number(Function::Mul, value, 2.0)?, 1),
            Encoding::Phase => (&["h", "p"], value, 1),
            Encoding::IqpZ => (&["h", "p", "h"], value, 1),
            Encoding::AngleEmbedding { rotation: Rotation::X } => (&["rx"], value, 1),
            Encoding::AngleEmbedding { rotation: Rotation::Y } => (&["ry"], value, 1),
            Encoding::AngleEmbedding { rotation: Rotation::Z } => (&["rz"], value, 1),
            Encoding::ZFeatureMap { reps, alpha } => {
                (&["h", "p"], self.with_number(Function::Mul, value, alpha)?, reps)
            }
            Encoding::BasisEmbedding => {
                let bit = self.with_number(Function::Index, value, 2.0)?;
                (&["ry"], self.with_number(Function::Mul, bit, PI)?, 1)
            }
            _ => unreachable!("{} is no product of rotations or bits", start.name()),
        };
        let mut names = names.iter().cycle().take(repeats * names.len());
        names.try_for_each(|&name| self.add_gate(name, &[angle][..usize::from(name != "h")], &[qubit]))
    }

    fn add_index(&mut self, value: Angle) -> Result<()> {
        let bits = self.num_qubits.min(MOST_INDEX_BITS);
        let index = self.with_number(Function::Index, value, (1u64 << bits) as f64)?;
        (0..bits).try_for_each(|bit| {
            let own = self.with_number(Function::Bit, index, (1u64 << bit) as f64)?;
            let angle = self.with_number(Function::Mul, own, PI)?;
            self.add_gate("ry", &[angle], &[self.bit_of(bit)])
        })
    }

    fn add_layers(&mut self, layers: &Layers, x: &[Angle]) -> Result<()> {
        let n = self.num_qubits;
        let hadamards = || (0..n).map(|qubit| Gate::new("h", &[], &[qubit]));
        let mut layer: Vec<_> = hadamards().collect();
        match &layers.phases {
            Phases::Listed => {
                self.check_room_for(x.len())?;
                layer.extend((0..n).map(|qubit| Gate::new("p", &[x[qubit]], &[qubit])));
                layer.extend(all_pairs(n).zip(&x[n..]).map(|((j, k), &angle)| Gate::new("cp", &[angle], &[j, k])));
            }
            Phases::Parities(parities) => {
                let (name, mut shifted) = (if parities.centred { "rz" } else { "p" }, Vec::new());
                for (qubit, &value) in x.iter().enumerate() {
                    layer.push(Gate::new(name, &[self.with_number(Function::Mul, value, parities.scale)?], &[qubit]));
                    shifted.push(self.with_number(Function::Sub, value, parities.shift)?);
                }
                for &((j, k), count) in &parities.pairs {
                    let product = self.apply(Function::Mul, &[shifted[j], shifted[k]])?;
                    let phase = Gate::new(name, &[self.with_number(Function::Mul, product, parities.scale)?], &[k]);
                    let cnot = Gate::new("cx", &[], &[j, k]);
                    layer.extend([vec![cnot.clone()], vec![phase; count.into()], vec![cnot]].concat());
                }
            }
        }
        self.check_room_for(layers.repeats * layer.len() + n)?;
        (0..layers.repeats).for_each(|_| self.gates.extend_from_slice(&layer));
        self.gates.extend(hadamards().filter(|_| layers.closing_hadamard));
        Ok(())
    }
}
