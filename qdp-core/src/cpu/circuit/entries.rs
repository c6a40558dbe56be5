//! From real numbers to the entries of dense matrices, and from the gradient by those back to the numbers.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};
use num_complex::{Complex, Complex64};
use pulp::Simd;
use qdp_kernels::circuit::NONE;
use qdp_kernels::matrix::{EntrySource, MatrixEntries, PROBES, UNITARY_TOLERANCE, probe_phase};

use super::addresses::row_at;
use super::lanes::{Amplitudes, Lanes, Stored, Wide};
use super::products::add_product;
use super::tasks::for_each;
use crate::array::Rows;
use crate::base::error::Result;
use crate::compiler::{Direction, Tables};
use crate::cpu::simd::vectorised;

/// Numbers are read so many at a time.
const BLOCK: usize = 128;

/// The time that one row takes, counted in amplitudes written.
pub(super) fn row_cost(args: &MatrixEntries) -> usize {
    64 + 4 * args.len as usize
}

/// Gives the index of the first bad row.
///
/// # Safety
/// The addresses must be valid, as `addresses.rs` describes.
pub(super) unsafe fn run<T: Wide>(
    tables: &Tables,
    direction: Direction,
    args: &MatrixEntries,
    inputs: &Rows,
) -> Result<Option<usize>> {
    let size = if args.checked_bits > 0 && direction == Direction::Forward { 1 << args.checked_bits } else { 0 };
    let probe = |index| std::array::from_fn(|probe| Complex64::cis(probe_phase(probe, index)));
    let (probes, first_bad) = (&(0..size).map(probe).collect::<Vec<_>>(), AtomicUsize::new(usize::MAX));
    let (level, len) = (&tables.levels[args.level as usize], args.len as usize);
    for_each(args.count as usize, row_cost(args), |workers, row| {
        // SAFETY: the caller vouches for the addresses, and each row reads and writes only its own part of each array.
        unsafe {
            let values = row_at(args.values, row, level.nodes.len());
            let numbers = Numbers::<T> { tables, args, inputs, row, values, precision: PhantomData };
            if direction == Direction::Backward {
                let gradient = row_at(args.gradient + 16 * row as u64 * args.gradient_stride, 0, 2 * len);
                let uses = row_at(args.uses, row, level.num_uses as usize);
                return numbers.backward(gradient, uses, row_at(args.of_inputs, row, inputs.width()));
            }
            let first = (args.entries as *mut Complex<T>).add(row * args.stride as usize);
            let entries = std::slice::from_raw_parts_mut(first, len);
            if numbers.forward(entries) && (size == 0 || vectorised!(workers, |simd| is_unitary(simd, entries, probes)))
            {
                return;
            }
            // The row level reports the rows of a bad shared level.
            if args.level == 0 {
                return row_at(args.table, 0, 1)[0].set(f64::NAN);
            }
            row_at(args.table, row, args.num_entries as usize)[0].set(T::nan());
            first_bad.fetch_min(row, Ordering::Relaxed);
        }
    })?;
    Ok(Some(first_bad.into_inner()).filter(|&row| row < args.count as usize))
}

/// The numbers of one row.
struct Numbers<'a, T> {
    tables: &'a Tables,
    args: &'a MatrixEntries,
    inputs: &'a Rows<'a>,
    row: usize,
    values: &'a [Cell<f64>],
    precision: PhantomData<T>,
}

impl<T: Wide> Numbers<'_, T> {
    /// Calls `visit` with each block of the numbers, after they are divided by each divisor, and with its first index.
    #[inline(always)]
    fn for_each(&self, divisors: &[f64], mut visit: impl FnMut(usize, &[f64])) {
        let (count, mut block) = ((self.args.len * self.args.parts) as usize, [0.0; BLOCK]);
        for first in (0..count).step_by(BLOCK) {
            let numbers = &mut block[..BLOCK.min(count - first)];
            self.read(self.args.first as usize + first, numbers);
            divisors.iter().for_each(|divisor| numbers.iter_mut().for_each(|number| *number /= divisor));
            visit(first, numbers);
        }
    }

    fn read(&self, first: usize, numbers: &mut [f64]) {
        match self.args.source {
            EntrySource::Constants => numbers.copy_from_slice(&self.tables.constants[first..][..numbers.len()]),
            EntrySource::Features | EntrySource::Weights => self.inputs.read(self.row, first, numbers),
            EntrySource::Slots => (numbers.iter_mut().zip(&self.tables.entry_slots[first..]))
                .for_each(|(number, source)| *number = self.values[source.slot as usize].get()),
        }
    }

    /// What to divide by in turn, so that the norm is 1 and no square on the way overflows or vanishes.
    fn divisors(&self) -> Option<[f64; 2]> {
        (self.args.normalises != 0).then(|| {
            // The bits of a magnitude are ordered as it is, and a maximum of integers takes vector instructions.
            let (mut bits, mut squares) = (0, 0.0);
            self.for_each(&[], |_, numbers| bits = numbers.iter().fold(bits, |most, x| most.max(x.abs().to_bits())));
            let largest = f64::from_bits(bits);
            self.for_each(&[largest], |_, numbers| squares += numbers.iter().map(|x| x * x).sum::<f64>());
            [largest, squares.sqrt()]
        })
    }

    /// Returns whether all the entries are finite.
    fn forward(&self, entries: &mut [Complex<T>]) -> bool {
        let mut is_finite = true;
        self.for_each(self.divisors().as_slice().as_flattened(), |first, numbers| {
            is_finite &= numbers.iter().fold(true, |all, number| all & number.is_finite());
            if self.args.parts == 1 {
                entries[first..]
                    .iter_mut()
                    .zip(numbers)
                    .for_each(|(entry, &number)| *entry = Complex::from(T::of(number)));
            } else {
                let parts = cast_slice_mut::<_, T>(entries)[first..].iter_mut();
                parts.zip(numbers).for_each(|(part, &number)| *part = T::of(number));
            }
        });
        is_finite
    }

    fn backward(&self, of_entries: &[Cell<f64>], uses: &[Cell<f64>], of_inputs: &[Cell<T>]) {
        let (args, step) = (self.args, 2 / self.args.parts as usize);
        let gradient = |first: usize| of_entries[first * step..].iter().step_by(step).map(Cell::get);
        let write = |index: usize, value: f64| match (args.source, args.first as usize + index) {
            (EntrySource::Slots, at) => match self.tables.entry_slots[at].derivative {
                NONE => {}
                derivative => uses[derivative as usize].set(value),
            },
            (_, at) => of_inputs[at].update(|old| T::of(if args.adds != 0 { old.into() + value } else { value })),
        };
        let Some(divisors @ [largest, norm]) = self.divisors() else {
            return gradient(0).enumerate().for_each(|(index, value)| write(index, value));
        };
        let mut along = 0.0;
        self.for_each(&divisors, |first, unit| {
            along += unit.iter().zip(gradient(first)).map(|(x, g)| x * g).sum::<f64>()
        });
        self.for_each(&divisors, |first, unit| {
            let values = unit.iter().zip(gradient(first)).map(|(x, g)| (g - along * x) / norm / largest);
            (first..).zip(values).for_each(|(index, value)| write(index, value));
        });
    }
}

/// Whether U†U keeps the probes, each of which has a lane.
#[inline(always)]
fn is_unitary<T: Wide, S: Simd>(simd: S, entries: &[Complex<T>], probes: &[[Complex64; PROBES]]) -> bool {
    let (lanes, mut is_kept) = (Lanes::<T, S>::LEN, true);
    let mut scratch = vec![Stored::<T, S>::zeroed(); 2 * probes.len()];
    let (values, images) = scratch.split_at_mut(probes.len());
    for first in (0..PROBES).step_by(lanes) {
        for (value, probes) in values.iter_mut().zip(probes) {
            let (re, im) = cast_slice_mut::<_, T>(value).split_at_mut(lanes);
            for ((re, im), probe) in re.iter_mut().zip(im).zip(&probes[first..]) {
                (*re, *im) = (T::of(probe.re), T::of(probe.im));
            }
        }
        images.fill(Zeroable::zeroed());
        add_product::<T, S>(simd, (entries, false), values, images);
        // The transpose of the conjugate image is the conjugate of U†U times the probe.
        for image in images.iter_mut() {
            *image = Amplitudes::<T, S>::load(simd, *image).conj().stored();
        }
        values.fill(Zeroable::zeroed());
        add_product::<T, S>(simd, (entries, true), images, values);
        for (value, probes) in values.iter().zip(probes) {
            let (re, im) = cast_slice::<_, T>(value).split_at(lanes);
            for ((&re, &im), probe) in re.iter().zip(im).zip(&probes[first..]) {
                is_kept &= (Complex64::new(re.into(), -im.into()) - probe).norm_sqr() <= UNITARY_TOLERANCE.powi(2);
            }
        }
    }
    is_kept
}
