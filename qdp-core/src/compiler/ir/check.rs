//! Checks host rows, and words what is wrong with a bad one for both backends.

use super::Circuit;
use super::dense::Numbers;
use super::gates::LEAST_PROBABILITY;
use super::inputs::Inputs;
use super::plan::Plan;
use super::values::Angle;
use crate::array::{Place, Rows};
use crate::base::error::{MahoutError, Result, invalid, option};
use crate::base::interrupt;
use crate::starts::{Dense, MOST_INDEX_BITS, Parities, Phases, Product, Start, UNIT_NORM_TOLERANCE};

/// Real numbers read at a time.
const BLOCK: usize = 512;
const BLOCKS_PER_POLL: usize = 256;

impl Plan {
    /// Refuses host inputs as running them would, but makes no states.
    pub fn check(&self, inputs: &Inputs) -> Result<()> {
        if let Some(array) = [&inputs.rows, &inputs.weights].into_iter().find(|array| array.place() != Place::Host) {
            return Err(invalid!("values on {} cannot be checked on the host", array.place()));
        }
        self.check_layout(inputs)?;
        self.check_values(inputs)
    }

    /// Refuses inputs whose shape or type this plan cannot take.
    pub(crate) fn check_layout(&self, Inputs { rows, weights, .. }: &Inputs) -> Result<()> {
        if rows.is_empty() {
            return Err(invalid!("the data is empty: it has no rows"));
        }
        if rows.width() != self.width {
            return Err(invalid!("this plan is for {} values per row, got {}", self.width, rows.width()));
        }
        if rows.dtype().parts() == 2 && (self.num_features() > 0 || !matches!(self.start, Start::Dense(_))) {
            return Err(invalid!("{} takes real values, got {}", self.name, rows.dtype().name()));
        }
        self.check_weights(weights, rows.len())
    }

    /// Refuses weights that are missing, or that cannot go with so many rows.
    pub(crate) fn check_weights(&self, weights: &Rows, num_rows: usize) -> Result<()> {
        let (expected, sets) = (self.num_weights(), weights.len());
        Err(match weights.width() {
            given if given != expected => invalid!("the circuit has {expected} weights, but {given} are given"),
            _ if weights.dtype().parts() == 2 => invalid!("weights must be real, got {}", weights.dtype().name()),
            _ if self.has_weights_by_row && sets != num_rows => {
                invalid!("there are {num_rows} rows, but weights for {sets}")
            }
            1.. if !self.has_weights_by_row && sets != 1 => {
                invalid!("this plan's rows share one set of weights, but {sets} are given")
            }
            _ => return Ok(()),
        })
    }

    /// Refuses the first bad row among host inputs.
    pub(crate) fn check_values(&self, Inputs { rows, weights, .. }: &Inputs) -> Result<()> {
        let (mut block, [mut features, mut own_weights, mut values]) = ([0.0; BLOCK], <[Vec<f64>; 3]>::default());
        let gates = self.circuit.iter().flat_map(|circuit| circuit.gates.iter().enumerate());
        let bounds: Vec<_> =
            gates.flat_map(|(index, gate)| gate.bounds().into_iter().map(move |bound| (index, gate, bound))).collect();
        let with_entries = |circuit: &Circuit| -> Vec<_> {
            let gates = circuit.gates.iter().enumerate().filter(|(_, gate)| !gate.shape.is_empty());
            gates.map(|(index, gate)| (index, circuit.entries_of(gate))).collect()
        };
        let matrices = self.circuit.as_deref().map(with_entries).unwrap_or_default();
        for row in 0..rows.len() {
            let number = rows.first_row + row;
            match &self.start {
                Start::Zero => Ok(()),
                Start::Dense(dense) => self.check_dense(dense, rows, row, &mut block),
                Start::Product(product) => read_first(rows, row, self.width, &mut block, &mut features)
                    .and_then(|()| self.check_product(product, &features, number)),
                Start::Layers(layers) => read_first(rows, row, self.width, &mut block, &mut features)
                    .and_then(|()| check_phases(&layers.phases, &features, number)),
            }?;
            let Some(circuit) = &self.circuit else { continue };
            if row == 0 || self.has_weights_by_row {
                own_weights.resize(weights.width(), 0.0);
                weights.read(row, 0, &mut own_weights);
                if let Some(index) = own_weights.iter().position(|weight| !weight.is_finite()) {
                    let place = if self.has_weights_by_row { format!("row {number}: ") } else { String::new() };
                    return Err(invalid!(
                        "{place}weight {index} is {}: weights must be finite",
                        shown(own_weights[index])
                    ));
                }
            }
            read_first(rows, row, circuit.num_features, &mut block, &mut features)?;
            interrupt::check()?;
            circuit.tape.evaluate(&features, &own_weights, &mut values);
            check_angles(circuit, &values, number)?;
            for (index, gate, bound) in &bounds {
                let checked = bound.check(|rate| Some(values[rate.index()]));
                checked.map_err(|fault| invalid!("row {number}: gate {index}, {}: {fault}", gate.name))?;
            }
            for (index, entries) in &matrices {
                if row == 0 || self.has_weights_by_row || !matches!(entries.numbers, Numbers::Weights(_)) {
                    let (checked, name) =
                        (entries.check([&features, &own_weights, &values]), &circuit.gates[*index].name);
                    checked.map_err(|fault| invalid!("row {number}: gate {index}, {name}: {fault}"))?;
                }
            }
        }
        Ok(())
    }

    /// The error for one row on the host that a kernel found bad.
    pub(crate) fn refusal_of(&self, bad_row: &Inputs) -> MahoutError {
        // A kernel sums in another order, so it may disagree about a norm at the tolerance's very edge.
        let disputed = || invalid!("row {} cannot be encoded: check its values and its norm", bad_row.rows.first_row);
        let unlikely = || {
            let row = bad_row.rows.first_row;
            invalid!(
                "row {row}: an outcome that the circuit postselects has the probability 0, or below {LEAST_PROBABILITY:e}"
            )
        };
        let postselects = self.circuit.as_ref().is_some_and(|circuit| circuit.postselects());
        self.check_values(bad_row).err().unwrap_or_else(|| if postselects { unlikely() } else { disputed() })
    }

    fn check_dense(&self, dense: &Dense, rows: &Rows, row: usize, block: &mut [f64; BLOCK]) -> Result<()> {
        let (parts, number) = (rows.dtype().parts(), rows.first_row + row);
        let mut nonzero = self.width < 1 << self.num_qubits && dense.pad.l1_norm() > 0.0;
        let mut squares = 0.0;
        for column in (0..self.width).step_by(BLOCK / parts) {
            let values = read_finite(rows, row, column, block)?;
            nonzero = nonzero || values.iter().any(|&value| value != 0.0);
            if dense.requires_unit_norm {
                squares += values.iter().map(|value| value * value).sum::<f64>();
            }
        }
        if !nonzero {
            return Err(invalid!("row {number} has zero norm: it needs a value other than 0 to be normalised"));
        }
        let norm = f64::sqrt(squares);
        if dense.requires_unit_norm && (norm - 1.0).abs() > UNIT_NORM_TOLERANCE {
            return Err(invalid!("row {number} has norm {norm:?}, not 1: use {}", option("normalize=True")));
        }
        Ok(())
    }

    fn check_product(&self, product: &Product, values: &[f64], number: usize) -> Result<()> {
        let size = (1u64 << self.num_qubits.min(MOST_INDEX_BITS)) as f64;
        for (column, &value) in values.iter().enumerate() {
            let rule = match product {
                Product::Rotations(gate) if !(gate.scale * value).is_finite() => OVERFLOW.into(),
                Product::Bits if value != 0.0 && value != 1.0 => "bits must be 0 or 1".into(),
                Product::Index if value.fract() != 0.0 => "a basis index must be an integer".into(),
                Product::Index if !(0.0..size).contains(&value) => format!(
                    "the basis index is out of range, as it must be non-negative and below {size} for {} qubits",
                    self.num_qubits
                ),
                _ => continue,
            };
            return Err(bad_value(number, column, value, &rule));
        }
        Ok(())
    }
}

/// Refuses a row whose `values` hold an angle that is not finite. It names the user's gate, whatever was compiled.
fn check_angles(circuit: &Circuit, values: &[f64], number: usize) -> Result<()> {
    if values.iter().all(|value| value.is_finite()) {
        return Ok(());
    }
    let is_bad = |angle: &Angle| !values[angle.index()].is_finite();
    for (index, gate) in circuit.gates.iter().enumerate() {
        let mut culprit = gate.angles.iter().copied().find(is_bad);
        // Go down to the function whose operands were still finite.
        while let Some((function, operands)) = culprit.and_then(|angle| circuit.values()[angle.index()].applied()) {
            culprit = operands.into_iter().find(is_bad);
            if culprit.is_none() {
                let [a, b] = operands.map(|angle| values[angle.index()]);
                let step = if function.is_binary() {
                    format!("{a:?} {function} {b:?}")
                } else {
                    format!("{function} of {a:?}")
                };
                return Err(invalid!("row {number}: {step} in gate {index}, {}, is not a finite angle", gate.name));
            }
        }
    }
    Ok(())
}

const OVERFLOW: &str = "its angle is not finite in float64, so scale the data down";

fn check_phases(phases: &Phases, values: &[f64], number: usize) -> Result<()> {
    let Phases::Parities(parities) = phases else { return Ok(()) };
    let Parities { scale, shift, .. } = *parities;
    let single = values.iter().position(|value| !(scale * value).is_finite());
    let paired = (parities.pairs.iter())
        .find(|&&((j, k), _)| !(scale * ((values[j] - shift) * (values[k] - shift))).is_finite())
        .map(|&((j, k), _)| if values[j].abs() >= values[k].abs() { j } else { k });
    single.or(paired).map_or(Ok(()), |column| Err(bad_value(number, column, values[column], OVERFLOW)))
}

/// Reads at least so many of a row's first values.
fn read_first(rows: &Rows, row: usize, count: usize, block: &mut [f64; BLOCK], values: &mut Vec<f64>) -> Result<()> {
    values.clear();
    (0..count)
        .step_by(BLOCK)
        .try_for_each(|column| read_finite(rows, row, column, block).map(|read| values.extend(read)))
}

/// Reads as much of a row, from `first_column` on, as fits the block, or refuses a value that is not finite.
fn read_finite<'a>(rows: &Rows, row: usize, first_column: usize, block: &'a mut [f64; BLOCK]) -> Result<&'a [f64]> {
    if (row + first_column / BLOCK).is_multiple_of(BLOCKS_PER_POLL) {
        interrupt::check()?;
    }
    let parts = rows.dtype().parts();
    let values = &mut block[..BLOCK.min((rows.width() - first_column) * parts)];
    rows.read(row, first_column, values);
    // Without an early exit this first pass uses vector instructions.
    if values.iter().fold(true, |finite, value| finite & value.is_finite()) {
        return Ok(values);
    }
    let index = values.iter().take_while(|value| value.is_finite()).count();
    Err(bad_value(rows.first_row + row, first_column + index / parts, values[index], "values must be finite"))
}

fn bad_value(row: usize, column: usize, value: f64, rule: &str) -> MahoutError {
    invalid!("row {row}, column {column} is {}: {rule}", shown(value))
}

fn shown(value: f64) -> String {
    format!("{value:?}").to_ascii_lowercase().trim_end_matches(".0").into()
}
