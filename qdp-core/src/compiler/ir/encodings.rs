//! The table of encodings: the rows that each accepts and the family that it lowers to.

use std::f64::consts::{FRAC_1_SQRT_2, PI};
use std::sync::Arc;

use num_complex::Complex64;
use serde::{Deserialize, Serialize};

use super::Encoding;
use super::circuit::MOST_GATES;
use super::plan::Plan;
use crate::array::{MAX_QUBITS, check_num_qubits};
use crate::base::error::{MahoutError, Result, invalid, option};
use crate::base::numbers::with_commas;
use crate::starts::{Dense, Layers, Matrix, Parities, Phases, Product, ProductGate, Start, all_pairs};

/// The most repetitions that a feature map may have.
pub(crate) const MAX_REPEATS: usize = 1000;

/// The axis of a one-qubit rotation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Rotation {
    X,
    Y,
    Z,
}

/// The pairs of qubits that a layer entangles. Its gates commute, so their order has no effect.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Entanglement {
    /// Every pair.
    Full,
    /// Neighbours.
    #[serde(alias = "reverse_linear", alias = "pairwise")]
    Linear,
    /// Neighbours and, beyond two qubits, the last with the first.
    #[serde(alias = "sca")]
    Circular,
    /// These pairs; one that is listed twice counts twice.
    #[serde(untagged)]
    Pairs(Vec<(usize, usize)>),
}

/// The row widths that an encoding accepts.
enum Widths {
    Exactly(usize),
    UpTo(usize),
    BitsOrIndex,
}

impl Encoding {
    /// The encodings that have a name and no options.
    pub(crate) const NATIVE: [Self; 6] =
        [Self::Amplitude, Self::Angle, Self::Basis, Self::Phase, Self::Iqp, Self::IqpZ];

    /// The name that messages use.
    pub fn name(&self) -> &'static str {
        self.words().0
    }

    /// One line on what it does.
    pub fn description(&self) -> &'static str {
        self.words().1
    }

    fn words(&self) -> (&'static str, &'static str) {
        match self {
            Self::Amplitude => ("amplitude", "Amplitude encoding: the row, padded with zeros, over its L2 norm"),
            Self::Angle => ("angle", "Angle encoding: a rotation RY(2x) of each qubit"),
            Self::Basis => ("basis", "Basis encoding: the computational basis state with the given index"),
            Self::Phase => ("phase", "Phase encoding: H, then a phase P(x), on each qubit"),
            Self::Iqp => ("iqp", "IQP encoding: H, a phase for each qubit and each pair, then H"),
            Self::IqpZ => ("iqp-z", "IQP encoding without pairs: H, P(x), then H, on each qubit"),
            Self::AngleEmbedding { .. } => ("AngleEmbedding", "PennyLane's AngleEmbedding"),
            Self::AmplitudeEmbedding { .. } => ("AmplitudeEmbedding", "PennyLane's AmplitudeEmbedding"),
            Self::BasisEmbedding => ("BasisEmbedding", "PennyLane's BasisEmbedding"),
            Self::IQPEmbedding { .. } => ("IQPEmbedding", "PennyLane's IQPEmbedding"),
            Self::ZFeatureMap { .. } => ("ZFeatureMap", "Qiskit's z_feature_map"),
            Self::ZZFeatureMap { .. } => ("ZZFeatureMap", "Qiskit's zz_feature_map"),
            Self::RawFeatureVector => ("RawFeatureVector", "Qiskit's raw_feature_vector"),
            Self::Circuit(_) => ("circuit", "A circuit of the user's own"),
            Self::Derivative(_) => ("circuit", "The derivative of an encoding or a circuit along a direction"),
        }
    }

    /// An encoding alone makes states, whereas a circuit may be wider than any state.
    fn check_qubits(&self, n: usize) -> Result<()> {
        if matches!(self, Self::Circuit(_) | Self::Derivative(_)) { Ok(()) } else { check_num_qubits(n) }
    }

    /// The table. It gives the accepted widths, whether the qubit order is big-endian, and the start.
    fn lower(&self, n: usize) -> Result<(Widths, bool, Start)> {
        use Widths::{BitsOrIndex, Exactly, UpTo};
        const LITTLE: bool = false;
        const BIG: bool = true;
        Ok(match self {
            Self::Amplitude | Self::AmplitudeEmbedding { .. } | Self::RawFeatureVector if n > MAX_QUBITS => {
                return Err(invalid!(
                    "{} is a whole state, so {} must be from 1 to {MAX_QUBITS}, got {n}. On a wider circuit, use prepare",
                    self.name(),
                    option("num_qubits")
                ));
            }
            Self::Amplitude => (UpTo(1 << n), LITTLE, dense(ZERO, false)?),
            Self::Angle => (Exactly(n), LITTLE, rotations(rotation(Rotation::Y), 1.0, 1)?),
            Self::Basis => (Exactly(1), LITTLE, Start::Product(Product::Index)),
            Self::Phase => (Exactly(n), LITTLE, rotations(PHASE_AFTER_HADAMARD, 1.0, 1)?),
            Self::Iqp => {
                let layers = Layers { phases: Phases::Listed, repeats: 1, closing_hadamard: true };
                (Exactly(n * (n + 1) / 2), LITTLE, Start::Layers(layers))
            }
            Self::IqpZ => (Exactly(n), LITTLE, rotations(PHASE_BETWEEN_HADAMARDS, 1.0, 1)?),
            Self::AngleEmbedding { rotation: axis } => (UpTo(n), BIG, rotations(rotation(*axis), 0.5, 1)?),
            Self::AmplitudeEmbedding { pad_with: Some(pad), .. } => (UpTo(1 << n), BIG, dense(*pad, false)?),
            Self::AmplitudeEmbedding { pad_with: None, normalize } => (Exactly(1 << n), BIG, dense(ZERO, !normalize)?),
            Self::BasisEmbedding => (BitsOrIndex, BIG, Start::Product(Product::Bits)),
            Self::IQPEmbedding { n_repeats, pattern } => {
                let phases = Parities { scale: 1.0, shift: 0.0, centred: true, pairs: pattern.pairs(n)? };
                (Exactly(n), BIG, layers(phases, *n_repeats)?)
            }
            Self::ZFeatureMap { reps, alpha } => (Exactly(n), LITTLE, rotations(PHASE_AFTER_HADAMARD, *alpha, *reps)?),
            Self::ZZFeatureMap { .. } if n == 1 => {
                return Err(invalid!("ZZFeatureMap needs at least 2 qubits: use ZFeatureMap for one"));
            }
            Self::ZZFeatureMap { reps, entanglement, alpha } => {
                let phases = Parities { scale: *alpha, shift: PI, centred: false, pairs: entanglement.pairs(n)? };
                (Exactly(n), LITTLE, layers(phases, *reps)?)
            }
            Self::RawFeatureVector => (Exactly(1 << n), LITTLE, dense(ZERO, false)?),
            Self::Circuit(circuit) if circuit.num_qubits != n => {
                return Err(invalid!("the circuit has {} qubits, not {n}", circuit.num_qubits));
            }
            // A start takes the circuit's order, so that its qubit k is the circuit's.
            Self::Circuit(circuit) => match (&circuit.start, circuit.num_features) {
                (None, width) => (Exactly(width), circuit.big_endian, Start::Zero),
                (Some(start), 0) => start.lower(n).map(|(widths, _, start)| (widths, circuit.big_endian, start))?,
                (Some(start), width) => (Exactly(width), circuit.big_endian, start.plan_as_start(n, width)?.start),
            },
            Self::Derivative(derivative) => {
                let start = if derivative.circuit.start.is_some() { Self::Amplitude.lower(n)?.2 } else { Start::Zero };
                (Exactly(derivative.width(n)?), derivative.circuit.big_endian, start)
            }
        })
    }

    /// Lowers this encoding for rows of `width` values, or says why they do not fit `num_qubits`.
    pub fn plan(&self, num_qubits: usize, width: usize) -> Result<Plan> {
        self.check_qubits(num_qubits).and_then(|()| self.plan_as_start(num_qubits, width))
    }

    /// The same on as many qubits as a circuit has.
    pub(crate) fn plan_as_start(&self, num_qubits: usize, width: usize) -> Result<Plan> {
        let (widths, big_endian, mut start) = self.lower(num_qubits)?;
        if !widths.accepts(num_qubits, width) {
            return Err(self.width_error(&widths, &start, num_qubits, width));
        }
        if matches!(widths, Widths::BitsOrIndex) && width != num_qubits {
            start = Start::Product(Product::Index);
        }
        let (circuit, tangents) = match self {
            Self::Circuit(circuit) => (Some(circuit.clone()), Vec::new()),
            Self::Derivative(derivative) => (Some(derivative.circuit.clone()), derivative.tangents.clone()),
            _ => (None, Vec::new()),
        };
        let (name, readout, takes_column) = (self.name(), Arc::default(), self.takes_column());
        Ok(Plan {
            name,
            num_qubits,
            width,
            big_endian,
            start,
            circuit,
            tangents,
            readout,
            trajectories: None,
            has_weights_by_row: false,
            takes_column,
        })
    }

    /// Whether a 1-D array holds one value for each row. Otherwise it is one row.
    pub fn takes_column(&self) -> bool {
        match self {
            Self::Circuit(circuit) => circuit.start == Some(Self::Basis),
            named => *named == Self::Basis,
        }
    }

    /// The basis encoding that alone reads the rows, if one does. They then have no gradient.
    pub fn discrete_part(&self) -> Option<&Self> {
        match self {
            Self::Basis | Self::BasisEmbedding => Some(self),
            Self::Circuit(circuit) if circuit.num_features == 0 => circuit.start.as_ref()?.discrete_part(),
            _ => None,
        }
    }

    /// The widest row that `num_qubits` take.
    pub fn full_width(&self, num_qubits: usize) -> Result<usize> {
        self.check_qubits(num_qubits).and_then(|()| self.width_as_start(num_qubits))
    }

    pub(super) fn width_as_start(&self, num_qubits: usize) -> Result<usize> {
        Ok(match self.lower(num_qubits)?.0 {
            Widths::Exactly(width) | Widths::UpTo(width) => width,
            Widths::BitsOrIndex => num_qubits,
        })
    }

    /// The fewest qubits that take rows of `width` values. An index may need more than this.
    pub fn fewest_qubits(&self, width: usize) -> Option<usize> {
        let candidates =
            if let Self::Circuit(circuit) = self { circuit.num_qubits..=circuit.num_qubits } else { 1..=MAX_QUBITS };
        candidates.into_iter().find(|&n| self.lower(n).is_ok_and(|(widths, ..)| widths.accepts(n, width)))
    }

    fn width_error(&self, widths: &Widths, start: &Start, num_qubits: usize, width: usize) -> MahoutError {
        let (name, dense) = (self.name(), matches!(start, Start::Dense(_)));
        let cause = match *widths {
            _ if width == 0 => return invalid!("the data is empty: its rows have no values"),
            Widths::Exactly(size) | Widths::UpTo(size) if dense && size == 1 << num_qubits && width > size => {
                format!("{width} values per row exceeds state vector size {size}")
            }
            Widths::Exactly(1) => format!("{name} expects 1 value per row, got {width}"),
            Widths::Exactly(expected) => format!("{name} expects {expected} values per row, got {width}"),
            Widths::UpTo(most) => format!("{name} expects at most {most} values per row, got {width}"),
            Widths::BitsOrIndex => format!("{name} expects {num_qubits} bits or one index per row, got {width} values"),
        };
        match self.fewest_qubits(width) {
            Some(fewest) => invalid!("{cause}: use {}", option(format!("num_qubits={fewest}"))),
            None if dense && width < 1 << MAX_QUBITS && !matches!(self, Self::Circuit(_)) => {
                invalid!(
                    "{cause}: pad the rows to a power of two, or use 'amplitude' or {}, which do",
                    option("pad_with")
                )
            }
            None => invalid!("{cause}"),
        }
    }
}

impl std::str::FromStr for Encoding {
    type Err = MahoutError;

    /// Finds one of the six native encodings by its name, in any letter case.
    fn from_str(name: &str) -> Result<Self> {
        Self::NATIVE.into_iter().find(|encoding| encoding.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let known = Self::NATIVE.map(|encoding| encoding.name()).join(", ");
            invalid!("unknown encoding '{name}': use one of {known}, or a feature map")
        })
    }
}

impl Widths {
    fn accepts(&self, num_qubits: usize, width: usize) -> bool {
        match *self {
            Self::Exactly(expected) => width == expected,
            Self::UpTo(most) => (1..=most).contains(&width),
            Self::BitsOrIndex => width == num_qubits || width == 1,
        }
    }
}

impl Entanglement {
    fn pairs(&self, n: usize) -> Result<Vec<((usize, usize), u8)>> {
        let neighbours = (1..n).map(|k| (k - 1, k));
        let mut pairs: Vec<_> = match self {
            Self::Full if n * (n - 1) / 2 > MOST_GATES => {
                return Err(invalid!(
                    "every pair of {n} qubits needs a gate, and a circuit holds at most {}: entangle fewer pairs",
                    with_commas(MOST_GATES)
                ));
            }
            Self::Full => all_pairs(n).collect(),
            Self::Linear => neighbours.collect(),
            Self::Circular => neighbours.chain((n > 2).then_some((n - 1, 0))).collect(),
            Self::Pairs(pairs) => pairs.clone(),
        };
        for (j, k) in &mut pairs {
            if j == k || usize::max(*j, *k) >= n {
                return Err(invalid!("the pair ({j}, {k}) must name two different qubits from 0 to {}", n - 1));
            }
            (*j, *k) = (usize::min(*j, *k), usize::max(*j, *k));
        }
        pairs.sort_unstable();
        let counted = |same: &[(usize, usize)]| {
            let too_often = |_| invalid!("the pair {:?} is listed more than 255 times", same[0]);
            Ok((same[0], u8::try_from(same.len()).map_err(too_often)?))
        };
        pairs.chunk_by(|a, b| a == b).map(counted).collect()
    }
}

fn dense(pad: Complex64, requires_unit_norm: bool) -> Result<Start> {
    if !pad.is_finite() {
        return Err(invalid!("pad_with must be finite, got {pad}"));
    }
    Ok(Start::Dense(Dense { pad, requires_unit_norm }))
}

fn rotations([constant, cosine, sine]: [Matrix; 3], scale: f64, repeats: usize) -> Result<Start> {
    check_options(scale, repeats)?;
    Ok(Start::Product(Product::Rotations(Box::new(ProductGate { constant, cosine, sine, scale, repeats }))))
}

fn layers(parities: Parities, repeats: usize) -> Result<Start> {
    check_options(parities.scale, repeats)?;
    Ok(Start::Layers(Layers { phases: Phases::Parities(parities), repeats, closing_hadamard: false }))
}

fn check_options(alpha: f64, repeats: usize) -> Result<()> {
    if !alpha.is_finite() {
        return Err(invalid!("alpha must be finite, got {alpha}"));
    }
    if !(1..=MAX_REPEATS).contains(&repeats) {
        return Err(invalid!("a feature map takes 1 to {MAX_REPEATS} repetitions, got {repeats}"));
    }
    Ok(())
}

const ZERO: Complex64 = Complex64::new(0.0, 0.0);

const fn real(size: f64, [a, b, c, d]: [i8; 4]) -> Matrix {
    const fn entry(size: f64, sign: i8) -> Complex64 {
        Complex64::new(size * sign as f64, 0.0)
    }
    [[entry(size, a), entry(size, b)], [entry(size, c), entry(size, d)]]
}

const fn imaginary(size: f64, signs: [i8; 4]) -> Matrix {
    const fn turn(entry: Complex64) -> Complex64 {
        Complex64::new(0.0, entry.re)
    }
    let [[a, b], [c, d]] = real(size, signs);
    [[turn(a), turn(b)], [turn(c), turn(d)]]
}

// Each gate is its constant, cosine and sine matrices.

/// `P(t) H`
const PHASE_AFTER_HADAMARD: [Matrix; 3] =
    [real(FRAC_1_SQRT_2, [1, 1, 0, 0]), real(FRAC_1_SQRT_2, [0, 0, 1, -1]), imaginary(FRAC_1_SQRT_2, [0, 0, 1, -1])];

/// `H P(t) H`
const PHASE_BETWEEN_HADAMARDS: [Matrix; 3] =
    [real(0.5, [1, 1, 1, 1]), real(0.5, [1, -1, -1, 1]), imaginary(0.5, [1, -1, -1, 1])];

/// `cos(t) - i sin(t) σ`, a rotation by `2t`.
const fn rotation(axis: Rotation) -> [Matrix; 3] {
    let sine = match axis {
        Rotation::X => imaginary(1.0, [0, -1, -1, 0]),
        Rotation::Y => real(1.0, [0, -1, 1, 0]),
        Rotation::Z => imaginary(1.0, [-1, 0, 0, 1]),
    };
    [real(0.0, [0; 4]), real(1.0, [1, 0, 0, 1]), sine]
}
