//! The Walsh-Hadamard transform, in place and without its factor of 2^(-n/2).

use num_complex::Complex;
use pulp::Simd;

use super::simd::{Pack, Real, vectorised};
use super::workers::{TASK, Workers};

/// A block of amplitudes stays in the nearest cache while its bits are transformed.
pub(super) const BLOCK_BITS: usize = 12;
pub(super) const BLOCK: usize = 1 << BLOCK_BITS;

/// Bits transformed in one pass. More would take more ways than a cache has.
const PASS_BITS: usize = 3;

/// Transforms `bits` bits of `states`, which is one state or at most a block of several.
/// `prepare(offset, block)` is first called on each block, just before that is needed.
pub(super) fn transform<T: Real>(
    workers: Workers,
    states: &mut [Complex<T>],
    bits: usize,
    prepare: &(dyn Fn(usize, &mut [Complex<T>]) + Sync),
) {
    descend(workers, 0, states, bits, prepare);
}

/// Depth first, so that each level of cache serves the passes that fit in it.
fn descend<T: Real>(
    workers: Workers,
    offset: usize,
    states: &mut [Complex<T>],
    bits: usize,
    prepare: &(dyn Fn(usize, &mut [Complex<T>]) + Sync),
) {
    if bits <= BLOCK_BITS {
        prepare(offset, states);
        return vectorised!(workers, |simd| transform_block(simd, states, bits));
    }
    let pass_bits = PASS_BITS.min(bits - BLOCK_BITS);
    workers.for_each(states, 1 << (bits - pass_bits), |start, part| {
        descend(workers, offset + start, part, bits - pass_bits, prepare);
    });
    match pass_bits {
        1 => share_pass::<T, 2>(workers, equal_parts(states)),
        2 => share_pass::<T, 4>(workers, equal_parts(states)),
        _ => share_pass::<T, 8>(workers, equal_parts(states)),
    }
}

fn share_pass<T: Real, const RADIX: usize>(workers: Workers, mut parts: [&mut [Complex<T>]; RADIX]) {
    let len = parts[0].len();
    if len * RADIX <= TASK {
        return vectorised!(workers, |simd| butterflies(simd, parts));
    }
    let halves = parts.each_mut().map(|part| part.split_off_mut(..len / 2).unwrap_or_default());
    workers.join(|| share_pass(workers, halves), || share_pass(workers, parts));
}

#[inline(always)]
fn transform_block<T: Real, S: Simd>(simd: S, block: &mut [Complex<T>], bits: usize) {
    Pack::update(
        simd,
        block,
        false,
        #[inline(always)]
        |_, mut pack| {
            for bit in 0..Pack::<T, S>::BITS {
                if bit < bits {
                    pack = pack.butterfly(bit);
                }
            }
            pack
        },
    );
    for bit in (Pack::<T, S>::BITS..bits).step_by(PASS_BITS) {
        match bits - bit {
            1 => pass::<T, S, 2>(simd, block, bit),
            2 => pass::<T, S, 4>(simd, block, bit),
            _ => pass::<T, S, 8>(simd, block, bit),
        }
    }
}

#[inline(always)]
fn pass<T: Real, S: Simd, const RADIX: usize>(simd: S, block: &mut [Complex<T>], first_bit: usize) {
    for group in block.chunks_mut(RADIX << first_bit) {
        butterflies::<T, S, RADIX>(simd, equal_parts(group));
    }
}

#[inline(always)]
fn equal_parts<I, const COUNT: usize>(mut items: &mut [I]) -> [&mut [I]; COUNT] {
    let len = items.len() / COUNT;
    std::array::from_fn(|_| items.split_off_mut(..len).unwrap_or_default())
}

/// Transforms the bits that tell the parts from each other.
#[inline(always)]
fn butterflies<T: Real, S: Simd, const RADIX: usize>(simd: S, parts: [&mut [Complex<T>]; RADIX]) {
    let len = Pack::<T, S>::LEN;
    for offset in (0..parts[0].len() / len).map(|index| index * len) {
        let mut packs = [Pack::load(simd, &parts[0][offset..]); RADIX];
        for index in 1..RADIX {
            packs[index] = Pack::load(simd, &parts[index][offset..]);
        }
        for bit in 0..RADIX.ilog2() {
            for lower in 0..RADIX {
                let upper = lower | 1 << bit;
                if lower != upper {
                    (packs[lower], packs[upper]) = (packs[lower] + packs[upper], packs[lower] - packs[upper]);
                }
            }
        }
        for index in 0..RADIX {
            packs[index].store(&mut parts[index][offset..]);
        }
    }
}
