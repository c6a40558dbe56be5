//! Dense matrices on the vectors of a buffer of states, and the gradient by their entries.

use std::cell::Cell;
use std::ops::Range;

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};
use num_complex::{Complex, Complex64};
use pulp::Simd;
use qdp_kernels::matrix::{MatrixGradient, MatrixProduct, Vectors};

use super::addresses::row_at;
use super::lanes::{Amplitudes, Lanes, MOST_LANES, Stored, Tiles, Wide};
use super::tasks::for_each;
use crate::base::error::Result;
use crate::compiler::combine;
use crate::cpu::simd::vectorised;
use crate::cpu::workers::{TASK, Workers};

/// So many sums are kept in registers at once.
const SUMS: usize = 4;
/// A transposed matrix is read in strips of so many rows, so that it still streams from memory.
const STRIP: usize = 16;
/// A gradient is summed in bands of so many of its rows, and over so many vectors in the states' precision.
const BAND: usize = 128;
const VECTORS_PER_SUM: usize = 64;
/// A slab of vectors is summed by one thread. It has at most 2^this of them, and those of at most 2^that rows.
const MOST_SLAB_BITS: [u32; 2] = [13, 4];

/// The time that a product takes for each row of states, counted in amplitudes written.
pub(super) fn row_cost(vectors: &Vectors) -> usize {
    vector_cost(vectors) << vectors.vector_bits
}

fn vector_cost(vectors: &Vectors) -> usize {
    let [rows, columns] = vectors.shape();
    rows * (4 + columns / 4)
}

/// Adds to each of `sums` a row of a matrix, or of its transpose, times the `values`.
#[inline(always)]
pub(super) fn add_product<T: Wide, S: Simd>(
    simd: S,
    (matrix, transposes): (&[Complex<T>], bool),
    values: &Tiles<T, S>,
    sums: &mut Tiles<T, S>,
) {
    assert!(matrix.len() == sums.len() * values.len());
    let (steps, strip) = if transposes { ([1, sums.len()], STRIP) } else { ([values.len(), 1], values.len()) };
    for (index, values) in values.chunks(strip).enumerate() {
        let ((blocks, rest), mut first) = (sums.as_chunks_mut::<SUMS>(), index * strip * steps[1]);
        for block in blocks {
            add_rows(simd, &matrix[first..], steps, values, block);
            first += SUMS * steps[0];
        }
        for sum in rest {
            add_rows(simd, &matrix[first..], steps, values, std::array::from_mut(sum));
            first += steps[0];
        }
    }
}

#[inline(always)]
fn add_rows<T: Wide, S: Simd, const COUNT: usize>(
    simd: S,
    matrix: &[Complex<T>],
    [row_step, column_step]: [usize; 2],
    values: &Tiles<T, S>,
    stored: &mut [Stored<T, S>; COUNT],
) {
    assert!((COUNT - 1) * row_step + (values.len() - 1) * column_step < matrix.len());
    let mut sums = [Amplitudes::<T, S>::load(simd, stored[0]); COUNT];
    for row in 1..COUNT {
        sums[row] = Amplitudes::load(simd, stored[row]);
    }
    for (column, &value) in values.iter().enumerate() {
        for (row, sum) in sums.iter_mut().enumerate() {
            // SAFETY: the last of these indices was just checked.
            let Complex { re, im } = unsafe { *matrix.get_unchecked(row * row_step + column * column_step) };
            let entry = Amplitudes { re: Lanes::from_fn(simd, |_| re), im: Lanes::from_fn(simd, |_| im) };
            *sum = Amplitudes::load(simd, value).mul_add(entry, *sum);
        }
    }
    for row in 0..COUNT {
        stored[row] = sums[row].stored();
    }
}

/// The xor of the steps that each number's bits choose, for the numbers below a count.
struct Offsets<'a> {
    steps: &'a [u32],
    lowest: Vec<usize>,
}

impl<'a> Offsets<'a> {
    const LOWEST_BITS: usize = 10;

    fn new(steps: &'a [u32]) -> Self {
        let mut lowest = vec![0];
        for &step in steps.iter().take(Self::LOWEST_BITS) {
            (0..lowest.len()).for_each(|index| lowest.push(lowest[index] ^ step as usize));
        }
        Self { steps, lowest }
    }

    #[inline(always)]
    fn of(&self, number: usize) -> usize {
        match number >> Self::LOWEST_BITS {
            0 => self.lowest[number],
            high => {
                let of_high = combine(&self.steps[Self::LOWEST_BITS..], high as u32);
                self.lowest[number % (1 << Self::LOWEST_BITS)] ^ of_high as usize
            }
        }
    }
}

/// Where the values of [`Vectors`] lie in their buffer. Vectors count on from row to row.
struct Places<'a> {
    vectors: &'a Vectors,
    of_values: Offsets<'a>,
    of_vectors: Offsets<'a>,
    count: usize,
}

impl<'a> Places<'a> {
    fn new(vectors: &'a Vectors) -> Self {
        let (own, others) = vectors.steps.split_at(vectors.matrix_bits as usize);
        let (of_vectors, count) =
            (Offsets::new(&others[..vectors.vector_bits as usize]), (vectors.count as usize) << vectors.vector_bits);
        Self { vectors, of_values: Offsets::new(own), of_vectors, count }
    }

    #[inline(always)]
    fn start(&self, vector: usize) -> usize {
        let bits = self.vectors.vector_bits;
        vector >> bits << self.vectors.num_bits | self.of_vectors.of(vector & ((1 << bits) - 1))
    }

    /// # Safety
    /// As for `row_at`, for all the rows.
    unsafe fn states<T>(&self, address: u64) -> &'a [Cell<Complex<T>>] {
        // SAFETY: the caller's promise is passed on.
        unsafe { row_at(address, 0, (self.vectors.count as usize) << self.vectors.num_bits) }
    }
}

/// # Safety
/// The addresses must be valid, as `addresses.rs` describes.
pub(super) unsafe fn product<T: Wide>(args: &MatrixProduct) -> Result<()> {
    let (places, cost) = (&Places::new(&args.vectors), vector_cost(&args.vectors));
    let per_task = (TASK / 4 / cost).next_power_of_two().max(if args.vectors.column_len == 0 { MOST_LANES } else { 1 });
    for_each(places.count.div_ceil(per_task), per_task * cost, |workers, task| {
        // SAFETY: the caller vouches for the states, and each task has vectors of its own.
        let product = Product::<T>::new(args, places, unsafe { places.states(args.states) });
        let own = task * per_task..places.count.min((task + 1) * per_task);
        if args.vectors.column_len == 0 {
            vectorised!(workers, |simd| product.of_square(simd, own))
        } else {
            own.for_each(|vector| product.of_column(vector))
        }
    })
}

/// It holds what each read and write needs by value, so that those stay in registers past writes to the states.
#[derive(Clone, Copy)]
struct Product<'a, T> {
    args: &'a MatrixProduct,
    places: &'a Places<'a>,
    states: &'a [Cell<Complex<T>>],
    source: usize,
    target: usize,
    /// What multiplies the imaginary part of what is read or written, and all of what is written.
    signs: [T; 2],
}

impl<'a, T: Wide> Product<'a, T> {
    fn new(args: &'a MatrixProduct, places: &'a Places, states: &'a [Cell<Complex<T>>]) -> Self {
        let [source, target] = [args.vectors.source, args.vectors.target].map(|offset| offset as usize);
        let signs = [args.conjugates, args.negates].map(|flips| T::of(if flips == 0 { 1.0 } else { -1.0 }));
        Self { args, places, states, source, target, signs }
    }

    #[inline(always)]
    fn entries(&self, vector: usize) -> &[Complex<T>] {
        let MatrixProduct { vectors, entries, stride, .. } = self.args;
        let first = (vector >> vectors.vector_bits) * *stride as usize;
        // SAFETY: the caller of `product` vouched for each row's entries, which nothing writes now.
        unsafe {
            std::slice::from_raw_parts((*entries as *const Complex<T>).add(first), vectors.shape().iter().product())
        }
    }

    /// The conjugate of a matrix times a vector is the conjugate of the matrix times the vector's conjugate.
    #[inline(always)]
    fn read(&self, index: usize) -> Complex<T> {
        let Complex { re, im } = self.states[index ^ self.source].get();
        Complex { re, im: im * self.signs[0] }
    }

    #[inline(always)]
    fn write(&self, index: usize, Complex { re, im }: Complex<T>) {
        let value = Complex { re: re * self.signs[1], im: im * (self.signs[0] * self.signs[1]) };
        self.states[index ^ self.target].update(|old| if self.source == self.target { value } else { old + value });
    }

    /// Each lane takes another vector, and all take the same matrix.
    #[inline(always)]
    fn of_square<S: Simd>(self, simd: S, own: Range<usize>) {
        let (offsets, lanes) = (&self.places.of_values.lowest, Lanes::<T, S>::LEN);
        let group = if self.args.stride == 0 { lanes } else { lanes.min(1 << self.args.vectors.vector_bits) };
        let mut scratch = vec![Stored::<T, S>::zeroed(); 2 * offsets.len()];
        let ((values, sums), mut starts) = (scratch.split_at_mut(offsets.len()), [0; MOST_LANES]);
        for first in own.clone().step_by(group) {
            let starts = &mut starts[..group.min(own.end - first)];
            starts.iter_mut().zip(first..).for_each(|(start, vector)| *start = self.places.start(vector));
            for (value, &offset) in values.iter_mut().zip(offsets) {
                let (re, im) = cast_slice_mut::<_, T>(value).split_at_mut(lanes);
                for ((re, im), start) in re.iter_mut().zip(im).zip(&*starts) {
                    Complex { re: *re, im: *im } = self.read(start ^ offset);
                }
            }
            sums.fill(Zeroable::zeroed());
            add_product::<T, S>(simd, (self.entries(first), self.args.transposes != 0), values, sums);
            for (sum, &offset) in sums.iter().zip(offsets) {
                let (re, im) = cast_slice::<_, T>(sum).split_at(lanes);
                for ((&re, &im), start) in re.iter().zip(im).zip(&*starts) {
                    self.write(start ^ offset, Complex { re, im });
                }
            }
        }
    }

    fn of_column(&self, vector: usize) {
        let start = self.places.start(vector);
        let places = (0..).map(|index| start ^ self.places.of_values.of(index));
        let entries = self.entries(vector).iter().zip(places);
        if self.args.transposes == 0 {
            let first = self.read(start);
            return entries.for_each(|(entry, place)| self.write(place, entry * first));
        }
        let mut sum = Complex64::ZERO;
        for (entry, place) in entries {
            let Complex { re, im } = entry * self.read(place);
            sum += Complex64::new(re.into(), im.into());
            if self.args.vectors.source == self.args.vectors.target {
                self.write(place, Complex::zeroed());
            }
        }
        self.write(start, Complex::new(T::of(sum.re), T::of(sum.im)));
    }
}

/// # Safety
/// The addresses must be valid, as `addresses.rs` describes.
pub(super) unsafe fn gradient<T: Wide>(args: &MatrixGradient) -> Result<()> {
    let (vectors, places, [rows, columns]) = (&args.vectors, &Places::new(&args.vectors), args.vectors.shape());
    let num_matrices = if args.stride == 0 { 1 } else { vectors.count as usize };
    let (per_matrix, bands) = (places.count / num_matrices, rows.div_ceil(BAND));
    let slab = per_matrix.min(1 << MOST_SLAB_BITS[0].min(MOST_SLAB_BITS[1] + vectors.vector_bits));
    let slab_cost = slab * vector_cost(vectors) / bands;
    for_each(num_matrices * bands, per_matrix.div_ceil(slab) * slab_cost, |workers: Workers, index| {
        let (matrix, band) = (index / bands, index % bands * BAND..rows.min((index % bands + 1) * BAND));
        // SAFETY: the caller vouches for the addresses. The states are only read, and each band has entries of its own.
        let totals =
            unsafe { row_at::<Complex64>(args.gradient + 16 * matrix as u64 * args.stride, 0, rows * columns) };
        let totals = &totals[band.start * columns..band.end * columns];
        // Slabs are counted from the last row, as chunks are, and added in order. So the chunks' size does not matter.
        let (mut slabs, per_task) = (vec![Vec::new(); per_matrix.div_ceil(slab)], (TASK / slab_cost.max(1)).max(1));
        workers.for_each(&mut slabs, per_task, |first, task| {
            // SAFETY: as above.
            let sides = unsafe { [args.left, args.right].map(|address| places.states::<T>(address)) };
            for (sums, later) in task.iter_mut().zip(first..) {
                let (end, band) = (per_matrix - later * slab, band.clone());
                let own = matrix * per_matrix + end.saturating_sub(slab)..matrix * per_matrix + end;
                *sums = vectorised!(workers, |simd| outer_products(simd, places, sides, band, own));
            }
        });
        for (index, sums) in slabs.iter().rev().enumerate() {
            for (total, sum) in totals.iter().zip(sums) {
                let sum = if args.conjugates == 0 { *sum } else { sum.conj() };
                total.update(|old| if args.adds != 0 || index > 0 { old + sum } else { sum });
            }
        }
    })
}

/// Some rows of the gradient, summed over some vectors. Each lane takes another column.
#[inline(always)]
fn outer_products<T: Wide, S: Simd>(
    simd: S,
    places: &Places,
    [left, right]: [&[Cell<Complex<T>>]; 2],
    band: Range<usize>,
    own: Range<usize>,
) -> Vec<Complex64> {
    let (&Vectors { source, target, .. }, columns, lanes) =
        (places.vectors, places.vectors.shape()[1], Lanes::<T, S>::LEN);
    let (mut totals, most) = (vec![Complex64::ZERO; band.len() * columns], VECTORS_PER_SUM.min(own.len()));
    let (mut scratch, mut lefts) =
        (vec![Stored::<T, S>::zeroed(); most + band.len()], Vec::with_capacity(most * band.len()));
    let ((rights, sums), mut starts) = (scratch.split_at_mut(most), [0; VECTORS_PER_SUM]);
    for first in own.clone().step_by(most) {
        let starts = &mut starts[..most.min(own.end - first)];
        starts.iter_mut().zip(first..).for_each(|(start, vector)| *start = places.start(vector));
        lefts.clear();
        for row in band.clone() {
            let offset = places.of_values.of(row) ^ target as usize;
            lefts.extend(starts.iter().map(|start| left[start ^ offset].get()));
        }
        for (group, offsets) in places.of_values.lowest[..columns].chunks(lanes).enumerate() {
            for (value, start) in rights.iter_mut().zip(&*starts) {
                let (re, im) = cast_slice_mut::<_, T>(value).split_at_mut(lanes);
                for ((re, im), offset) in re.iter_mut().zip(im).zip(offsets) {
                    Complex { re: *re, im: *im } = right[start ^ offset ^ source as usize].get().conj();
                }
            }
            sums.fill(Zeroable::zeroed());
            add_product::<T, S>(simd, (&lefts, false), &rights[..starts.len()], sums);
            for (totals, sum) in totals.chunks_mut(columns).zip(&*sums) {
                let (re, im) = cast_slice::<_, T>(sum).split_at(lanes);
                for ((total, &re), &im) in totals[group * lanes..].iter_mut().zip(re).zip(im) {
                    *total += Complex64::new(re.into(), im.into());
                }
            }
        }
    }
    totals
}
