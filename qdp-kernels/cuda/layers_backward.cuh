// The layers family's gradient. A backward pass undoes layers in the way that a forward pass applies them. Once a
// diagonal is undone, the gradient by each amplitude's phase is Im(gradient conj(state before that diagonal)). The
// diagonal's sensitivities are sums of that: over the amplitudes where one qubit is 1, over those where two are, and
// over all.
#pragma once
#include "layers.cuh"

// Takes the gradient by each amplitude's phase in `sums`, laid out like a tile in this window. Sums it into
// sensitivities[row][tile][term], replacing what is there unless it `adds`. The terms are in qubit order, and the sum
// over all amplitudes is last.
template <typename Tile, u32 WINDOW>
INLINE void write_sensitivities(typename Tile::Real (&sums)[Tile::HELD], const Layers& args,
                                const Placement<Tile::R, Tile::L>& place, bool adds) {
  using Real = typename Tile::Real;
  constexpr u32 R = Tile::R, L = Tile::L, HELD = Tile::HELD, THREADS = Tile::THREADS;
  // Each place comes to hold the sum over all places whose set bits include its own.
#pragma unroll
  for (u32 bit = 1; bit < HELD; bit *= 2) {
#pragma unroll
    for (u32 i = 0; i < HELD; i++) {
      if (!(i & bit)) sums[i] += sums[i | bit];
    }
  }
  // A term has at most two qubits, so only places with at most two bits set are needed.
  const auto is_needed = [](u32 i) { return (i & (i - 1) & ((i & (i - 1)) - 1)) == 0; };
  const u32 thread_bits = place.row_bits - R;
#pragma unroll 1
  for (u32 bit = 1; bit < 1u << min(thread_bits, 5u); bit *= 2) {
#pragma unroll
    for (u32 i = 0; i < HELD; i++) {
      if (!is_needed(i)) continue;
      const Real other = from_lane_xor(sums[i], bit);
      if (!(threadIdx.x & bit)) sums[i] += other;
    }
  }
  Real* of_thread = shared_memory<Real>();
  __syncthreads();
#pragma unroll
  for (u32 i = 0; i < HELD; i++) {
    if (is_needed(i)) of_thread[i * (THREADS + 1) + threadIdx.x] = sums[i];
  }
  __syncthreads();

  const u32 n = place.n, terms = term_index(0, n) + 1, fixed_bits = max(n, L) - L;
  for_each_term<THREADS>(terms, [&](u32 j, u32 k, u32 first_row, u32 step) {
    const u32 slots = Tile::by_holder(WINDOW, k < n ? 1 << j | 1 << k : 0), threads = (slots >> R) & (THREADS - 1);
    const u32 a = qubit_of_bit(args.batch, place.bit_of_slot(j)), b = qubit_of_bit(args.batch, place.bit_of_slot(k));
    const u32 term = k < n ? term_index(min(a, b), max(a, b)) : terms - 1;
    for (u32 row = first_row; row < place.rows; row += step) {
      const Real* of_row = of_thread + (slots & (HELD - 1)) * (THREADS + 1) + (row << thread_bits);
      Real sum = 0;
      for (u32 thread = threads & 31; thread < 1u << thread_bits; thread += 32) {
        if (!(threads & ~thread) && !((slots >> L) & ~place.fixed)) sum += of_row[thread];
      }
      Real* sensitivities = static_cast<Real*>(args.sensitivities);
      Real& sensitivity = sensitivities[(((place.first_row + row) << fixed_bits) + place.fixed) * terms + term];
      sensitivity = adds ? sensitivity + sum : sum;
    }
  });
}

// Sums the sensitivities of a tile whose diagonal was just undone. `partner` is the state before that diagonal. The
// first diagonal needs none, because all amplitudes before it are the same real number.
template <u32 WINDOW, typename Tile>
INLINE void take_sensitivities(Tile& tile, const Layers& args, const Placement<Tile::R, Tile::L>& place,
                               const void* partner, bool adds) {
  using Real = typename Tile::Real;
  Real sums[Tile::HELD];
#pragma unroll
  for (u32 i = 0; i < Tile::HELD; i++) sums[i] = partner ? 0 : tile.values[i].im;
  if (partner) {
    tile.template for_each_stored<WINDOW>(
        place, static_cast<const Complex<Real>*>(partner),
        [&](u32 i, const Complex<Real>* before) { sums[i] = (tile.values[i] * conjugate(load(before))).im; });
  }
  write_sensitivities<Tile, WINDOW>(sums, args, place, adds);
  if (partner) __syncthreads();  // The sums lie where the tile is stored next.
}

template <typename Tile, Sines SINES>
INLINE void layers_backward(const Layers& args) {
  const Placement<Tile::R, Tile::L> place(args, blockIdx.x);
  Phases<Tile, SINES, true> phases(args, place);
  Tile tile;
  // The loads are started first, so that they overlap with making the terms.
  tile.read(place, args.source);
  if (args.partner) tile.prefetch_low(place, args.partner);
  if (has_diagonal(args.pass)) {
    prefetch_rows_ahead(args.batch, Tile::L);
    phases.read_terms();
    phases.fix();
  }
  Steps<Tile, decltype(phases)> steps{tile, phases, args.pass.steps};
  const void* partner = args.partner;
  // Kernels with the small tile leave out this shortcut: their rows are too short for it, and they have no registers to
  // spare.
  if (sizeof(tile.values) > 128 && steps.run_as_read()) {
    const bool ends = steps.left == 0 && args.ends_in_sensitivities;
    if (partner || ends) take_sensitivities<Tile::HIGH>(tile, args, place, partner, args.adds_to_sensitivities);
    if (steps.left == 0) {
      if (!ends) steps.template write<Tile::HIGH>();
      return;
    }
    partner = nullptr;
  }
  if (!steps.run_after_read()) return;
  if (partner) take_sensitivities<Tile::LOW>(tile, args, place, partner, args.adds_to_sensitivities);
  if (!steps.run_rest()) return;
  if (!args.ends_in_sensitivities) return steps.write_from_low();
  take_sensitivities<Tile::LOW>(tile, args, place, nullptr, args.adds_to_sensitivities || args.partner);
}

// Turns each row's total sensitivities into the gradient of its values, which goes to `batch.states`.
template <typename Real>
INLINE void layers_chain_rule(const Layers& args) {
  const Rows& rows = args.batch.rows;
  const u64 index = u64(blockIdx.x) * blockDim.x + threadIdx.x, row = index / rows.width;
  if (row >= rows.count) return;
  const u32 n = args.batch.num_qubits, column = index % rows.width;
  const Real* sensitivities = static_cast<const Real*>(args.sensitivities) + row * (term_index(0, n) + 1);
  const auto sensitivity = [&](u32 j, u32 k) { return double(sensitivities[term_index(min(j, k), max(j, k))]); };
  double gradient;
  if (args.parities) {
    const double centre = args.centred ? 0.5 * sensitivities[term_index(0, n)] : 0;
    gradient = sensitivity(column, column) - centre;
    for (u32 j = 0; j < n; j++) {
      if (j == column) continue;
      const double parity = sensitivity(j, j) + sensitivity(column, column) - 2 * sensitivity(j, column) - centre;
      gradient += args.counts[pair_index(n, j, column)] * parity * (read_real(rows, row, j) - args.shift);
    }
    gradient *= args.scale;
  } else if (column < n) {
    gradient = sensitivity(column, column);
  } else {
    u32 j = 0, rest = column - n;
    for (; rest >= n - 1 - j; j++) rest -= n - 1 - j;
    gradient = sensitivity(j, j + 1 + rest);
  }
  static_cast<Real*>(args.batch.states)[index] = Real(gradient);
}
