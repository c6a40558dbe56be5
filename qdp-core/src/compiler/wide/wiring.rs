//! A circuit's gates, linked along each qubit, so that a walk back from a few qubits meets no others' gates.

use super::letters::{self, Letters};
use crate::base::error::Result;
use crate::base::interrupt;
use crate::compiler::ir::{Channel, Circuit};
use crate::compiler::passes::expand;

/// Where a gate meets a qubit.
#[derive(Clone, Copy)]
pub(crate) struct Pin {
    pub qubit: usize,
    pub letters: Letters,
    /// The gate before it on that qubit.
    pub earlier: Option<u32>,
    /// The same, past the unitary gates that have the same letters there.
    pub before_run: Option<u32>,
}

pub(crate) struct Wiring<'a> {
    pub circuit: &'a Circuit,
    pins: Vec<Pin>,
    /// Where each gate's pins start.
    starts: Vec<usize>,
    pub channels: Vec<Option<Channel>>,
    /// For each gate, whether no walk is to see it.
    pub is_left_out: Vec<bool>,
    /// Each qubit's last gate.
    pub last: Vec<Option<u32>>,
    /// The gate that gives each measured bit.
    pub measurements: Vec<usize>,
    /// The gates that have to run whatever is read out: postselections, and matrices that only running checks.
    pub fallible: Vec<usize>,
}

impl<'a> Wiring<'a> {
    pub fn new(circuit: &'a Circuit) -> Result<Self> {
        let (pins, channels, is_left_out, measurements, fallible) = Default::default();
        let (starts, last) = (vec![0], vec![None; circuit.num_qubits]);
        let mut wiring = Self { circuit, pins, starts, channels, is_left_out, last, measurements, fallible };
        let (mut by_qubit, mut runs) =
            (vec![Letters::NONE; circuit.num_qubits], vec![None::<(Letters, _)>; circuit.num_qubits]);
        for (index, gate) in circuit.gates.iter().enumerate() {
            if index.is_multiple_of(4096) {
                interrupt::check()?;
            }
            let channel = gate.channel();
            match channel {
                None => expand::steps_of(circuit, gate).iter().for_each(|op| letters::add(op, &mut by_qubit)),
                Some(Channel::Measure | Channel::PhaseDamp) => by_qubit[gate.qubits[0]] = Letters::Z,
                Some(_) => gate.qubits.iter().for_each(|&qubit| by_qubit[qubit] = Letters::ANY),
            }
            for qubit in gate.all_qubits() {
                let (letters, earlier) =
                    (std::mem::take(&mut by_qubit[qubit]), wiring.last[qubit].replace(index as u32));
                let run = runs[qubit].filter(|run| channel.is_none() && run.0 == letters).unwrap_or((letters, earlier));
                runs[qubit] = channel.is_none().then_some(run);
                wiring.pins.push(Pin { qubit, letters, earlier, before_run: run.1 });
            }
            wiring.starts.push(wiring.pins.len());
            wiring.channels.push(channel);
            wiring.is_left_out.push(channel.is_some() && gate.is_idle(circuit.values()));
            wiring.measurements.extend((channel == Some(Channel::Measure)).then_some(index));
            wiring.fallible.extend((gate.postselect.is_some() || !gate.shape.is_empty()).then_some(index));
        }
        Ok(wiring)
    }

    pub fn pins(&self, gate: usize) -> &[Pin] {
        &self.pins[self.starts[gate]..self.starts[gate + 1]]
    }

    /// A qubit itself, or the one that a measured bit comes from.
    pub fn qubit_of(&self, named: usize) -> usize {
        named.checked_sub(self.circuit.num_qubits).map_or(named, |bit| self.pins(self.measurements[bit])[0].qubit)
    }
}
