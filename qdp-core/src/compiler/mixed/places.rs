//! The part of `emit` that places a tile's values in a block's shared memory, or in a core's cache.
//!
//! Each bit of an index in the tile makes a step in *place*. The steps of the higher bits also flip some of the lowest,
//! which choose a bank of shared memory, so that the threads of a warp reach different banks in every stage.

use qdp_kernels::args::MAX_QUBITS;
use qdp_kernels::circuit::{WARP_BITS, WINDOW_BITS};
use qdp_kernels::mixed::{MOST_WINDOWS_BITS, TransferStage, WordPlace};

use super::ops::{Digit, mask_of};
use super::schedule::Stage;
use crate::base::random::hash;
use crate::compiler::span::{Span, combine, parities};

const MOST_SEARCHED_STAGES: usize = 32;
const MIXINGS_TRIED: u64 = 256;

pub(super) struct Places {
    /// The step in address for each bit of an index in a tile, and then for each bit of a tile's number.
    pub basis: [u32; MAX_QUBITS],
    /// Past the tile's own bits, these are for the number of a short row in its block.
    pub steps: [u32; 16],
    tile_bits: usize,
    bank_bits: usize,
}

impl Places {
    pub fn new(tile: u32, address_bits: usize, bank_bits: usize, stages: &[Stage]) -> Self {
        let (within, beyond): (Vec<u32>, Vec<u32>) =
            (0..address_bits).map(|bit| 1 << bit).partition(|unit| unit & tile != 0);
        let basis = std::array::from_fn(|bit| within.iter().chain(&beyond).nth(bit).copied().unwrap_or(0));
        let drawn = |draw: u64| {
            let banks = |bit: usize| if bit < bank_bits { 0 } else { hash(draw, bit as u64) as u32 % (1 << bank_bits) };
            Self { basis, steps: std::array::from_fn(|bit| 1 << bit | banks(bit)), tile_bits: within.len(), bank_bits }
        };
        let mut windows: Vec<_> = stages.iter().map(|stage| &stage.digits).take(MOST_SEARCHED_STAGES).collect();
        windows.sort_unstable();
        windows.dedup();
        let (mut best, mut fewest) = (drawn(0), usize::MAX);
        for places in (0..MIXINGS_TRIED).map(drawn) {
            let banks = |digits| {
                Span::of(
                    places
                        .steps_of(&places.bits_of_windows(digits))
                        .take(bank_bits)
                        .map(|step| step % (1 << bank_bits)),
                )
            };
            let conflicts = windows.iter().map(|digits| (1 << (bank_bits - banks(digits).dimension())) - 1).sum();
            if conflicts < fewest {
                (best, fewest) = (places, conflicts);
            }
            if fewest == 0 {
                break;
            }
        }
        best
    }

    /// The step in place for some bits of an address in the tile.
    pub fn of(&self, address: u32) -> u32 {
        combine(&self.steps[..self.tile_bits], parities(&self.basis[..self.tile_bits], address))
    }

    pub fn of_word(&self, address: u32) -> WordPlace {
        WordPlace { tile: parities(&self.basis[self.tile_bits..], address), place: self.of(address) }
    }

    /// The bit of an address for each bit of a window's number. Neighbouring threads get the bits of a third digit, and
    /// then those that lead to different banks.
    fn bits_of_windows(&self, digits: &[Digit]) -> Vec<u8> {
        let (third, own) = (digits[2..].as_flattened(), mask_of(digits));
        let bank = |bit: &u8| self.of(1 << bit) % (1 << self.bank_bits);
        let mut banks = Span::of(third.iter().map(bank));
        let others = self.basis[..self.tile_bits].iter().filter(|&unit| unit & own == 0).map(|unit| unit.ilog2() as u8);
        let (near, far): (Vec<_>, Vec<_>) = others.partition(|bit| banks.insert(bank(bit)));
        [third, &near, &far].concat()
    }

    /// The step in place for each bit of a window's number in its block.
    fn steps_of(&self, bits: &[u8]) -> impl Iterator<Item = u32> {
        bits.iter().map(|bit| self.of(1 << bit)).chain(self.steps[self.tile_bits..].iter().copied())
    }

    /// The kernels' table, as yet without its ops.
    pub fn stage(&self, digits: &[Digit]) -> TransferStage {
        let (window, others) = (&digits.as_flattened()[..WINDOW_BITS], self.bits_of_windows(digits));
        let steps: Vec<_> = self.steps_of(&others).take(MOST_WINDOWS_BITS).collect();
        TransferStage {
            directions: std::array::from_fn(|bit| self.of(1 << window[bit]) as u16),
            address_bits: std::array::from_fn(|at| window.iter().chain(&others).nth(at).copied().unwrap_or(0)),
            bases: [0, WARP_BITS]
                .map(|shift| std::array::from_fn(|part| combine(&steps, (part as u32) << shift) as u16)),
            ..TransferStage::default()
        }
    }
}
