// Folding applies the Hadamard transform to a few bits outside the tile, with no exchange between blocks: each block
// sums over all values h of those bits itself. Relative to h = 0, the term for h is a product of two factors. One
// depends on h and on the tile's lowest bits, and is tabulated; the other depends on h and on the remaining bits. So
// the sums are a matrix product.
#pragma once
#include "halves.cuh"
#include "phases.cuh"

// Tensor cores take eight values of h at a time, so they fold three bits or more.
enum class Folding { None, InEachThread, OnTensorCores };

template <typename Tile, Sines SINES, Folding FOLDING>
struct Fold {
  static constexpr u32 MOST_FOLDED_BITS = FOLDING == Folding::OnTensorCores ? 5 : 4;
  using Real = typename Tile::Real;
  using Turn = Turns<Real>;
  using Steps = Turn[MOST_FOLDED_BITS];
  static constexpr u32 R = Tile::R, L = Tile::L, HELD = Tile::HELD;
  static constexpr bool ON_TENSOR_CORES = HAS_WIDE_PRODUCT && FOLDING == Folding::OnTensorCores;
  static_assert(!ON_TENSOR_CORES || HELD == 32);

  const Phases<Tile, SINES, false>& phases;
  const u32 bits = phases.args.pass.folded_bits;

  // Call this before the phases' `fix`.
  INLINE void tabulate() const {
    if constexpr (ON_TENSOR_CORES) {
      // An entry is one lane's share of a right operand, whose eight real columns are the parts of four complex ones.
      for (u32 entry = threadIdx.x; entry < 32u << bits; entry += Tile::THREADS) {
        const u32 h = entry % 4 + entry / 256 * 8, slots = entry / 32 % 8 | entry / 8 % 4 << R;
        Halves parts[2];
#pragma unroll
        for (u32 i = 0; i < 2; i++) {
          const Complex<Real> factor = tabulated(h + 4 * i, slots);
          parts[i] = entry & 4 ? Halves(factor.im, factor.re) : Halves(factor.re, -factor.im);
        }
        reinterpret_cast<uint4*>(phases.fold_table())[entry] = {parts[0].rounded, parts[1].rounded, parts[0].correction,
                                                                parts[1].correction};
      }
    } else {
      for (u32 entry = threadIdx.x; entry < low_mask(bits) << R; entry += Tile::THREADS) {
        store(phases.fold_table() + entry, tabulated((entry >> R) + 1, entry % HELD));
      }
    }
  }

  // Sets the tile to the sums. The diagonal for h = 0 must be applied next.
  INLINE void sum(Tile& tile) const {
    if constexpr (ON_TENSOR_CORES) sum_on_tensor_cores(tile);
    else sum_in_each_thread(tile);
  }

 private:
  INLINE Turn term(u32 slot, u32 folded_bit) const { return phases.terms_of(0)[term_index(slot, L + folded_bit)]; }

  // The phase from the pairs within h, and from the pairs between h and the low slots that are set in `slots`.
  INLINE Complex<Real> tabulated(u32 h, u32 slots) const {
    Turn phase = 0;
#pragma unroll 1
    for (u32 f = 0; f < bits; f++) {
      if (!(h >> f & 1)) continue;
#pragma unroll
      for (u32 j = 0; j < (ON_TENSOR_CORES ? R + 2 : R); j++) phase += (slots >> j & 1) * term(j, f);
      for (u32 g = 0; g < f; g++) phase += (h >> g & 1) * term(L + g, f);
    }
    return unit<Sines::Precise>(phases.coupling() * phase);
  }

  // What each bit of h adds to the phase of this thread's first amplitude, with the transform's sign.
  INLINE void find_steps(Steps& steps, u32 thread) const {
    constexpr Turn HALF = Turn(1) << (8 * sizeof(Turn) - 1);
    const Turn* fields = phases.fields_of(0, phases.place.fixed & ~low_mask(bits));
#pragma unroll
    for (u32 f = 0; f < MOST_FOLDED_BITS; f++) {
      if (f >= bits) break;
      Turn coupled = 0;
#pragma unroll
      for (u32 j = 0; j < L; j++) coupled += phases.value(thread << R >> j) * term(j, f);
      steps[f] = phases.rise() * (fields[L + f] + phases.pair_sign() * coupled) + (phases.place.fixed >> f & 1) * HALF;
    }
  }

  INLINE static Turn phase_of(u32 h, const Steps& steps) {
    Turn phase = 0;
#pragma unroll
    for (u32 f = 0; f < MOST_FOLDED_BITS; f++) phase += (h >> f & 1) * steps[f];
    return phase;
  }

  INLINE void sum_in_each_thread(Tile& tile) const {
    Steps steps = {};
    find_steps(steps, threadIdx.x);
#pragma unroll
    for (int i = 0; i < HELD; i++) tile.values[i] = {1, 0};
    using Factors = Pack<Complex<Real>>;
    const Factors* table = reinterpret_cast<const Factors*>(phases.fold_table());
#pragma unroll 1
    for (u32 h = 1; h >> bits == 0; h++, table += HELD / Factors::SIZE) {
      const Complex<Real> of_thread = unit<SINES>(phase_of(h, steps));
#pragma unroll
      for (int i = 0; i < HELD; i += Factors::SIZE) {
        const Factors factors = table[i / Factors::SIZE];
#pragma unroll
        for (int j = 0; j < Factors::SIZE; j++) {
          tile.values[i + j] = multiply_add(of_thread, factors.values[j], tile.values[i + j]);
        }
      }
    }
  }

  // The product's columns are the window's lowest three bits and the thread's lowest two. Its rows are all the other
  // bits, so that each sum comes out in the thread that holds it. One product covers eight values of h.
  INLINE void sum_on_tensor_cores(Tile& tile) const {
    Steps steps = {}, of_bit[2] = {};
    find_steps(steps, threadIdx.x & ~3u);
#pragma unroll
    for (u32 f = 0; f < MOST_FOLDED_BITS; f++) {
      if (f < bits) of_bit[0][f] = phases.coupling() * term(3, f), of_bit[1][f] = phases.coupling() * term(4, f);
    }
#pragma unroll
    for (u32 i = 0; i < HELD; i++) tile.values[i] = {};
#pragma unroll
    for (u32 first = 0; first < 1 << MOST_FOLDED_BITS; first += 8) {
      if (first && first >> bits) break;
      Halves left[2][4];
#pragma unroll
      for (u32 i = 0; i < 8; i++) {
        const u32 h = first + threadIdx.x % 4 + (i & 2) * 2;
        const Complex<Real> factor =
            unit<SINES>(phase_of(h, steps) + i % 2 * phase_of(h, of_bit[0]) + i / 4 * phase_of(h, of_bit[1]));
        left[i / 4][i % 4] = Halves(factor.re, factor.im);
      }
#pragma unroll
      for (u32 column = 0; column < 8; column++) {
        const uint4 right =
            reinterpret_cast<const uint4*>(phases.fold_table())[(first + column) * 32 + threadIdx.x % 32];
#pragma unroll
        for (u32 i = 0; i < 2; i++) {
          add_wide_product(tile.values[16 * i + column], tile.values[16 * i + 8 + column], left[i], right);
        }
      }
    }
  }
};
