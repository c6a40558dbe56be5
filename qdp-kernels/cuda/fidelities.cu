// Fidelities between two blocks of complex64 states, on tensor cores.
//
// Those multiply float16, so each part of an amplitude is first split into a rounded value and a correction.
// They also truncate as they add, so they sum only one step's terms, and the totals are kept in ordinary float32.
#include <cuda_pipeline.h>
#include <mma.h>

#include "halves.cuh"
#include "kernel.cuh"

namespace wmma = nvcuda::wmma;

// src/args.rs has the same structs and describes their fields.
struct SplitArgs {
  const Complex<float>* states;
  u32* factor;
  u64 count;
  u32 amplitudes, steps, is_real;
};

struct FidelitiesArgs {
  const half* factors[2];
  float *tile, *mirror, *partials;
  u64 matrix_stride;
  u32 counts[2], steps, slabs;
};

static_assert(sizeof(SplitArgs) == 40 && sizeof(FidelitiesArgs) == 64);

// A fragment's side, and the amplitudes of each row in one step.
constexpr u32 STEP = 16;
// Amplitudes are at most 1. Scaled, they are within float16's range, and those that matter are not subnormal.
constexpr float SCALE = 0x1p14f;
// A step of a row is four planes of float16. In shared memory, padding keeps eight rows in different banks.
constexpr u32 IMAGINARY = 2, ROUNDED = 0, CORRECTION = 1, PLANES = 4, PITCH = PLANES * STEP + 8;

// A thread for two places of a step. Two real amplitudes stand for one complex one, as their products add up alike.
INLINE void split_states(const SplitArgs& args) {
  const u64 thread = u64(blockIdx.x) * blockDim.x + threadIdx.x, step = thread / (STEP / 2), row = step / args.steps;
  if (row >= args.count) return;
  const u32 first = 2 * u32(thread - row * args.steps * (STEP / 2)) << args.is_real;
  const auto pair_at = [&](u32 column) {
    return column < args.amplitudes ? *reinterpret_cast<const float4*>(args.states + row * args.amplitudes + column) : float4{};
  };
  float4 pair = pair_at(first);
  if (args.is_real) {
    const float4 next = pair_at(first + 2);
    pair.y = next.x, pair.w = next.z;
  }
#pragma unroll
  for (u32 part = 0; part < 2; part++) {
    const Halves halves(SCALE * (part ? pair.y : pair.x), SCALE * (part ? pair.w : pair.z));
    u32* planes = args.factor + (step * PLANES + part * IMAGINARY) * (STEP / 2) + thread % (STEP / 2);
    planes[ROUNDED * STEP / 2] = halves.rounded, planes[CORRECTION * STEP / 2] = halves.correction;
  }
}

using Sums = wmma::fragment<wmma::accumulator, STEP, STEP, STEP, float>;
using Left = wmma::fragment<wmma::matrix_a, STEP, STEP, STEP, half, wmma::row_major>;
using Right = wmma::fragment<wmma::matrix_b, STEP, STEP, STEP, half, wmma::col_major>;

// `min` would turn a NaN into 1.
INLINE float fidelity(float re, float im) {
  const float value = fma(re, re, im * im) / (SCALE * SCALE * SCALE * SCALE);
  return value > 1 ? 1 : value;
}

// Adds the products of the left's two parts with two of the right's, the smallest first. Those of two corrections
// are below 2^-22.
INLINE void add_products(Sums& sums, const Left (&left)[PLANES], const Right* with_real, const Right* with_imaginary) {
  Sums step;
  wmma::fill_fragment(step, 0.f);
  wmma::mma_sync(step, left[CORRECTION], with_real[ROUNDED], step);
  wmma::mma_sync(step, left[ROUNDED], with_real[CORRECTION], step);
  wmma::mma_sync(step, left[IMAGINARY + CORRECTION], with_imaginary[ROUNDED], step);
  wmma::mma_sync(step, left[IMAGINARY + ROUNDED], with_imaginary[CORRECTION], step);
  wmma::mma_sync(step, left[ROUNDED], with_real[ROUNDED], step);
  wmma::mma_sync(step, left[IMAGINARY + ROUNDED], with_imaginary[ROUNDED], step);
#pragma unroll
  for (u32 i = 0; i < step.num_elements; i++) sums.x[i] += step.x[i];
}

// A block works out a square of SIDE rows by SIDE others, over one slab of steps. A warp takes half of the rows,
// and two fragments of the others. Real states have overlaps of one part.
template <u32 SIDE, u32 PARTS>
struct Square {
  static constexpr u32 THREADS = 2 * SIDE, DOWN = SIDE / 2 / STEP, ACROSS = 2, BUFFERS = 3, COPIES = 8, RESULT_PITCH = SIDE + 4;

  const FidelitiesArgs& args;
  // `sources` are the first steps of the rows that this thread copies from.
  u32 firsts[2], slab, sources[COPIES];
  Sums totals[DOWN][ACROSS][PARTS];

  INLINE Square(const FidelitiesArgs& args) : args(args) {
    const u32 down = (args.counts[0] - 1) / SIDE + 1, across = (args.counts[1] - 1) / SIDE + 1;
    firsts[0] = blockIdx.x / across % down * SIDE, firsts[1] = blockIdx.x % across * SIDE, slab = blockIdx.x / across / down;
  }

  INLINE half* planes(u32 buffer, u32 side, u32 row) const { return shared_memory<half>() + ((2 * buffer + side) * SIDE + row) * PITCH; }
  INLINE u32 warp_first(u32 side) const { return side ? threadIdx.x / 64 * ACROSS * STEP : (threadIdx.x / 32 & 1) * DOWN * STEP; }

  // Eight threads copy a row's step. Past a factor's last row they repeat it.
  INLINE void find_sources() {
#pragma unroll
    for (u32 i = 0; i < COPIES; i++) {
      const u32 side = i % 2, row = firsts[side] + i / 2 * (THREADS / 8) + threadIdx.x / 8;
      sources[i] = min(row, args.counts[side] - 1) * args.steps;
    }
  }

  INLINE void fetch(u32 step, u32 end, u32 buffer) const {
    if (step < end) {
      half* target = planes(buffer, 0, threadIdx.x / 8) + threadIdx.x % 8 * 8;
#pragma unroll
      for (u32 i = 0; i < COPIES; i++) {
        const uint4* source = reinterpret_cast<const uint4*>(args.factors[i % 2]) + threadIdx.x % 8 + u64(sources[i] + step) * 8;
        __pipeline_memcpy_async(target + (i % 2 * SIDE + i / 2 * (THREADS / 8)) * PITCH, source, 16);
      }
    }
    __pipeline_commit();
  }

  INLINE void multiply(u32 buffer) {
    Right rights[ACROSS][PLANES];
#pragma unroll
    for (u32 i = 0; i < ACROSS * PLANES; i++) {
      const half* corner = planes(buffer, 1, warp_first(1) + i / PLANES * STEP) + i % PLANES * STEP;
      wmma::load_matrix_sync(rights[i / PLANES][i % PLANES], corner, PITCH);
    }
#pragma unroll
    for (u32 down = 0; down < DOWN; down++) {
      Left left[PLANES];
#pragma unroll
      for (u32 i = 0; i < PLANES; i++) wmma::load_matrix_sync(left[i], planes(buffer, 0, warp_first(0) + down * STEP) + i * STEP, PITCH);
#pragma unroll
      for (u32 across = 0; across < ACROSS; across++) add_products(totals[down][across][0], left, rights[across], rights[across] + IMAGINARY);
      if constexpr (PARTS == 2) {
        // The imaginary part is re im - im re.
#pragma unroll
        for (u32 plane = IMAGINARY; plane < PLANES; plane++) {
#pragma unroll
          for (u32 i = 0; i < Left::num_elements / 2; i++) reinterpret_cast<u32*>(left[plane].x)[i] ^= 0x80008000;
        }
#pragma unroll
        for (u32 across = 0; across < ACROSS; across++) add_products(totals[down][across][1], left, rights[across] + IMAGINARY, rights[across]);
      }
    }
  }

  // One buffer is multiplied while the other two are filled.
  INLINE void sum() {
#pragma unroll
    for (u32 i = 0; i < DOWN * ACROSS * PARTS; i++) wmma::fill_fragment(totals[i / PARTS / ACROSS][i / PARTS % ACROSS][i % PARTS], 0.f);
    const u32 start = u64(args.steps) * slab / args.slabs, end = u64(args.steps) * (slab + 1) / args.slabs;
    find_sources();
    fetch(start, end, 0);
    fetch(start + 1, end, 1);
#pragma unroll 1
    for (u32 step = start, buffer = 0; step < end; step++, buffer = buffer + 1 < BUFFERS ? buffer + 1 : 0) {
      __pipeline_wait_prior(1);
      __syncthreads();
      // Warps that are four apart share a tensor core, which one of them uses while the other fetches.
      const u32 spare = buffer ? buffer - 1 : BUFFERS - 1;
      if (threadIdx.x < 128) fetch(step + 2, end, spare);
      multiply(buffer);
      if (threadIdx.x >= 128) fetch(step + 2, end, spare);
    }
  }

  // Leaves one part of the totals in shared memory, from where it can be written either way round.
  INLINE void share(u32 part) const {
    __syncthreads();
#pragma unroll
    for (u32 i = 0; i < DOWN * ACROSS; i++) {
      float* corner = shared_memory<float>() + (warp_first(0) + i / ACROSS * STEP) * RESULT_PITCH + warp_first(1) + i % ACROSS * STEP;
      wmma::store_matrix_sync(corner, totals[i / ACROSS][i % ACROSS][part], RESULT_PITCH, wmma::mem_row_major);
    }
    __syncthreads();
  }

  // A square on the diagonal takes both orders of a pair from its upper half.
  template <bool TRANSPOSED>
  INLINE void write(float* target, u64 stride, bool is_diagonal = false) const {
    constexpr u32 MAJOR = TRANSPOSED, MINOR = !TRANSPOSED;
    const u32 minor = threadIdx.x % SIDE, majors = min(SIDE, args.counts[MAJOR] - firsts[MAJOR]);
    if (firsts[MINOR] + minor >= args.counts[MINOR]) return;
    target += firsts[MAJOR] * stride + firsts[MINOR] + minor;
#pragma unroll 8
    for (u32 major = threadIdx.x / SIDE; major < majors; major += THREADS / SIDE) {
      const bool swaps = TRANSPOSED || (is_diagonal && major > minor);
      const float value = shared_memory<float>()[swaps ? minor * RESULT_PITCH + major : major * RESULT_PITCH + minor];
      target[major * stride] = is_diagonal && major == minor ? 1 : value;
    }
  }
};

template <u32 SIDE, u32 PARTS>
INLINE void fidelities(const FidelitiesArgs& args) {
  Square<SIDE, PARTS> square(args);
  const bool is_symmetric = args.mirror == args.tile, is_diagonal = is_symmetric && square.firsts[0] == square.firsts[1];
  if (is_symmetric && square.firsts[0] > square.firsts[1]) return;
  square.sum();
  if (args.partials) {
#pragma unroll
    for (u32 part = 0; part < PARTS; part++) {
      square.share(part);
      square.template write<false>(args.partials + u64(square.slab * PARTS + part) * args.counts[0] * args.counts[1], args.counts[1]);
    }
    return;
  }
#pragma unroll
  for (u32 i = 0; i < square.DOWN * square.ACROSS; i++) {
    Sums* parts = square.totals[i / square.ACROSS][i % square.ACROSS];
#pragma unroll
    for (u32 j = 0; j < Sums::num_elements; j++) parts[0].x[j] = fidelity(parts[0].x[j], PARTS == 2 ? parts[PARTS - 1].x[j] : 0);
  }
  square.share(0);
  square.template write<false>(args.tile, args.matrix_stride, is_diagonal);
  if (args.mirror && !is_diagonal) square.template write<true>(args.mirror, args.matrix_stride);
}

// A thread for each pair of rows.
template <u32 PARTS>
INLINE void fidelities_of_slabs(const FidelitiesArgs& args) {
  const u64 entries = u64(args.counts[0]) * args.counts[1], entry = u64(blockIdx.x) * blockDim.x + threadIdx.x;
  const u64 row = entry / args.counts[1], column = entry % args.counts[1];
  const bool is_symmetric = args.mirror == args.tile;
  if (entry >= entries || (is_symmetric && row > column)) return;
  double sums[2] = {};
#pragma unroll 8
  for (u32 slab = 0; slab < args.slabs; slab++) {
#pragma unroll
    for (u32 part = 0; part < PARTS; part++) sums[part] += args.partials[(slab * PARTS + part) * entries + entry];
  }
  const float value = is_symmetric && row == column ? 1 : fidelity(float(sums[0]), float(sums[1]));
  args.tile[row * args.matrix_stride + column] = value;
  if (args.mirror) args.mirror[column * args.matrix_stride + row] = value;
}

#define FIDELITY_KERNELS(name, parts)                                            \
  KERNEL(fidelities_##name##_small, FidelitiesArgs, 128, 2, fidelities<64, parts>)  \
  KERNEL(fidelities_##name##_large, FidelitiesArgs, 256, 1, fidelities<128, parts>) \
  KERNEL(fidelities_##name##_of_slabs, FidelitiesArgs, 256, 1, fidelities_of_slabs<parts>)

KERNEL(split_states_f32, SplitArgs, 256, 1, split_states)
FIDELITY_KERNELS(real, 1)
FIDELITY_KERNELS(complex, 2)
