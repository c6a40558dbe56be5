// On Hopper, a block makes a large square of the result from shared memory. One buffer is multiplied while the other is
// filled, and the step after that is on its way to registers.
#pragma once
#include "../overlaps/warpgroups.cuh"
#include "entries.cuh"

template <u32 REALS>
INLINE void square_by_warpgroups(const GemmOnGpu& call) {
  using Square = ByWarpgroups<2>;
  constexpr u32 SIDE = Square::SIDE, BUFFERS = 2, LINES = 2, APART = SIDE / LINES;
  const Gemm& args = call.args;
  const Share share(args, blockIdx.x, SIDE, SIDE);
  // The lines of half a warp are two apart, so that their stores reach different banks.
  const u32 own_line = threadIdx.x / 32 * 8 + threadIdx.x / QUAD % 4 * 2 + threadIdx.x / 16 % 2;
  Reader<float, LINES, APART> left(args.left, call.has_pairs[0], share.firsts[0], own_line, share.first_step);
  Reader<float, LINES, APART> right(args.right, call.has_pairs[1], share.firsts[1], own_line, share.first_step);
  const auto scales = [](u32 step) { return reinterpret_cast<float*>(Square::place(2 * BUFFERS * SIDE, 0)) + step % BUFFERS * SIDE; };
  const auto put = [&](u32 row, const SplitQuarter& split, bool is_real) {
    const auto put_planes = [&](u32 first, const Halves(&pairs)[2]) {
      const auto at = [&](u32 plane) {
        return reinterpret_cast<uint2*>(Square::place(row, 2 * (first + plane) + threadIdx.x % QUAD / 2)) + threadIdx.x % 2;
      };
      *at(ROUNDED) = {pairs[0].rounded, pairs[1].rounded}, *at(CORRECTION) = {pairs[0].correction, pairs[1].correction};
    };
    put_planes(0, split.re);
    if (!is_real) put_planes(IMAGINARY, split.im);
  };
  const auto read = [&](u32 step) {
    if (step < share.end_step) left.read(step), right.read(step);
  };
  const auto fill = [&](u32 step) {
    if (step >= share.end_step) return;
#pragma unroll
    for (u32 i = 0; i < LINES; i++) {
      // An overlap conjugates its left factor.
      const SplitQuarter of_left = SplitQuarter::of<true>(left.terms[i], !args.left.conjugates, REALS & LEFT_REAL);
      const u32 line = own_line + i * APART, row = step % BUFFERS * 2 * SIDE + line;
      if (threadIdx.x % QUAD == 0) scales(step)[line] = of_left.unscale;
      put(row, of_left, REALS & LEFT_REAL);
      put(row + SIDE, SplitQuarter::of<false>(right.terms[i], args.right.conjugates, REALS & RIGHT_REAL), REALS & RIGHT_REAL);
    }
    // The fence would wait for reads that came before it.
    Square::publish();
    read(step + 1);
  };

  Square square{};
  read(share.first_step);
  fill(share.first_step);
#pragma unroll 1
  for (u32 step = share.first_step; step < share.end_step; step++) {
    __syncthreads();
    // Warps that are four apart share a tensor core, which one of them uses while the other fills.
    if (threadIdx.x < 128) fill(step + 1);
    square.multiply<REALS, true>(step % BUFFERS * 2 * SIDE, scales(step));
    if (threadIdx.x >= 128) fill(step + 1);
  }
  const Writer<float> writer(call, share, Square::own_row());
#pragma unroll
  for (u32 i = 0; i < Square::HELD; i += 2) {
    const auto pair = [&](u32 part) { return Complex<float>{square.total(part, i), square.total(part, i + 1)}; };
    writer.write(i / 2 % 2, i / 4, pair(0), pair(1));
  }
}
