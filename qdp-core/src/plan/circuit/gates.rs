//! The table of gates. Each is defined by a few steps, from which its matrix, inverse and derivative all follow.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_PI_4};

use num_complex::Complex64;
use serde::Deserialize;

use super::{Angle, two_level};
use crate::plan::Matrix;

/// A step acts on a gate's targets, which are counted from 0.
#[derive(Debug, Clone, Copy)]
pub(super) enum Step {
    /// A constant gate on one target.
    Fixed(usize, Matrix),
    Not(usize),
    /// A CNOT from the first target to the second.
    Cx(usize, usize),
    /// `exp(-i scale θ G)`, where G has a letter for each target: X, Y, Z, I, or P for |1><1|. θ is the gate's
    /// angle with that number, or 1 if there is none.
    Rotate(&'static str, Option<usize>, f64),
}

use Step::{Cx, Fixed, Not, Rotate};

pub(super) struct Definition {
    name: &'static str,
    angles: &'static [&'static str],
    /// The controls come first among the qubits. `None` means all but the targets, however many.
    controls: Option<usize>,
    pub targets: usize,
    pub steps: &'static [Step],
}

const fn matrix(size: f64, [a, b, c, d]: [(i8, i8); 4]) -> Matrix {
    const fn entry(size: f64, (re, im): (i8, i8)) -> Complex64 {
        Complex64::new(size * re as f64, size * im as f64)
    }
    [[entry(size, a), entry(size, b)], [entry(size, c), entry(size, d)]]
}

const fn phase(re: f64, im: f64) -> Matrix {
    [[Complex64::ONE, Complex64::ZERO], [Complex64::ZERO, Complex64::new(re, im)]]
}

pub(super) const NOT: Matrix = matrix(1.0, [(0, 0), (1, 0), (1, 0), (0, 0)]);
const HADAMARD: Matrix = matrix(FRAC_1_SQRT_2, [(1, 0), (1, 0), (1, 0), (-1, 0)]);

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
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Gate {
    #[serde(rename = "gate")]
    pub(super) name: String,
    pub(super) angles: Vec<Angle>,
    pub(super) qubits: Vec<usize>,
    /// Controls beyond the gate's own, each with the value that it must have.
    pub(super) controls: Vec<(usize, bool)>,
    pub(super) inverted: bool,
    word: String,
    matrix: Vec<Complex64>,
}

pub(super) enum Body<'a> {
    Defined(&'static Definition),
    PauliRotation(&'a str),
    Unitary(&'a [Complex64]),
}

impl Gate {
    /// A gate by its name in docs/circuits.md, such as `"cry"`, `"mcx"` or `"global_phase"`. Controls come first.
    pub fn new(name: &str, angles: &[Angle], qubits: &[usize]) -> Self {
        Self { name: name.into(), angles: angles.into(), qubits: qubits.into(), ..Self::default() }
    }

    /// `exp(-i angle P / 2)`, where `word` has an X, Y or Z for each of the qubits.
    pub fn pauli_rotation(angle: Angle, word: &str, qubits: &[usize]) -> Self {
        Self { word: word.into(), ..Self::new("pauli_rotation", &[angle], qubits) }
    }

    /// A row-major unitary matrix on up to four qubits, of which the first is the lowest bit of its indices.
    pub fn unitary(matrix: &[Complex64], qubits: &[usize]) -> Self {
        Self { matrix: matrix.into(), ..Self::new("unitary", &[], qubits) }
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

    pub(super) fn body(&self) -> Option<Body<'_>> {
        match self.name.as_str() {
            "pauli_rotation" => Some(Body::PauliRotation(&self.word)),
            "unitary" => Some(Body::Unitary(&self.matrix)),
            name => TABLE.iter().find(|gate| gate.name == name).map(Body::Defined),
        }
    }

    /// Says what is wrong with this gate in a circuit of so many qubits and expression nodes.
    pub(super) fn check(&self, num_qubits: usize, num_nodes: usize) -> Result<(), String> {
        let given = self.qubits.len();
        let (angles, qubits) = match self.body().ok_or("there is no such gate")? {
            Body::Defined(gate) => {
                (gate.angles.len(), gate.controls.map_or(given.max(1), |count| count + gate.targets))
            }
            Body::PauliRotation(word) => (1, check_word(word)?),
            Body::Unitary(matrix) => (0, two_level::check_unitary(matrix)?),
        };
        if (angles, qubits) != (self.angles.len(), given) {
            return Err(format!("it takes {angles} angles and {qubits} qubits, got {} and {given}", self.angles.len()));
        }
        if self.angles.iter().any(|angle| angle.0 as usize >= num_nodes) {
            return Err("its angle belongs to another circuit".into());
        }
        check_qubits(self.qubits.iter().copied().chain(self.controls.iter().map(|control| control.0)), num_qubits)
    }
}

/// Returns the number of letters.
pub(super) fn check_word(word: &str) -> Result<usize, String> {
    match word.chars().find(|letter| !"XYZ".contains(*letter)) {
        Some(letter) => Err(format!("a Pauli word has the letters X, Y and Z, got {letter:?}")),
        None => Ok(word.len()),
    }
}

pub(super) fn check_qubits(qubits: impl IntoIterator<Item = usize>, num_qubits: usize) -> Result<(), String> {
    let add = |seen: u32, qubit: usize| match qubit {
        _ if qubit >= num_qubits => Err(format!("qubit {qubit} is out of range for {num_qubits} qubits")),
        _ if seen >> qubit & 1 == 1 => Err(format!("qubit {qubit} is used twice")),
        _ => Ok(seen | 1 << qubit),
    };
    qubits.into_iter().try_fold(0, add).map(drop)
}
