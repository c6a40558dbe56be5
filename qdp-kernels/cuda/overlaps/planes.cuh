// Tensor cores multiply float16, so each part of an amplitude is first split into a rounded value and a correction.
#pragma once
#include "../args.cuh"
#include "../halves.cuh"

// How many amplitudes of a row one step holds.
constexpr u32 STEP = 16;
// Amplitudes are at most 1. Scaled, they are within float16's range, and those that matter are not subnormal.
constexpr float SCALE = 0x1p14f;
// A step is four planes of float16: the rounded real parts and their corrections, then the same for the imaginary
// parts.
constexpr u32 IMAGINARY = 2, ROUNDED = 0, CORRECTION = 1, PLANES = 4;
static_assert(PLANES * STEP == FACTOR_STEP);

// Which of the left factor, the right one and the overlaps are real. Their imaginary parts are not multiplied.
constexpr u32 NONE_REAL = 0, LEFT_REAL = 1, RIGHT_REAL = 2, RESULT_REAL = 4, ALL_REAL = 7;

// Calls multiply(is first, left's plane, right's plane) for the products that make up the real or the imaginary part of
// an overlap, the smallest first. Products of two corrections are below 2^-22, and are left out. For the imaginary
// part, which is re im - im re, the caller negates the left's imaginary planes.
template <u32 REALS, typename Multiply>
INLINE void for_each_product(u32 part, Multiply multiply) {
  const u32 with_real = part * IMAGINARY, with_imaginary = IMAGINARY - with_real;
  bool is_first = true;
  const auto add = [&](u32 left, u32 right) {
    if ((REALS & LEFT_REAL && left >= IMAGINARY) || (REALS & RIGHT_REAL && right >= IMAGINARY)) return;
    multiply(is_first, left, right);
    is_first = false;
  };
  add(CORRECTION, with_real + ROUNDED);
  add(ROUNDED, with_real + CORRECTION);
  add(IMAGINARY + CORRECTION, with_imaginary + ROUNDED);
  add(IMAGINARY + ROUNDED, with_imaginary + CORRECTION);
  add(ROUNDED, with_real + ROUNDED);
  add(IMAGINARY + ROUNDED, with_imaginary + ROUNDED);
}
