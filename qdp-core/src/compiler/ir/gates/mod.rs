//! The table of gates. Each is defined by a few steps, from which its matrix, inverse, derivative and drawing all
//! follow.

mod channels;

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_PI_4};

use num_complex::Complex64;
use serde::{Deserialize, Serialize};

pub(crate) use self::channels::{Channel, LEAST_PROBABILITY};
use super::matrices::{HADAMARD, matrix, phase};
use super::ops::Control;
use super::values::Angle;
use crate::base::error::{Result, invalid};
use crate::base::numbers::counted;
use crate::starts::Matrix;

/// A step acts on a gate's targets, which are counted from 0.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Step {
    /// A constant gate on one target.
    Fixed(usize, Matrix),
    Not(usize),
    /// A CNOT from the first target to the second.
    Cx(usize, usize),
    /// `exp(-i scale θ G)`, where G has a letter for each target: X, Y, Z, I, or P for |1><1|. θ is the gate's
    /// angle with that number, and `scale` then a multiple of 1/2. Without a number, θ is 1.
    Rotate(&'static str, Option<usize>, f64),
}

use Step::{Cx, Fixed, Not, Rotate};

pub(crate) struct Definition {
    name: &'static str,
    angles: &'static [&'static str],
    /// The controls come first among the qubits. `None` means all but the targets, however many.
    controls: Option<usize>,
    targets: usize,
    pub steps: &'static [Step],
}

impl Definition {
    /// The name of what it does to its targets: that of `crx` is `rx`.
    pub(super) fn name_without_controls(&self) -> &'static str {
        self.controls.map_or_else(|| self.name.trim_start_matches("mc"), |count| &self.name[count..])
    }
}

const H: &[Step] = &[Fixed(0, HADAMARD)];
const X: &[Step] = &[Not(0)];
const Y: &[Step] = &[Fixed(0, matrix(1.0, [(0, 0), (0, -1), (0, 1), (0, 0)]))];
const Z: &[Step] = &[Fixed(0, phase(-1.0, 0.0))];
const S: &[Step] = &[Fixed(0, phase(0.0, 1.0))];
const SDG: &[Step] = &[Fixed(0, phase(0.0, -1.0))];
const SX: &[Step] = &[Fixed(0, matrix(0.5, [(1, 1), (1, -1), (1, -1), (1, 1)]))];
const RX: &[Step] = &[Rotate("X", Some(0), 0.5)];
const RY: &[Step] = &[Rotate("Y", Some(0), 0.5)];
const RZ: &[Step] = &[Rotate("Z", Some(0), 0.5)];
const P: &[Step] = &[Rotate("P", Some(0), -1.0)];
/// The last step is `cu`'s alone.
const CU: &[Step] =
    &[Rotate("P", Some(2), -1.0), Rotate("Y", Some(0), 0.5), Rotate("P", Some(1), -1.0), Rotate("I", Some(3), -1.0)];
const SWAP: &[Step] = &[Cx(0, 1), Cx(1, 0), Cx(0, 1)];
const ISWAP: &[Step] = &[S[0], Fixed(1, phase(0.0, 1.0)), H[0], Cx(0, 1), Cx(1, 0), Fixed(1, HADAMARD)];
const THETA: &[&str] = &["theta"];

const fn gate(
    name: &'static str,
    angles: &'static [&str],
    controls: usize,
    targets: usize,
    steps: &'static [Step],
) -> Definition {
    Definition { name, angles, controls: Some(controls), targets, steps }
}

/// Qiskit's names, argument order and matrices, and PennyLane's `rot`.
#[rustfmt::skip]
const TABLE: &[Definition] = &[
    gate("id", &[], 0, 1, &[]),
    gate("h", &[], 0, 1, H),
    gate("x", &[], 0, 1, X),
    gate("y", &[], 0, 1, Y),
    gate("z", &[], 0, 1, Z),
    gate("s", &[], 0, 1, S),
    gate("sdg", &[], 0, 1, SDG),
    gate("t", &[], 0, 1, &[Fixed(0, phase(FRAC_1_SQRT_2, FRAC_1_SQRT_2))]),
    gate("tdg", &[], 0, 1, &[Fixed(0, phase(FRAC_1_SQRT_2, -FRAC_1_SQRT_2))]),
    gate("sx", &[], 0, 1, SX),
    gate("sxdg", &[], 0, 1, &[Fixed(0, matrix(0.5, [(1, -1), (1, 1), (1, 1), (1, -1)]))]),
    gate("rx", THETA, 0, 1, RX),
    gate("ry", THETA, 0, 1, RY),
    gate("rz", &["phi"], 0, 1, RZ),
    gate("p", THETA, 0, 1, P),
    gate("r", &["theta", "phi"], 0, 1, &[Rotate("Z", Some(1), -0.5), Rotate("X", Some(0), 0.5), Rotate("Z", Some(1), 0.5)]),
    gate("u", &["theta", "phi", "lam"], 0, 1, CU.split_at(3).0),
    gate("rot", &["phi", "theta", "omega"], 0, 1, &[Rotate("Z", Some(0), 0.5), Rotate("Y", Some(1), 0.5), Rotate("Z", Some(2), 0.5)]),
    gate("cx", &[], 1, 1, X),
    gate("cy", &[], 1, 1, Y),
    gate("cz", &[], 1, 1, Z),
    gate("ch", &[], 1, 1, H),
    gate("cs", &[], 1, 1, S),
    gate("csdg", &[], 1, 1, SDG),
    gate("csx", &[], 1, 1, SX),
    gate("crx", THETA, 1, 1, RX),
    gate("cry", THETA, 1, 1, RY),
    gate("crz", THETA, 1, 1, RZ),
    gate("cp", THETA, 1, 1, P),
    gate("cu", &["theta", "phi", "lam", "gamma"], 1, 1, CU),
    gate("swap", &[], 0, 2, SWAP),
    gate("iswap", &[], 0, 2, ISWAP),
    gate("dcx", &[], 0, 2, &[Cx(0, 1), Cx(1, 0)]),
    gate("ecr", &[], 0, 2, &[Rotate("ZX", None, FRAC_PI_4), Not(0)]),
    gate("rxx", THETA, 0, 2, &[Rotate("XX", Some(0), 0.5)]),
    gate("ryy", THETA, 0, 2, &[Rotate("YY", Some(0), 0.5)]),
    gate("rzz", THETA, 0, 2, &[Rotate("ZZ", Some(0), 0.5)]),
    gate("rzx", THETA, 0, 2, &[Rotate("ZX", Some(0), 0.5)]),
    gate("ccx", &[], 2, 1, X),
    gate("ccz", &[], 2, 1, Z),
    gate("cswap", &[], 1, 2, SWAP),
    gate("global_phase", &["angle"], 0, 0, &[Rotate("", Some(0), -1.0)]),
    Definition { controls: None, ..gate("mcx", &[], 0, 1, X) },
    Definition { controls: None, ..gate("mcp", &["angle"], 0, 1, P) },
];

/// The name, the angles' names and the number of qubits of each gate that has a fixed number of them.
#[doc(hidden)]
pub fn gate_table() -> impl Iterator<Item = (&'static str, &'static [&'static str], usize)> {
    let on_qubits = TABLE.iter().filter(|gate| gate.targets > 0);
    on_qubits.filter_map(|gate| Some((gate.name, gate.angles, gate.controls? + gate.targets)))
}

/// A gate on some qubits. It is checked when a circuit takes it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Gate {
    /// Its name in docs/circuits.md.
    #[serde(rename = "gate")]
    pub name: String,
    /// In the order of Qiskit's arguments.
    pub angles: Vec<Angle>,
    /// Its own controls, and then its targets.
    pub qubits: Vec<usize>,
    /// For `pauli_rotation`, an X, Y or Z for each qubit. For `pauli_error`, its words one after another.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub word: String,
    /// For `unitary`, the entries in row-major order. For `kraus`, those of each matrix. For `prepare`, the amplitudes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub matrix: Vec<Complex64>,
    /// Controls beyond the gate's own, each with the value that it must have.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub controls: Vec<(usize, bool)>,
    /// Whether it is the inverse of what the other fields say.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub inverted: bool,
    /// Whether a `unitary` is any matrix at all. Only a trajectory has such gates, and it takes no gradient through
    /// them.
    #[serde(skip)]
    pub(crate) is_linear: bool,
    /// Its index among the user's gates, once the compiler has moved it.
    #[serde(skip)]
    pub(crate) origin: Option<usize>,
    /// Measured bits, each with the value that it must have.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub when: Vec<(usize, bool)>,
    /// For `measure`, the only outcome that counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub postselect: Option<bool>,
    /// For `unitary` and `prepare`, the shape of the entries if the angles give them. See [`Self::with_shape`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shape: Vec<usize>,
}

pub(crate) enum Body<'a> {
    Defined(&'static Definition),
    PauliRotation(&'a str),
    /// `unitary` or `prepare`
    Entries,
    Channel(Channel),
}

impl Gate {
    /// A gate by its name in docs/circuits.md, such as `"cry"`, `"mcx"` or `"global_phase"`. Controls come first.
    /// A channel of docs/noise.md, such as `"depolarize"`, takes its rates as its angles.
    pub fn new(name: &str, angles: &[Angle], qubits: &[usize]) -> Self {
        Self { name: name.into(), angles: angles.into(), qubits: qubits.into(), ..Self::default() }
    }

    /// `exp(-i angle P / 2)`, where `word` has an X, Y or Z for each of the qubits.
    pub fn pauli_rotation(angle: Angle, word: &str, qubits: &[usize]) -> Self {
        Self { word: word.into(), ..Self::new("pauli_rotation", &[angle], qubits) }
    }

    /// Makes the gate act only where `qubit` has this value.
    pub fn controlled_by(mut self, qubit: usize, value: bool) -> Self {
        self.controls.push((qubit, value));
        self
    }

    /// The gate that undoes this one.
    pub fn inverse(self) -> Self {
        Self { inverted: !self.inverted, ..self }
    }

    pub(crate) fn body(&self) -> Option<Body<'_>> {
        match self.name.as_str() {
            "pauli_rotation" => Some(Body::PauliRotation(&self.word)),
            "unitary" | "prepare" => Some(Body::Entries),
            name => {
                let defined = TABLE.iter().find(|gate| gate.name == name).map(Body::Defined);
                defined.or_else(|| self.channel().map(Body::Channel))
            }
        }
    }

    /// Its own qubits, and then those of its further controls.
    pub(crate) fn all_qubits(&self) -> impl Iterator<Item = usize> + Clone {
        self.qubits.iter().copied().chain(self.controls.iter().map(|control| control.0))
    }

    /// The same gate on qubits and measured bits that have other numbers.
    pub(crate) fn renumbered(&self, qubit: impl Fn(usize) -> usize, bit: impl Fn(usize) -> usize) -> Self {
        let mut moved = self.clone();
        let controls = moved.controls.iter_mut().map(|control| &mut control.0);
        moved.qubits.iter_mut().chain(controls).for_each(|own| *own = qubit(*own));
        moved.when.iter_mut().for_each(|condition| condition.0 = bit(condition.0));
        moved
    }

    /// All of a checked gate's controls, its own first, and its targets.
    pub(crate) fn controls_and_targets(&self) -> (Vec<Control>, &[usize]) {
        let num_targets = if let Some(Body::Defined(gate)) = self.body() { gate.targets } else { self.qubits.len() };
        let (own, targets) = self.qubits.split_at(self.qubits.len().saturating_sub(num_targets));
        (own.iter().map(|&qubit| (qubit, true)).chain(self.controls.iter().copied()).collect(), targets)
    }

    /// Says what is wrong with this gate in a circuit of so many qubits and values.
    pub(super) fn check(&self, num_qubits: usize, num_values: usize) -> Result<()> {
        let given = self.qubits.len();
        let (angles, qubits) = match self.body().ok_or_else(|| invalid!("there is no such gate"))? {
            Body::Defined(gate) => {
                (gate.angles.len(), gate.controls.map_or(given.max(1), |count| count + gate.targets))
            }
            Body::PauliRotation(word) => (1, check_word(word)?),
            Body::Entries => self.check_entries()?,
            Body::Channel(channel) => channel.check(self)?,
        };
        if (angles, qubits) != (self.angles.len(), given) {
            let numbers = if self.channel().is_some() { ["rate", "rates"] } else { ["angle", "angles"] };
            let (angles, qubits) = (counted(angles, numbers), counted(qubits, ["qubit", "qubits"]));
            return Err(invalid!("it takes {angles} and {qubits}, got {} and {given}", self.angles.len()));
        }
        if self.angles.iter().any(|angle| angle.index() >= num_values) {
            return Err(invalid!("its angle belongs to another circuit"));
        }
        check_qubits(self.all_qubits(), num_qubits)
    }
}

/// Returns the number of letters.
pub(super) fn check_word(word: &str) -> Result<usize> {
    match word.chars().find(|letter| !"XYZ".contains(*letter)) {
        Some(letter) => Err(invalid!("a Pauli word has the letters X, Y and Z, got {letter:?}")),
        None => Ok(word.len()),
    }
}

pub(super) fn check_qubits(qubits: impl IntoIterator<Item = usize>, num_qubits: usize) -> Result<()> {
    let mut sorted: Vec<_> = qubits.into_iter().collect();
    sorted.sort_unstable();
    if let Some(qubit) = sorted.last().filter(|&&qubit| qubit >= num_qubits) {
        return Err(invalid!("qubit {qubit} is out of range for {num_qubits} qubits"));
    }
    sorted
        .windows(2)
        .find(|pair| pair[0] == pair[1])
        .map_or(Ok(()), |pair| Err(invalid!("qubit {} is used twice", pair[0])))
}
