//! The overlaps of chains of tensors, by the products that qdp-kernels/cuda/chains.cu describes. Each lane of a vector
//! holds a different row of the second side. The kernels need valid addresses, as `addresses.rs` describes.

use std::cell::Cell;
use std::ops::Range;

use bytemuck::Zeroable;
use num_complex::Complex;
use pulp::Simd;
use qdp_kernels::chains::ChainOverlaps;

use super::addresses::row_at;
use super::lanes::{Amplitudes, Lanes, MOST_LANES, Stored, Tiles, Wide};
use super::tasks::for_each;
use crate::array::{Stream, check_room};
use crate::backend::LoadedChain;
use crate::base::dtype::Precision;
use crate::base::error::Result;
use crate::compiler::Direction;
use crate::compiler::chains::{Chain, Site};
use crate::cpu::simd::vectorised;
use crate::cpu::workers::Workers;

/// A tensor of the second side is brought into lanes once for up to this many rows of the first.
const MOST_ROWS: usize = 64;
/// What the environments of those rows may take, in each direction, unless one row's take more.
const ENVIRONMENT_BYTES: [usize; 2] = [128 << 10, 8 << 20];
const ENTRY_BYTES: usize = 128;
/// A processor may be slow with subnormal numbers, so tiny environments are set to 0 once in this many sites.
const FLUSH_PERIOD: usize = 16;

pub(in crate::cpu) struct ChainOnCpu {
    sites: Vec<Site>,
    /// The entries of the largest tensor, of the widest environment, and of all the environments.
    largest: usize,
    square: usize,
    kept: usize,
    products: usize,
}

impl ChainOnCpu {
    pub fn new(chain: &Chain) -> Self {
        let (sites, square, kept) = (chain.sites.clone(), 1 << (2 * chain.bond_bits()), chain.environments());
        let largest = sites.iter().map(|site| site.size()).max().unwrap_or(0);
        Self { products: sites.iter().map(|site| site.products()).sum(), sites, largest, square, kept }
    }

    unsafe fn run_in<T: Wide>(&self, mut args: ChainOverlaps, direction: Direction) -> Result<()> {
        let (is_forward, mut steps) = (direction == Direction::Forward, [args.counts[1] as usize, 1]);
        // The lanes go across the longer side.
        let is_swapped = is_forward && args.counts[1] < args.counts[0].min(MOST_LANES as u32 * 4);
        if is_swapped {
            args.sides.reverse();
            args.counts.reverse();
            steps.reverse();
        }
        let ([first, second], each) =
            (args.counts.map(|count| count as usize), [self.square, self.kept][direction as usize]);
        let rows = (ENVIRONMENT_BYTES[direction as usize] / (ENTRY_BYTES * each)).clamp(1, MOST_ROWS).min(first);
        if each * ENTRY_BYTES > ENVIRONMENT_BYTES[1] {
            check_room((each + 2 * self.square + 3 * self.largest) * ENTRY_BYTES)?;
        }
        // Going back, one task makes all of a row's gradient, so that its terms are added in a fixed order.
        let height = if is_forward { rows } else { first };
        let (down, across) = (first.div_ceil(height), second.div_ceil(MOST_LANES));
        let cost = (height * self.products).saturating_mul(if is_forward { 2 } else { 5 });
        for_each(down * across, cost, |workers, index| {
            let (top, left) = (index % down * height, index / down * MOST_LANES);
            let right = second.min(left + MOST_LANES);
            let bottom = (top + height).min(if args.is_symmetric != 0 { right } else { first });
            let task = Task { chain: self, args: &args, workers, steps, is_swapped };
            // SAFETY: the caller's promise is passed on. Each task has its own entries, or its own rows of the gradient.
            vectorised!(workers, |simd| unsafe { task.run::<T, _>(simd, direction, top..bottom, left..right, rows) });
        })
    }
}

impl LoadedChain for ChainOnCpu {
    fn workspace_bytes(&self, _: [usize; 2], _: Precision, _: Direction, _: usize) -> usize {
        0
    }

    unsafe fn run(
        &self,
        args: ChainOverlaps,
        (precision, direction): (Precision, Direction),
        _: Range<u64>,
        _: Stream,
    ) -> Result<()> {
        // SAFETY: the caller's promise is passed on.
        unsafe {
            match precision {
                Precision::Float32 => self.run_in::<f32>(args, direction),
                Precision::Float64 => self.run_in::<f64>(args, direction),
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Task<'a> {
    chain: &'a ChainOnCpu,
    args: &'a ChainOverlaps,
    workers: Workers<'a>,
    /// How far apart the entries of each side's rows lie.
    steps: [usize; 2],
    is_swapped: bool,
}

type Row<'a, T> = &'a [Cell<Complex<T>>];

/// Some rows of the first side, with a row of the second in each lane.
struct Pairs<'a, T: Wide, S: Simd> {
    task: Task<'a>,
    simd: S,
    firsts: Vec<Row<'a, T>>,
    seconds: Vec<Row<'a, T>>,
    /// The tensor of the second side, and a product with it.
    tensor: Vec<Stored<T, S>>,
    product: Vec<Stored<T, S>>,
}

/// Runs a body with the numbers of a site's slices, lines and columns. Those of the usual narrow sites are constants.
macro_rules! with_sizes {
    ($site:expr, |$sizes:pat_param| $body:block) => {
        match $site.1.map(|bits| 1usize << bits) {
            [4, 1, 1] => with_sizes!([4, 1, 1], $sizes, $body),
            [slices, 2, 2] => with_sizes!([slices, 2, 2], $sizes, $body),
            [slices, 4, 4] => with_sizes!([slices, 4, 4], $sizes, $body),
            other => with_sizes!(other, $sizes, $body),
        }
    };
    ($given:expr, $sizes:pat_param, $body:block) => {{
        let $sizes: [usize; 3] = $given;
        $body
    }};
}

impl Task<'_> {
    #[inline(always)]
    unsafe fn run<T: Wide, S: Simd>(
        self,
        simd: S,
        direction: Direction,
        down: Range<usize>,
        across: Range<usize>,
        rows: usize,
    ) {
        let Self { args, chain, .. } = self;
        let zeros = |len| vec![Stored::<T, S>::zeroed(); if down.is_empty() { 0 } else { len }];
        let rows_at = |address, range: Range<usize>| {
            // SAFETY: the caller vouches for each array that this is given.
            range.map(|row| unsafe { row_at(address, row, args.length as usize) }).collect::<Vec<Row<T>>>()
        };
        let (tensor, product) = (zeros(chain.largest), zeros(chain.largest));
        let mut pairs = Pairs { task: self, simd, firsts: Vec::new(), seconds: Vec::new(), tensor, product };
        let (mut ends, is_backward) = ([(); 2].map(|()| zeros(rows * chain.square)), direction == Direction::Backward);
        let mut kept = zeros(if is_backward { rows * chain.kept } else { 0 });
        for left in across.clone().step_by(Lanes::<T, S>::LEN) {
            let columns = left..across.end.min(left + Lanes::<T, S>::LEN);
            let gradients = rows_at(args.gradient, columns.clone());
            gradients.iter().copied().flatten().for_each(|value| value.set(Complex::zeroed()));
            pairs.seconds = rows_at(args.sides[1], columns.clone());
            for top in down.clone().step_by(rows) {
                let lines = top..down.end.min(top + rows);
                pairs.firsts = rows_at(args.sides[0], lines.clone());
                let num_kept = pairs.contract(&mut ends, &mut kept);
                for (i, end) in lines.zip(&mut ends[0]) {
                    // SAFETY: as above.
                    unsafe {
                        match direction {
                            Direction::Forward => self.write(i, columns.clone(), Amplitudes::<T, S>::load(simd, *end)),
                            Direction::Backward => {
                                let seeds = &row_at::<Complex<T>>(args.entries, i, self.steps[0])[columns.clone()];
                                *end = in_lanes::<T, S>(seeds.iter().map(|seed| seed.get().conj()));
                            }
                        }
                    }
                }
                if is_backward {
                    pairs.go_back(&mut ends, &kept[..num_kept], &gradients);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn write<T: Wide, S: Simd>(self, i: usize, columns: Range<usize>, overlaps: Amplitudes<T, S>) {
        let squares = overlaps.real_product(overlaps, Lanes::zero(overlaps.re.0));
        let signed = |is_mirrored: bool| if is_mirrored == self.is_swapped { overlaps } else { overlaps.conj() };
        // SAFETY: the caller's promise is passed on.
        unsafe {
            if self.args.is_squared != 0 {
                self.write_values(i, columns, |lane, _| squares.lane(lane));
            } else {
                let both = [signed(false), signed(true)];
                self.write_values(i, columns, |lane, side| {
                    Complex::new(both[side].re.lane(lane), both[side].im.lane(lane))
                });
            }
        }
    }

    /// `value` takes a lane, and 0 for its own entry or 1 for the one across the diagonal.
    #[inline(always)]
    unsafe fn write_values<V>(self, i: usize, columns: Range<usize>, value: impl Fn(usize, usize) -> V) {
        let (Self { args, steps: [down, across], .. }, is_symmetric) = (self, self.args.is_symmetric != 0);
        // SAFETY: the caller vouches for the entries.
        let entries = unsafe { row_at::<V>(args.entries, 0, args.counts[0] as usize * args.counts[1] as usize) };
        let first = if is_symmetric { i.clamp(columns.start, columns.end) } else { columns.start };
        let lanes = first - columns.start..columns.len();
        if is_symmetric {
            lanes.clone().for_each(|lane| entries[(columns.start + lane) * down + i].set(value(lane, 1)));
        }
        if across == 1 {
            entries[i * down + first..].iter().zip(lanes).for_each(|(entry, lane)| entry.set(value(lane, 0)));
        } else {
            lanes.for_each(|lane| entries[i * down + (columns.start + lane) * across].set(value(lane, 0)));
        }
    }
}

impl<T: Wide, S: Simd> Pairs<'_, T, S> {
    #[inline(always)]
    fn bring_into_lanes(&mut self, site: Site) {
        for (lane, row) in self.seconds.iter().enumerate() {
            for (entry, value) in self.tensor.iter_mut().zip(&row[site.0..][..site.size()]) {
                set_lane::<T, S>(entry, lane, value.get());
            }
        }
    }

    /// Leaves the overlaps at the start of `ends[0]`. If `kept` has room, it gets the environments before each site, and
    /// their entries are counted.
    #[inline(always)]
    fn contract(&mut self, ends: &mut [Vec<Stored<T, S>>; 2], kept: &mut Tiles<T, S>) -> usize {
        let (simd, rows, mut num_kept) = (self.simd, self.firsts.len(), 0);
        ends[0][..rows].fill([Lanes::<T, S>::ones_in(simd, u32::MAX).1, Lanes::<T, S>::zero(simd).1]);
        for (number, &site) in self.task.chain.sites.iter().enumerate() {
            if self.task.workers.is_stopped() {
                return 0;
            }
            self.bring_into_lanes(site);
            let [environments, nexts] = &mut *ends;
            if !kept.is_empty() {
                let len = rows << (2 * site.1[1]);
                kept[num_kept..][..len].copy_from_slice(&environments[..len]);
                num_kept += len;
            }
            with_sizes!(site, |[slices, left, right]| {
                let (size, square) = (left * right, right * right);
                let (second, product) = (&self.tensor[..slices * size], &mut self.product[..slices * size]);
                let (environments, nexts) = (&environments[..rows * left * left], &mut nexts[..rows * square]);
                for row in 0..rows {
                    let first = Conjugated(&self.firsts[row][site.0..][..slices * size]);
                    let environment = &environments[row * left * left..][..left * left];
                    if size == 1 {
                        nexts[row] =
                            Amplitudes::<T, S>::load(simd, environment[0]).times(dot(simd, first, second)).stored();
                        continue;
                    }
                    for slice in 0..slices {
                        let (own, out) = (&second[slice * size..], &mut product[slice * size..]);
                        multiply::<T, S>(
                            simd,
                            [left, right, left],
                            (environment, [left, 1]),
                            (own, [right, 1]),
                            out,
                            false,
                        );
                    }
                    let (sizes, next) = ([right, right, slices * left], &mut nexts[row * square..]);
                    multiply::<T, S>(simd, sizes, (&*product, [right, 1]), (first, [right, 1]), next, false);
                }
            });
            ends.swap(0, 1);
            flush::<T, S>(simd, &mut ends[0][..rows << (2 * site.1[2])], number);
        }
        num_kept
    }

    /// Takes the derivatives by the overlaps, at the start of `ends[0]`, back through the sites.
    #[inline(always)]
    fn go_back(&mut self, ends: &mut [Vec<Stored<T, S>>; 2], mut kept: &Tiles<T, S>, gradients: &[Row<T>]) {
        let (simd, rows, mut sums) = (self.simd, self.firsts.len(), self.tensor.clone());
        for (number, &site) in self.task.chain.sites.iter().enumerate().rev() {
            if self.task.workers.is_stopped() {
                return;
            }
            self.bring_into_lanes(site);
            let ((earlier, environments), [afters, befores]) =
                (kept.split_at(kept.len() - (rows << (2 * site.1[1]))), &mut *ends);
            with_sizes!(site, |[slices, left, right]| {
                let (size, square) = (left * right, left * left);
                let (second, product) = (&self.tensor[..slices * size], &mut self.product[..slices * size]);
                let sums = &mut sums[..slices * size];
                sums.fill(Zeroable::zeroed());
                for row in 0..rows {
                    let (first, before) =
                        (Conjugated(&self.firsts[row][site.0..][..slices * size]), &mut befores[row * square..]);
                    let (environment, after) = (&environments[row * square..], &afters[row * right * right..]);
                    multiply::<T, S>(
                        simd,
                        [slices * left, right, right],
                        (first, [1, right]),
                        (after, [1, right]),
                        product,
                        false,
                    );
                    for slice in 0..slices {
                        let (own, back, sum) =
                            (&second[slice * size..], &product[slice * size..], &mut sums[slice * size..]);
                        multiply::<T, S>(
                            simd,
                            [left, left, right],
                            (own, [1, right]),
                            (back, [1, right]),
                            before,
                            slice > 0,
                        );
                        multiply::<T, S>(
                            simd,
                            [left, right, left],
                            (environment, [1, left]),
                            (back, [right, 1]),
                            sum,
                            true,
                        );
                    }
                }
            });
            for (lane, row) in gradients.iter().enumerate() {
                for (total, sum) in row[site.0..][..site.size()].iter().zip(&sums) {
                    let parts: &[T] = bytemuck::cast_slice(sum);
                    total.set(total.get() + Complex::new(parts[lane], -parts[Lanes::<T, S>::LEN + lane]));
                }
            }
            ends.swap(0, 1);
            kept = earlier;
            flush::<T, S>(simd, &mut ends[0][..rows << (2 * site.1[1])], number);
        }
    }
}

#[inline(always)]
fn dot<T: Wide, S: Simd>(simd: S, first: Conjugated<T>, second: &Tiles<T, S>) -> Amplitudes<T, S> {
    let mut sum = [Zeroable::zeroed()];
    multiply::<T, S>(simd, [1, 1, second.len()], (second, [1, 0]), (first, [1, 0]), &mut sum, false);
    Amplitudes::load(simd, sum[0])
}

#[inline(always)]
fn set_lane<T: Wide, S: Simd>(entry: &mut Stored<T, S>, lane: usize, value: Complex<T>) {
    let parts: &mut [T] = bytemuck::cast_slice_mut(entry);
    (parts[lane], parts[Lanes::<T, S>::LEN + lane]) = (value.re, value.im);
}

#[inline(always)]
fn in_lanes<T: Wide, S: Simd>(values: impl Iterator<Item = Complex<T>>) -> Stored<T, S> {
    let mut entry = Zeroable::zeroed();
    values.enumerate().for_each(|(lane, value)| set_lane::<T, S>(&mut entry, lane, value));
    entry
}

/// Rounds to multiples of a number whose square underflows, which is still far from being subnormal.
#[inline(always)]
fn flush<T: Wide, S: Simd>(simd: S, entries: &mut Tiles<T, S>, site: usize) {
    if site % FLUSH_PERIOD == FLUSH_PERIOD - 1 {
        let tiny = Lanes::<T, S>::from_fn(simd, |_| T::min_positive_value().sqrt());
        for part in entries.as_flattened_mut() {
            *part = (Lanes(simd, *part) + tiny - tiny).1;
        }
    }
}

/// The entries of a matrix in a product.
trait Operand<T: Wide, S: Simd>: Copy {
    fn len(self) -> usize;

    /// # Safety
    /// The index must be below the length.
    unsafe fn at(self, simd: S, index: usize) -> Amplitudes<T, S>;
}

impl<T: Wide, S: Simd> Operand<T, S> for &Tiles<T, S> {
    #[inline(always)]
    fn len(self) -> usize {
        <[_]>::len(self)
    }

    #[inline(always)]
    unsafe fn at(self, simd: S, index: usize) -> Amplitudes<T, S> {
        // SAFETY: the caller vouches for the index.
        Amplitudes::load(simd, unsafe { *self.get_unchecked(index) })
    }
}

/// A tensor of a row of the first side, which all lanes share.
#[derive(Clone, Copy)]
struct Conjugated<'a, T>(Row<'a, T>);

impl<T: Wide, S: Simd> Operand<T, S> for Conjugated<'_, T> {
    #[inline(always)]
    fn len(self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    unsafe fn at(self, simd: S, index: usize) -> Amplitudes<T, S> {
        // SAFETY: the caller vouches for the index.
        let value = unsafe { self.0.get_unchecked(index) }.get();
        Amplitudes { re: Lanes::from_fn(simd, |_| value.re), im: Lanes::from_fn(simd, |_| value.im) }.conj()
    }
}

/// Writes or adds each entry (p, q) of the sum over k of x(k, p) y(k, q). `sizes` are the numbers of p, q and k, which are
/// powers of two. Each factor comes with its steps for k and for its own index.
#[inline(always)]
fn multiply<T: Wide, S: Simd>(
    simd: S,
    sizes: [usize; 3],
    x: (impl Operand<T, S>, [usize; 2]),
    y: (impl Operand<T, S>, [usize; 2]),
    out: &mut Tiles<T, S>,
    adds: bool,
) {
    match sizes {
        // Only AVX-512 has the registers for this.
        [(2..), (4..), _] if size_of::<T::Vector<S>>() == 64 => {
            multiply_in_blocks::<T, S, 2, 4>(simd, sizes, x, y, out, adds)
        }
        [(2..), (2..), _] => multiply_in_blocks::<T, S, 2, 2>(simd, sizes, x, y, out, adds),
        _ => multiply_in_blocks::<T, S, 1, 1>(simd, sizes, x, y, out, adds),
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain loops over constant ranges are unrolled into registers")]
fn multiply_in_blocks<T: Wide, S: Simd, const P: usize, const Q: usize>(
    simd: S,
    [height, width, depth]: [usize; 3],
    (x, x_steps): (impl Operand<T, S>, [usize; 2]),
    (y, y_steps): (impl Operand<T, S>, [usize; 2]),
    out: &mut Tiles<T, S>,
    adds: bool,
) {
    let last = |[of_k, of_own]: [usize; 2], size: usize| (depth - 1) * of_k + (size - 1) * of_own;
    assert!(last(x_steps, height) < x.len() && last(y_steps, width) < y.len());
    let out = &mut out[..height * width];
    for top in (0..height / P).map(|block| block * P) {
        for left in (0..width / Q).map(|block| block * Q) {
            let mut sums = [[Amplitudes::<T, S>::load(simd, Zeroable::zeroed()); Q]; P];
            if adds {
                for index in 0..P * Q {
                    sums[index / Q][index % Q] =
                        Amplitudes::load(simd, out[(top + index / Q) * width + left + index % Q]);
                }
            }
            for k in 0..depth {
                for q in 0..Q {
                    for p in 0..P {
                        // SAFETY: the last index of each factor was checked.
                        let (a, b) = unsafe {
                            (
                                x.at(simd, k * x_steps[0] + (top + p) * x_steps[1]),
                                y.at(simd, k * y_steps[0] + (left + q) * y_steps[1]),
                            )
                        };
                        sums[p][q] = a.mul_add(b, sums[p][q]);
                    }
                }
            }
            for index in 0..P * Q {
                out[(top + index / Q) * width + left + index % Q] = sums[index / Q][index % Q].stored();
            }
        }
    }
}
