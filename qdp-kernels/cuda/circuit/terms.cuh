// The phase terms of a run of diagonal gates.
//
// If a run has few terms, each thread goes through all of them. If it has many, a warp takes the Walsh transform of all
// its windows together. Each term then touches only one value, so the lanes can divide the terms among themselves. The
// values pass through the windows' own places in shared memory, which are free while a stage holds the amplitudes in
// registers.
#pragma once
#include "staged.cuh"

template <typename Real>
struct Terms {
  static constexpr u32 FEWEST_SHARED = 16;
  const Staged<Real> staged;
  const WindowOp& op;

  // As `Staged::spread`. Turns are integers, so the order in which they are added changes nothing.
  INLINE void spread(Turns<Real> (&turns)[WINDOW]) const {
    using Turn = Turns<Real>;
    if (op.count < FEWEST_SHARED) return staged.spread(op, turns);
    EACH_IN_WINDOW(i) *own<Turn>(i) = 0;
    for_own_share<Turn>([&](const Parity& term, bool is_odd, Turn* sum) {
      const Turn entry = reinterpret_cast<const Turn*>(staged.tile.table)[term.entry];
      atomicAdd(sum, is_odd ? -entry : entry);
    });
    EACH_IN_WINDOW(i) turns[i] = *own<Turn>(i);
    transform_across_lanes(turns);
    walsh_transform(turns);
  }

  // As `Staged::collect`.
  INLINE void collect(Real (&values)[WINDOW]) const {
    if (op.count < FEWEST_SHARED) return staged.collect(op, values);
    walsh_transform(values);
    transform_across_lanes(values);
    EACH_IN_WINDOW(i) *own<Real>(i) = values[i];
    for_own_share<Real>([&](const Parity& term, bool is_odd, const Real* sum) {
      if (term.sum != NONE && !staged.tile.is_spare) staged.tile.sums[term.sum] = is_odd ? -*sum : *sum;
    });
  }

 private:
  template <typename T>
  INLINE T* own(u32 i) const { return reinterpret_cast<T*>(staged.template slot<false>(i)); }

  template <typename T>
  INLINE void transform_across_lanes(T (&values)[WINDOW]) const {
#pragma unroll 1
    for (u32 bit = 1; bit >> staged.tile.lane_bits == 0; bit *= 2) {
      const T sign = staged.tile.thread & bit ? T(-1) : T(1);
      EACH_IN_WINDOW(i) values[i] = sign * values[i] + from_lane_xor(values[i], bit);
    }
  }

  // Calls visit(term, whether its parity is odd in the first lane's window, its value) for this lane's terms.
  template <typename T, typename Visit>
  INLINE void for_own_share(Visit visit) const {
    const Tile<Real>& tile = staged.tile;
    const u32 lane = tile.thread & low_mask(tile.lane_bits), first_lane = threadIdx.x % 32 - lane;
    const u32 position = __shfl_sync(~0u, staged.position, first_lane);
    const u32 first_byte = __shfl_sync(~0u, staged.first_byte, first_lane);
    __syncwarp();
#pragma unroll 1
    for (u32 at = lane; at < op.count; at += 1u << tile.lane_bits) {
      const Parity term = tile.tables.parities[op.first + at];
      visit(term, __popc(term.mask & position) & 1,
            reinterpret_cast<T*>(tile.template slot<false>(first_byte ^ tile.step_of(place_of(term)))));
    }
    __syncwarp();
  }
};
