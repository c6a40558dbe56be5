// A pass that only measures words of Z. It needs no tile, so it reads the states in order, as fast as memory gives them.
//
// A warp takes 32 windows of neighbouring amplitudes. The Walsh transform of a window's probabilities has its share of
// every word, but for a sign.
#pragma once
#include "../sums.cuh"
#include "window.cuh"

constexpr u32 DIAGONAL_THREADS = 256;

template <typename Real>
struct WarpOfWindows {
  static constexpr u32 BITS = WINDOW_BITS + WARP_BITS, PAIRS = WINDOW / 2, PITCH = 34;
  using Pair = Pack<Complex<Real>, 2>;
  const TableAddresses& tables;
  const CircuitPass& args;
  const u32 lane = threadIdx.x % 32;
  // The number of its first amplitude among those of all the rows, and how many it has.
  const u64 first = thread_number() >> WARP_BITS << BITS;
  u32 count;
  Pair pairs[PAIRS];

  INLINE WarpOfWindows(const WithTables<CircuitPass>& all) : tables(all.tables), args(all.args) {
    count = u32(min(max(args.count << args.num_qubits, first) - first, 1ull << BITS));
    for_each_pair([&](u32 i, u32 at) { pairs[i] = *pair_of(args.states[0], at); });
  }

  // Calls visit(i, its first amplitude) for each of this thread's pairs.
  template <typename Visit>
  INLINE void for_each_pair(Visit visit) const {
#pragma unroll
    for (u32 i = 0; i < PAIRS; i++) {
      if (2 * (32 * i + lane) < count) visit(i, 2 * (32 * i + lane));
    }
  }

  INLINE Pair* pair_of(void* states, u32 at) const {
    return reinterpret_cast<Pair*>(static_cast<Complex<Real>*>(states) + first + at);
  }

  INLINE Real& shared(u32 place, u32 window) const {
    __shared__ Real all[DIAGONAL_THREADS / 32][WINDOW][PITCH];
    return all[threadIdx.x / 32][place][window];
  }

  INLINE void transform_own_window() const {
    Real values[WINDOW];
    EACH_IN_WINDOW(i) values[i] = shared(i, lane);
    walsh_transform(values);
    EACH_IN_WINDOW(i) shared(i, lane) = values[i];
    __syncwarp();
  }

  INLINE const Real* table_of(u32 window) const {
    return static_cast<const Real*>(args.table) + (first + window * WINDOW >> args.num_qubits) * args.num_entries;
  }

  INLINE u32 mask_of(u32 word) const { return u32(tables.word_keys[args.first_sum + word]); }

  INLINE Real with_sign(Real value, u32 mask, u32 window) const {
    return __popc(mask & (u32(first) + window * WINDOW)) & 1 ? -value : value;
  }
};

template <typename Real>
INLINE void circuit_diagonal_pass(const WithTables<CircuitPass>& all) {
  const WarpOfWindows<Real> warp(all);
  const CircuitPass& args = all.args;
  warp.for_each_pair([&](u32 i, u32 at) {
#pragma unroll
    for (u32 own = 0; own < 2; own++) {
      const Complex<Real> amplitude = warp.pairs[i].values[own];
      warp.shared(at % WINDOW + own, at / WINDOW) = fma(amplitude.re, amplitude.re, amplitude.im * amplitude.im);
    }
  });
  __syncwarp();
  if (warp.lane * WINDOW >= warp.count) EACH_IN_WINDOW(i) warp.shared(i, warp.lane) = 0;
  warp.transform_own_window();
  // Each sum is over a row, or over the whole warp.
  const u32 bits = min(args.num_qubits, warp.BITS), windows = 1 << bits - WINDOW_BITS;
  Real* sums = static_cast<Real*>(args.sums) + (warp.first >> bits) * args.num_sums;
#pragma unroll 1
  for (u32 at = warp.lane; at < (warp.count >> bits) * args.num_sums; at += 32) {
    const u32 from = at / args.num_sums * windows, mask = warp.mask_of(at % args.num_sums);
    Real sum = 0;
#pragma unroll 4
    for (u32 window = from; window < from + windows; window++) {
      sum += warp.with_sign(warp.shared(mask % WINDOW, window), mask, window);
    }
    sums[at] = sum * *warp.table_of(from);
  }
}

// Writes the gradient by the states, which is each amplitude times twice the signed sum of that by the words.
template <typename Real>
INLINE void circuit_diagonal_pass_backward(const WithTables<CircuitPass>& all) {
  const WarpOfWindows<Real> warp(all);
  const CircuitPass& args = all.args;
  EACH_IN_WINDOW(i) warp.shared(i, warp.lane) = 0;
  if (warp.lane * WINDOW < warp.count) {
    const Real *table = warp.table_of(warp.lane), twice = 2 * *table;
#pragma unroll 4
    for (u32 word = 0; word < args.num_sums; word++) {
      const u32 mask = warp.mask_of(word);
      warp.shared(mask % WINDOW, warp.lane) += warp.with_sign(twice * table[1 + args.first_sum + word], mask, warp.lane);
    }
  }
  warp.transform_own_window();
  warp.for_each_pair([&](u32 i, u32 at) {
    const auto times = [&](u32 own) { return warp.pairs[i].values[own] * warp.shared(at % WINDOW + own, at / WINDOW); };
    *warp.pair_of(args.adjoints[1], at) = {{times(0), times(1)}};
  });
}
