//! How long a call on host arrays would take on this machine's CPU or on a card, so that the quicker can be chosen.

use super::error::Result;
use super::threads::pool;

/// What is known of a GPU before it is opened.
#[derive(Debug, Clone, Copy)]
pub struct Card {
    /// Each takes about as long over a state as one core of a CPU.
    pub multiprocessors: usize,
    /// How many times as fast float32 is as float64.
    pub double_ratio: usize,
}

/// The card on which a GPU's rates were measured.
const H100: Card = Card { multiprocessors: 132, double_ratio: 2 };
/// Threads share caches, memory and often cores, so their gain is only this power of their number.
const POWER_OF_THREADS: f64 = 0.55;
const NS_TO_WAKE_THREADS: f64 = 8e4;
/// Copying a byte to or from a GPU, through the host's buffers.
pub(crate) const NS_PER_COPIED_BYTE: f64 = 0.2;

/// The time that some work takes, roughly, in nanoseconds: on one core with AVX-512, or else on a whole H100.
#[derive(Debug, Clone, Copy)]
pub struct Estimate {
    /// What neither more threads nor a larger card would shorten.
    pub(crate) fixed: f64,
    /// The rest, in float32 and in float64.
    pub(crate) shared: [f64; 2],
    /// The most threads or multiprocessors that can share it.
    pub(crate) pieces: f64,
}

impl Estimate {
    /// The time that an estimate for the CPU comes to, with this process's threads.
    pub fn on_cpu(&self) -> Result<f64> {
        let alone = self.shared[0] + self.shared[1];
        if alone <= NS_TO_WAKE_THREADS {
            return Ok(self.fixed + alone);
        }
        Ok(self.on_threads(pool()?.current_num_threads()))
    }

    fn on_threads(&self, threads: usize) -> f64 {
        let alone = self.shared[0] + self.shared[1];
        let gain = self.pieces.min(threads as f64).max(1.0).powf(POWER_OF_THREADS);
        self.fixed + alone.min(NS_TO_WAKE_THREADS + alone / gain)
    }

    /// The time that an estimate for a GPU comes to on this card.
    pub fn on(&self, card: Card) -> f64 {
        let of_doubles = self.shared[1] * card.double_ratio as f64 / H100.double_ratio as f64;
        let busy = self.pieces.min(card.multiprocessors as f64).max(1.0);
        self.fixed + (self.shared[0] + of_doubles) * H100.multiprocessors as f64 / busy
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORK: Estimate = Estimate { fixed: 1e5, shared: [1e6, 2e6], pieces: f64::INFINITY };

    #[test]
    fn a_card_scales_each_precision_by_its_own_rate() {
        assert_eq!(WORK.on(H100), 3.1e6);
        assert_eq!(WORK.on(Card { multiprocessors: 66, double_ratio: 64 }), 1e5 + 2.0 * (1e6 + 64e6));
    }

    #[test]
    fn work_is_shared_only_as_far_as_it_has_pieces() {
        let whole = Estimate { pieces: 1.0, ..WORK };
        assert_eq!(whole.on(H100), 1e5 + 132.0 * 3e6);
        assert_eq!(whole.on_threads(16), WORK.on_threads(1));
        assert!(WORK.on_threads(16) < WORK.on_threads(1) / 3.0);
    }
}
