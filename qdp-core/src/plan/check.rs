//! Checks host rows, and words what is wrong with a bad one for both backends.

use super::{Dense, Parities, Phases, Plan, Product, Start, UNIT_NORM_TOLERANCE, all_pairs};
use crate::array::{Place, Rows};
use crate::base::error::{MahoutError, Result, invalid, option};
use crate::base::interrupt;

/// Real numbers read at a time; a row of any family but the dense one fits whole.
const BLOCK: usize = 512;
const BLOCKS_PER_POLL: usize = 256;

impl Plan {
    /// Refuses host rows as encoding them would, but makes no states.
    #[doc(hidden)]
    pub fn check_rows(&self, rows: &Rows) -> Result<()> {
        if rows.place() != Place::Host {
            return Err(invalid!("rows on {} cannot be checked on the host", rows.place()));
        }
        self.check_layout(rows)?;
        self.check_values(rows)
    }

    /// Refuses rows whose shape or type this plan cannot take.
    pub(crate) fn check_layout(&self, rows: &Rows) -> Result<()> {
        if rows.is_empty() {
            return Err(invalid!("the data is empty: it has no rows"));
        }
        if rows.width() != self.width {
            return Err(invalid!("this plan is for {} values per row, got {}", self.width, rows.width()));
        }
        if rows.dtype().parts() == 2 && !matches!(self.start, Start::Dense(_)) {
            return Err(invalid!("{} takes real values, got {}", self.name, rows.dtype().name()));
        }
        Ok(())
    }

    /// Refuses the first bad row among host rows.
    pub(crate) fn check_values(&self, rows: &Rows) -> Result<()> {
        let mut block = [0.0; BLOCK];
        (0..rows.len()).try_for_each(|row| {
            let number = rows.first_row + row;
            match &self.start {
                Start::Dense(dense) => self.check_dense(dense, rows, row, &mut block),
                Start::Product(product) => self.check_product(product, read_finite(rows, row, 0, &mut block)?, number),
                Start::Layers(layers) => check_phases(&layers.phases, read_finite(rows, row, 0, &mut block)?, number),
            }
        })
    }

    /// The error for a host row that a kernel found bad.
    pub(crate) fn explain(&self, bad_row: &Rows) -> MahoutError {
        // A kernel sums in another order, so it may disagree about a norm at the tolerance's very edge.
        let disputed = || invalid!("row {} cannot be encoded: check its values and its norm", bad_row.first_row);
        self.check_values(bad_row).err().unwrap_or_else(disputed)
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
        let size = (1u64 << self.num_qubits) as f64;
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

const OVERFLOW: &str = "its angle is not finite in float64, so scale the data down";

fn check_phases(phases: &Phases, values: &[f64], number: usize) -> Result<()> {
    let Phases::Parities(parities) = phases else { return Ok(()) };
    let Parities { scale, shift, .. } = *parities;
    let single = values.iter().position(|value| !(scale * value).is_finite());
    let paired = all_pairs(values.len())
        .zip(&parities.counts)
        .find(|&((j, k), &count)| count > 0 && !(scale * ((values[j] - shift) * (values[k] - shift))).is_finite())
        .map(|((j, k), _)| if values[j].abs() >= values[k].abs() { j } else { k });
    single.or(paired).map_or(Ok(()), |column| Err(bad_value(number, column, values[column], OVERFLOW)))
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
    let shown = format!("{value:?}").to_ascii_lowercase();
    invalid!("row {row}, column {column} is {}: {rule}", shown.trim_end_matches(".0"))
}
