// Sums across threads. The order is fixed, so that a call gives the same bits on every run.
#pragma once
#include <cooperative_groups.h>

#include "args.cuh"

INLINE u64 thread_number() { return u64(blockIdx.x) * blockDim.x + threadIdx.x; }

template <typename Real>
INLINE double total(const Real* partials, u32 num_partials, u32 stride) {
  double sum = 0;
  for (u32 partial = 0; partial < num_partials; partial++) sum += partials[u64(partial) * stride];
  return sum;
}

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

// Sums each value over a warp, or over a row's lanes if it is shorter, and writes value i's sum to sums[index_of(i)],
// unless that is NONE. `own` has those, and the thread's number in its tile. At each step, two lanes split the
// values between them: each keeps one half and adds the other lane's share of it.
template <u32 BIT = 0, typename Own, typename Real, u32 COUNT, typename IndexOf>
INLINE void put_sums(const Own& own, const Real (&values)[COUNT], IndexOf index_of) {
  const u32 thread = own.thread, lane_bits = own.lane_bits;
  if constexpr (COUNT == 1) {
    // For a bit beyond the row's lanes, a lane adds its sum to itself, and the doublings are divided out at the end.
    // That is quicker than a branch.
    const u32 lanes = low_mask(lane_bits), doublings = 5 - lane_bits, index = index_of(thread & low_mask(BIT));
    Real sum = values[0];
#pragma unroll
    for (u32 bit = BIT; bit < 5; bit++) sum += from_lane_xor(sum, lanes & 1u << bit);
    if (!own.is_spare && (thread & lanes) >> BIT == 0 && index != NONE) {
      own.sums[index] = sum * __uint_as_float(127 - doublings << 23);
    }
  } else if (BIT == lane_bits) {
#pragma unroll
    for (u32 i = 0; i < COUNT; i++) {
      const u32 index = index_of(i << BIT | (thread & low_mask(BIT)));
      if (!own.is_spare && index != NONE) own.sums[index] = values[i];
    }
  } else {
    const bool is_upper = thread >> BIT & 1;
    Real kept[COUNT / 2];
#pragma unroll
    for (u32 i = 0; i < COUNT / 2; i++) {
      kept[i] = (is_upper ? values[2 * i + 1] : values[2 * i]) +
                from_lane_xor(is_upper ? values[2 * i] : values[2 * i + 1], 1u << BIT);
    }
    put_sums<BIT + 1>(own, kept, index_of);
  }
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
