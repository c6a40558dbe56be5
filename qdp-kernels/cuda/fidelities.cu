// Fidelities between two blocks of complex64 states, on tensor cores.
#include <cuda_pipeline.h>

#include "kernel.cuh"
#include "overlaps/overlaps.cuh"

// A thread writes two places of a step. Real states put two amplitudes in each place, as if they were the parts of a
// complex one: the real part of an overlap is then the sum that is wanted.
INLINE void split_states(const Split& args) {
  const u64 thread = u64(blockIdx.x) * blockDim.x + threadIdx.x, step = thread / (STEP / 2), row = step / args.steps;
  if (row >= args.count) return;
  const u32 first = 2 * u32(thread - row * args.steps * (STEP / 2)) << args.is_real;
  const auto pair_at = [&](u32 column) {
    return column < args.amplitudes ? *reinterpret_cast<const float4*>(args.states + row * args.amplitudes + column)
                                    : float4{};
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

// Caps a fidelity at 1. It does not use `min`, which would turn a NaN into 1.
INLINE float fidelity(float re, float im) {
  const float value = fma(re, re, im * im) / (SCALE * SCALE * SCALE * SCALE);
  return value > 1 ? 1 : value;
}

// A block works out the overlaps of SIDE rows with SIDE others, over one slab of steps.
template <u32 SIDE, u32 PARTS>
struct Square {
  static constexpr u32 THREADS = 2 * SIDE, BUFFERS = 3, COPIES = 8, RESULT_PITCH = SIDE + 4;

  const Fidelities& args;
  // `sources` are the first steps of the rows that this thread copies from.
  u32 firsts[2], slab, sources[COPIES];
  Overlaps<SIDE, PARTS> overlaps;

  INLINE Square(const Fidelities& args) : args(args) {
    const u32 down = (args.counts[0] - 1) / SIDE + 1, across = (args.counts[1] - 1) / SIDE + 1;
    firsts[0] = blockIdx.x / across % down * SIDE, firsts[1] = blockIdx.x % across * SIDE;
    slab = blockIdx.x / across / down;
  }

  // Eight threads copy one step of a row. Rows past the end of a factor repeat its last row.
  INLINE void find_sources() {
#pragma unroll
    for (u32 i = 0; i < COPIES; i++) {
      const u32 side = i % 2, row = firsts[side] + i / 2 * (THREADS / 8) + threadIdx.x / 8;
      sources[i] = min(row, args.counts[side] - 1) * args.steps;
    }
  }

  INLINE void fetch(u32 step, u32 end, u32 buffer) const {
    if (step < end) {
#pragma unroll
      for (u32 i = 0; i < COPIES; i++) {
        const uint4* source =
            reinterpret_cast<const uint4*>(args.factors[i % 2]) + threadIdx.x % 8 + u64(sources[i] + step) * 8;
        const u32 row = (2 * buffer + i % 2) * SIDE + i / 2 * (THREADS / 8) + threadIdx.x / 8;
        __pipeline_memcpy_async(overlaps.place(row, threadIdx.x % 8), source, 16);
      }
    }
    __pipeline_commit();
  }

  // One buffer is multiplied while the other two are filled.
  INLINE void sum() {
#pragma unroll
    for (u32 i = 0; i < PARTS * overlaps.HELD; i++) overlaps.total(i % PARTS, i / PARTS) = 0;
    const u32 start = u64(args.steps) * slab / args.slabs, end = u64(args.steps) * (slab + 1) / args.slabs;
    find_sources();
    fetch(start, end, 0);
    fetch(start + 1, end, 1);
#pragma unroll 1
    for (u32 step = start, buffer = 0; step < end; step++, buffer = buffer + 1 < BUFFERS ? buffer + 1 : 0) {
      __pipeline_wait_prior(1);
      overlaps.publish();
      __syncthreads();
      // Warps that are four apart share a tensor core, which one of them uses while the other fetches.
      const u32 spare = buffer ? buffer - 1 : BUFFERS - 1;
      if (threadIdx.x < 128) fetch(step + 2, end, spare);
      overlaps.multiply(2 * buffer * SIDE);
      if (threadIdx.x >= 128) fetch(step + 2, end, spare);
    }
  }

  // Puts one part of the totals in shared memory, from where it can be written as it is or transposed.
  INLINE void share(u32 part) const {
    __syncthreads();
    overlaps.store(part, shared_memory<float>(), RESULT_PITCH);
    __syncthreads();
  }

  // A square on the diagonal writes its upper half to both halves, so that the matrix is exactly symmetric.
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
      target[major * stride] = is_diagonal && major == minor && !isnan(value) ? 1 : value;
    }
  }
};

template <u32 SIDE, u32 PARTS>
INLINE void fidelities(const Fidelities& args) {
  Square<SIDE, PARTS> square(args);
  const bool is_symmetric = args.mirror == args.tile;
  const bool is_diagonal = is_symmetric && square.firsts[0] == square.firsts[1];
  if (is_symmetric && square.firsts[0] > square.firsts[1]) return;
  square.sum();
  if (args.partials) {
#pragma unroll
    for (u32 part = 0; part < PARTS; part++) {
      square.share(part);
      square.template write<false>(args.partials + u64(square.slab * PARTS + part) * args.counts[0] * args.counts[1],
                                   args.counts[1]);
    }
    return;
  }
  auto& overlaps = square.overlaps;
#pragma unroll
  for (u32 i = 0; i < overlaps.HELD; i++) {
    overlaps.total(0, i) = fidelity(overlaps.total(0, i), PARTS == 2 ? overlaps.total(PARTS - 1, i) : 0);
  }
  square.share(0);
  square.template write<false>(args.tile, args.matrix_stride, is_diagonal);
  if (args.mirror && !is_diagonal) square.template write<true>(args.mirror, args.matrix_stride);
}

// A thread for each pair of rows.
template <u32 PARTS>
INLINE void fidelities_of_slabs(const Fidelities& args) {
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
  float value = fidelity(float(sums[0]), float(sums[1]));
  if (is_symmetric && row == column && !isnan(value)) value = 1;
  args.tile[row * args.matrix_stride + column] = value;
  if (args.mirror) args.mirror[column * args.matrix_stride + row] = value;
}

#define FIDELITY_KERNELS(name, parts)                                           \
  KERNEL(fidelities_##name##_small, Fidelities, 64, 4, fidelities<32, parts>)   \
  KERNEL(fidelities_##name##_medium, Fidelities, 128, 2, fidelities<64, parts>) \
  KERNEL(fidelities_##name##_large, Fidelities, 256, 1, fidelities<128, parts>) \
  KERNEL(fidelities_##name##_of_slabs, Fidelities, 256, 1, fidelities_of_slabs<parts>)

KERNEL(split_states_f32, Split, 256, 1, split_states)
FIDELITY_KERNELS(real, 1)
FIDELITY_KERNELS(complex, 2)
