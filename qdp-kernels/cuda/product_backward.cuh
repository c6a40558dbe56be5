// The product family's gradient: the incoming gradient contracted with every qubit but one, which is
// replaced by its derivative. Nothing is divided, so amplitudes may be zero.
#pragma once
#include "qubits.cuh"
#include "sums.cuh"

constexpr u32 PRODUCT_BACKWARD_THREADS = 128;

// A thread takes 16 amplitudes. Each warp, or each row within one, writes partials[row][partial][column].
template <typename Real>
INLINE void product_backward(const Product& args) {
  constexpr u32 HELD_BITS = 4, HELD = 1 << HELD_BITS, TILE_BITS = 7 + HELD_BITS;
  struct Entry {
    Qubit<Real> value, derivative;
  };
  const Batch& batch = args.batch;
  const u32 n = batch.num_qubits, held_bits = min(n, HELD_BITS), local_bits = min(n, TILE_BITS);
  const u32 lane_bits = local_bits - held_bits, other_bits = n - held_bits;
  const u64 first_row = (u64(blockIdx.x) * PRODUCT_BACKWARD_THREADS) >> other_bits;
  const u32 rows = u32(min(batch.rows.count - first_row, u64(PRODUCT_BACKWARD_THREADS >> lane_bits)));
  const u32 own_row = threadIdx.x >> lane_bits, row = min(own_row, rows - 1);
  const u32 lane = threadIdx.x & low_mask(lane_bits), tile = blockIdx.x & low_mask(n - local_bits);

  // The held bits are the tile's highest; `others` counts through the rest.
  const u32 others = (tile << lane_bits) | lane;
  const auto bit_of_other = [&](u32 other) { return other < lane_bits ? other : other + held_bits; };
  const auto* incoming =
      static_cast<const Complex<Real>*>(batch.states) + ((first_row + row) << n) + (tile << local_bits) + lane;
  Complex<Real> sums[HELD];
#pragma unroll
  for (u32 i = 0; i < HELD; i++) sums[i] = conjugate(load(incoming + ((i & low_mask(held_bits)) << lane_bits)));

  prefetch_rows_ahead(batch, TILE_BITS);
  Entry* entries = shared_memory<Entry>();
  for (u32 entry = threadIdx.x; entry < rows * n; entry += PRODUCT_BACKWARD_THREADS) {
    const auto qubit = rotated_qubit<true>(args, args.scale * input_of_bit(args, first_row + entry / n, entry % n));
    entries[entry] = {rounded<Real>(qubit.value), rounded<Real>(qubit.derivative)};
  }
  __syncthreads();
  entries += row * n;

  Complex<Real> derivatives[HELD_BITS][HELD / 2] = {};
#pragma unroll
  for (int bit = HELD_BITS - 1; bit >= 0; bit--) {
    if (bit >= held_bits) continue;
    const Entry entry = entries[lane_bits + bit];
    const auto contract = [&](const Complex<Real>* values, u32 i, const Qubit<Real>& qubit) {
      return multiply_add(values[i], qubit.amplitude[0], values[i + (1 << bit)] * qubit.amplitude[1]);
    };
    // Bounds that do not depend on `bit` let these loops unroll, which keeps the arrays in registers.
#pragma unroll
    for (u32 i = 0; i < HELD / 2; i++) {
      if (i >= 1u << bit) continue;
#pragma unroll
      for (int done = 0; done < HELD_BITS; done++) {
        if (done > bit) derivatives[done][i] = contract(derivatives[done], i, entry.value);
      }
      derivatives[bit][i] = contract(sums, i, entry.derivative);
      sums[i] = contract(sums, i, entry.value);
    }
  }

  const u32 summed_bits = min(lane_bits, 5u);
  const u64 partial = ((first_row + row) << (other_bits - summed_bits)) + (others >> summed_bits);
  Real* partials = static_cast<Real*>(args.partials) + partial * batch.rows.width;
  const auto write = [&](u32 bit, Real sum) {
    const u32 column = qubit_of_bit(batch, bit);
    if (row == own_row && column < batch.rows.width) partials[column] = sum;
  };
  const auto emit = [&](u32 bit, Complex<Real> a, Complex<Real> b) {
    const Real sum = lane_sum((a * b).re, summed_bits);
    if ((lane & low_mask(summed_bits)) == 0) write(bit, sum);
  };
  const auto factor = [&](u32 other, bool as_derivative) {
    const Entry& entry = entries[bit_of_other(other)];
    return load(&(as_derivative ? entry.derivative : entry.value).amplitude[(others >> other) & 1]);
  };

  // All lanes of a warp agree on the higher bits. Lane k multiplies their factors with bit k's replaced by its
  // derivative, and lane 0 multiplies them as they are.
  const u32 warp_lane = threadIdx.x % 32;
  Complex<Real> common{1, 0};
#pragma unroll 2
  for (u32 other = summed_bits; other < other_bits; other++) common = common * factor(other, other == warp_lane);

  Complex<Real> below[5], running{__shfl_sync(~0u, common.re, 0), __shfl_sync(~0u, common.im, 0)};
#pragma unroll
  for (u32 other = 0; other < 5; other++) {
    below[other] = running;
    if (other < summed_bits) running = running * factor(other, false);
  }
#pragma unroll
  for (u32 bit = 0; bit < HELD_BITS; bit++) {
    if (bit < held_bits) emit(lane_bits + bit, derivatives[bit][0], running);
  }
  running = sums[0];
#pragma unroll
  for (int other = 4; other >= 0; other--) {
    if (other >= summed_bits) continue;
    emit(other, running * below[other], factor(other, true));
    running = running * factor(other, false);
  }
  if (other_bits > summed_bits) {
    const Complex<Real> total{lane_sum(running.re, 5), lane_sum(running.im, 5)};
    if (warp_lane >= summed_bits && warp_lane < other_bits) write(bit_of_other(warp_lane), (total * common).re);
  }
}
