// Sums across threads. The order is fixed, so that a call gives the same bits on every run.
#pragma once
#include <cooperative_groups.h>

#include "args.cuh"

INLINE float from_lane_xor(float value, u32 mask) { return __shfl_xor_sync(~0u, value, mask); }
INLINE double from_lane_xor(double value, u32 mask) { return __shfl_xor_sync(~0u, value, mask); }
INLINE u32 from_lane_xor(u32 value, u32 mask) { return __shfl_xor_sync(~0u, value, mask); }
INLINE u64 from_lane_xor(u64 value, u32 mask) { return __shfl_xor_sync(~0u, value, mask); }

// Gives each lane the sum over its aligned group of 2^bits lanes. The whole warp must call.
template <typename T>
INLINE T lane_sum(T value, u32 bits) {
#pragma unroll
  for (u32 bit = 0; bit < 5; bit++) {
    if (bit < bits) value = value + from_lane_xor(value, 1u << bit);
  }
  return value;
}

// As `lane_sum`, for groups up to the block's size. The whole block must call, once.
template <typename T>
INLINE T group_sum(T value, u32 bits) {
  value = lane_sum(value, min(bits, 5u));
  if (bits <= 5) return value;
  __shared__ T of_warp[32];
  const u32 warp = threadIdx.x / 32, within = low_mask(bits - 5);
  if (threadIdx.x % 32 == 0) of_warp[warp] = value;
  __syncthreads();
  return lane_sum(of_warp[(warp & ~within) | (threadIdx.x & within)], bits - 5);
}

// Sums one value from each of a cluster's 2^bits blocks. Call `leave_cluster` before the block ends.
template <typename T>
INLINE T cluster_sum(T value, u32 bits) {
#if __CUDA_ARCH__ >= 900
  if (bits == 0) return value;
  __shared__ T of_block;
  auto cluster = cooperative_groups::this_cluster();
  if (threadIdx.x == 0) of_block = value;
  cluster.sync();
  value = lane_sum(*cluster.map_shared_rank(&of_block, threadIdx.x & low_mask(bits)), bits);
  cluster.barrier_arrive();
#endif
  return value;
}

// Waits until no other block will read this one's shared memory.
INLINE void leave_cluster(u32 bits) {
#if __CUDA_ARCH__ >= 900
  if (bits > 0) cooperative_groups::this_cluster().barrier_wait();
#endif
}

// sums[row][term] = the sum of partials[row][partial][term], by a group of threads for each.
template <typename Real>
INLINE void sum_partials(const SumPartials& args) {
  const u64 index = (u64(blockIdx.x) * blockDim.x + threadIdx.x) >> args.group_bits;
  const u32 lane = threadIdx.x & low_mask(args.group_bits);
  double sum = 0;
  if (index < args.count) {
    const u64 row = index / args.terms, term = index % args.terms;
    const Real* partials = static_cast<const Real*>(args.partials) + row * args.partials_per_row * args.terms + term;
#pragma unroll 8
    for (u32 partial = lane; partial < args.partials_per_row; partial += 1u << args.group_bits) {
      sum += partials[u64(partial) * args.terms];
    }
  }
  sum = group_sum(sum, args.group_bits);
  if (index < args.count && lane == 0) {
    static_cast<Real*>(args.sums)[index / args.terms * args.sums_per_row + index % args.terms] = Real(sum);
  }
}
