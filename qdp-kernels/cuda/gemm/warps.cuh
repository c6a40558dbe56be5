// Each warp makes a part of the result by itself. It reads the factors straight into the registers that the tensor cores
// take, so it needs no shared memory and waits for no other warp.
#pragma once
#include "entries.cuh"

// Adds the product of 8 x 4 and 4 x 8 values to the sums of two columns, all laid out as PTX's mma.m8n8k4 has them.
template <typename Real>
INLINE void add_narrow_product(Complex<Real>& sums, Real left, Real right) {
  if constexpr (sizeof(Real) == 8 && HAS_WIDE_PRODUCT) {
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
        : "+d"(sums.re), "+d"(sums.im) : "d"(left), "d"(right));
  } else {
#pragma unroll
    for (u32 term = 0; term < QUAD; term++) {
      const Real own = __shfl_sync(~0u, left, term, QUAD);
      const u32 lane = threadIdx.x % QUAD * 2 * QUAD + term;
      sums.re = fma(own, __shfl_sync(~0u, right, lane), sums.re);
      sums.im = fma(own, __shfl_sync(~0u, right, lane + QUAD), sums.im);
    }
  }
}

// The sums of DOWN x ACROSS squares of 8 x 8 entries. A `Complex` holds one part of two neighbouring columns.
template <typename Real, u32 ACROSS, u32 REALS>
struct WarpSums {
  static constexpr u32 DOWN = 4;
  static constexpr bool IS_LEFT_REAL = REALS & LEFT_REAL, IS_RIGHT_REAL = REALS & RIGHT_REAL, HAS_IM = !(REALS & RESULT_REAL);
  Complex<Real> re[DOWN][ACROSS] = {}, im[DOWN][ACROSS] = {};

  INLINE void add_exactly(const Quarter<Real> (&lefts)[DOWN], const Quarter<Real> (&rights)[ACROSS], const Gemm& args) {
#pragma unroll
    for (u32 i = 0; i < STEP / QUAD * DOWN * ACROSS; i++) {
      const u32 term = i / (DOWN * ACROSS), down = i / ACROSS % DOWN, across = i % ACROSS;
      const Complex<Real> a = args.left.conjugates ? conjugate(lefts[down][term]) : lefts[down][term];
      const Complex<Real> b = args.right.conjugates ? conjugate(rights[across][term]) : rights[across][term];
      add_narrow_product(re[down][across], a.re, b.re);
      if (HAS_IM && !IS_RIGHT_REAL) add_narrow_product(im[down][across], a.re, b.im);
      if (!IS_LEFT_REAL && !IS_RIGHT_REAL) add_narrow_product(re[down][across], a.im, -b.im);
      if (HAS_IM && !IS_LEFT_REAL) add_narrow_product(im[down][across], a.im, b.re);
    }
  }

  // Tensor cores truncate as they add, so they sum only one step.
  INLINE void add_in_halves(const Quarter<Real> (&lefts)[DOWN], const Quarter<Real> (&rights)[ACROSS], const Gemm& args) {
    const auto operand = [](const Halves(&pairs)[2], u32 sign) {
      return uint4{pairs[0].rounded ^ sign, pairs[1].rounded ^ sign, pairs[0].correction ^ sign, pairs[1].correction ^ sign};
    };
    SplitQuarter right[ACROSS];
#pragma unroll
    for (u32 i = 0; i < ACROSS; i++) right[i] = SplitQuarter::of<false>(rights[i], args.right.conjugates, IS_RIGHT_REAL);
#pragma unroll
    for (u32 down = 0; down < DOWN; down += 2) {
      const SplitQuarter upper = SplitQuarter::of<true>(lefts[down], args.left.conjugates, IS_LEFT_REAL);
      const SplitQuarter lower = SplitQuarter::of<true>(lefts[down + 1], args.left.conjugates, IS_LEFT_REAL);
      const Halves left_re[] = {upper.re[0], lower.re[0], upper.re[1], lower.re[1]};
      const Halves left_im[] = {upper.im[0], lower.im[0], upper.im[1], lower.im[1]};
#pragma unroll
      for (u32 across = 0; across < ACROSS; across++) {
        Complex<float> own_re[2] = {}, own_im[2] = {};
        const uint4 right_re = operand(right[across].re, 0), right_im = operand(right[across].im, 0);
        add_wide_product(own_re[0], own_re[1], left_re, right_re);
        if (HAS_IM && !IS_RIGHT_REAL) add_wide_product(own_im[0], own_im[1], left_re, right_im);
        if (!IS_LEFT_REAL && !IS_RIGHT_REAL) {
          add_wide_product(own_re[0], own_re[1], left_im, operand(right[across].im, 0x80008000));
        }
        if (HAS_IM && !IS_LEFT_REAL) add_wide_product(own_im[0], own_im[1], left_im, right_re);
#pragma unroll
        for (u32 i = 0; i < 2; i++) {
          const float unscale = i ? lower.unscale : upper.unscale;
          re[down + i][across] = re[down + i][across] + own_re[i] * unscale;
          if (HAS_IM) im[down + i][across] = im[down + i][across] + own_im[i] * unscale;
        }
      }
    }
  }
};

// The grid may have any size.
template <typename Real, u32 ACROSS>
INLINE void gemm_by_warps(const GemmOnGpu& call) {
  const Gemm& args = call.args;
  with_reals(args, [&](auto reals) {
    using Sums = WarpSums<Real, ACROSS, decltype(reals)::value>;
    // The shuffle tells the compiler that a warp's lanes agree.
    const u32 own_line = threadIdx.x % 32 / QUAD, warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
#pragma unroll 1
    for (u32 number = blockIdx.x * (blockDim.x / 32) + warp;; number += gridDim.x * (blockDim.x / 32)) {
      const Share share(args, number, 8 * Sums::DOWN, 8 * ACROSS);
      if (share.slab >= args.slabs) return;
      Reader<Real, Sums::DOWN, 8> left(args.left, call.has_pairs[0], share.firsts[0], own_line, share.first_step);
      Reader<Real, ACROSS, 8> right(args.right, call.has_pairs[1], share.firsts[1], own_line, share.first_step);
      Sums sums;
#pragma unroll 1
      for (u32 step = share.first_step; step < share.end_step; step++) {
        left.read(step), right.read(step);
        if constexpr (sizeof(Real) == 4 && HAS_WIDE_PRODUCT) sums.add_in_halves(left.terms, right.terms, args);
        else sums.add_exactly(left.terms, right.terms, args);
      }
      const Writer<Real> writer(call, share, own_line);
#pragma unroll
      for (u32 i = 0; i < Sums::DOWN * ACROSS; i++) {
        writer.write(i / ACROSS, i % ACROSS, sums.re[i / ACROSS][i % ACROSS], sums.im[i / ACROSS][i % ACROSS]);
      }
    }
  });
}
