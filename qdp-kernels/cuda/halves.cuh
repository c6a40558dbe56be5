// Tensor cores multiply float16. Two of those hold 22 bits of a float32, and three products keep nearly as many.
#pragma once
#include <cuda_fp16.h>

#include "complex.cuh"

// Two floats as a pair of rounded float16, and the pair of their corrections.
struct Halves {
  u32 rounded, correction;

  Halves() = default;

  INLINE Halves(float first, float second) {
    const half2 near = __floats2half2_rn(first, second);
    const half2 rest = __floats2half2_rn(first - __low2float(near), second - __high2float(near));
    rounded = reinterpret_cast<const u32&>(near), correction = reinterpret_cast<const u32&>(rest);
  }
};

#if __CUDA_ARCH__ >= 800
constexpr bool HAS_WIDE_PRODUCT = true;
#else
constexpr bool HAS_WIDE_PRODUCT = false;
#endif

// A warp adds the product of 16 x 16 and 16 x 8 values to its sums, all laid out as PTX's mma.m16n8k16 has them.
// `right` is two rounded pairs, and then their corrections.
INLINE void add_wide_product(Complex<float>& upper, Complex<float>& lower, const Halves (&left)[4], uint4 right) {
#if __CUDA_ARCH__ >= 800
  const auto add = [&](u32 Halves::*part, u32 first, u32 second) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(upper.re), "+f"(upper.im), "+f"(lower.re), "+f"(lower.im)
        : "r"(left[0].*part), "r"(left[1].*part), "r"(left[2].*part), "r"(left[3].*part), "r"(first), "r"(second));
  };
  add(&Halves::correction, right.x, right.y);
  add(&Halves::rounded, right.z, right.w);
  add(&Halves::rounded, right.x, right.y);
#endif
}
