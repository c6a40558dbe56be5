// The product family: a block makes its rows' 2-vectors once, then about one product per amplitude.
#pragma once
#include "qubits.cuh"
#include "sums.cuh"

constexpr u32 PRODUCT_THREADS = 256;
constexpr u32 PRODUCT_PACK_BITS = 3;  // A thread stores 8 packs.

// A block writes one tile of 32 KiB: part of a row, or several whole rows.
template <typename Real>
INLINE void product_encode(const Product& args) {
  using Amplitudes = Pack<Complex<Real>>;
  constexpr u32 RUN_BITS = Amplitudes::SIZE / 2, PACKS = 1 << PRODUCT_PACK_BITS;
  constexpr u32 TILE_BITS = 8 + PRODUCT_PACK_BITS + RUN_BITS;
  const Batch& batch = args.batch;
  const u32 n = batch.num_qubits, thread = threadIdx.x, local_bits = min(n, TILE_BITS);
  const u64 first_row = (u64(blockIdx.x) << TILE_BITS) >> n;
  const u32 rows = u32(min(batch.rows.count - first_row, 1ull << (TILE_BITS - local_bits)));
  Qubit<Real>* qubits = shared_memory<Qubit<Real>>();
  prefetch_rows_ahead(batch, TILE_BITS);

  const auto checked_qubit = [&](u64 row, u32 bit, double input) {
    const Qubit<double> qubit = qubit_from(args, input, bit);
    if (isnan(qubit.amplitude[0].re)) report_bad_row(batch.status, row);
    return qubit;
  };
  if (n <= TILE_BITS) {
    const u32 step = PRODUCT_THREADS / n, bit = thread % n;
    Column inputs(batch.rows, first_row + thread / n, step, column_of_bit(args, bit));
#pragma unroll 1
    for (u32 row = thread < step * n ? thread / n : rows; row < rows;) {
      inputs.read_run(inputs.column < batch.rows.width ? rows - row : 0);
#pragma unroll 1
      for (u32 i = 0; i < Column::RUN && row < rows; i++, row += step) {
        qubits[row * n + bit] = rounded<Real>(checked_qubit(first_row + row, bit, inputs.next()));
      }
    }
  } else if (thread < 32) {
    // The bits that are fixed in this tile become one factor of bit 0, rounded once.
    const u32 bit = min(thread, n - 1);
    Qubit<double> qubit = checked_qubit(first_row, bit, input_of_bit(args, first_row, bit));
    Complex<double> fixed{1, 0};
    if (thread >= TILE_BITS && thread < n) {
      fixed = (blockIdx.x >> (thread - TILE_BITS)) & 1 ? qubit.amplitude[1] : qubit.amplitude[0];
    }
#pragma unroll
    for (u32 mask = 1; mask < 32; mask *= 2) {
      fixed = fixed * Complex<double>{from_lane_xor(fixed.re, mask), from_lane_xor(fixed.im, mask)};
    }
    if (thread == 0) qubit = {{qubit.amplitude[0] * fixed, qubit.amplitude[1] * fixed}};
    if (thread < TILE_BITS) qubits[thread] = rounded<Real>(qubit);
  }
  __syncthreads();

  Complex<Real>* tile = static_cast<Complex<Real>*>(batch.states) + (u64(blockIdx.x) << TILE_BITS);
  const bool aligned = is_aligned(tile, 16);
  const auto finish = [&](u32 pack, const Qubit<Real>* of_row, Complex<Real> factor) {
    Amplitudes amplitudes{{factor}};
    if constexpr (RUN_BITS == 1) {
      const Qubit<Real> lowest = of_row[0];
      amplitudes = {{factor * lowest.amplitude[0], factor * lowest.amplitude[1]}};
    }
    store_pack<Caching::Streaming>(tile + (pack << RUN_BITS), amplitudes, aligned);
  };
  const auto product_of_bits = [&](const Qubit<Real>* of_row, u32 bits) {
    Complex<Real> factor{1, 0};
#pragma unroll
    for (u32 bit = 0; bit < 8; bit++) {
      if (bit >= bits) break;
      const Complex<Real> next = load(&of_row[RUN_BITS + bit].amplitude[(thread >> bit) & 1]);
      factor = bit == 0 ? next : factor * next;
    }
    return factor;
  };

  const u32 pack_bits = local_bits - RUN_BITS;
  if (pack_bits < PRODUCT_PACK_BITS + 3) {
    // For short rows, threads take the packs in turn. Otherwise a thread's packs would span rows, or its stores would
    // not coalesce.
#pragma unroll 2
    for (u32 pack = thread; pack < rows << pack_bits; pack += PRODUCT_THREADS) {
      const Qubit<Real>* of_row = qubits + (pack >> pack_bits) * n;
      finish(pack, of_row, product_of_bits(of_row, pack_bits));
    }
    return;
  }
  const u32 lane_bits = pack_bits - PRODUCT_PACK_BITS, row = thread >> lane_bits;
  if (row >= rows) return;
  const Qubit<Real>* of_row = qubits + row * n;
  Complex<Real> factors[PACKS] = {product_of_bits(of_row, lane_bits)};
#pragma unroll
  for (u32 bit = 0; bit < PRODUCT_PACK_BITS; bit++) {
    const Qubit<Real> qubit = of_row[RUN_BITS + lane_bits + bit];
#pragma unroll
    for (u32 i = 0; i < 1u << bit; i++) {
      factors[i + (1 << bit)] = factors[i] * qubit.amplitude[1];
      factors[i] = factors[i] * qubit.amplitude[0];
    }
  }
#pragma unroll
  for (u32 i = 0; i < PACKS; i++) {
    finish((row << pack_bits) + (i << lane_bits) + (thread & low_mask(lane_bits)), of_row, factors[i]);
  }
}
