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

// Calls multiply(is first, left's plane, right's plane) for the products that make up the real or the imaginary part of
// an overlap, the smallest first. Products of two corrections are below 2^-22, and are left out. For the imaginary
// part, which is re im - im re, the caller negates the left's imaginary planes.
template <typename Multiply>
INLINE void for_each_product(u32 part, Multiply multiply) {
  const u32 with_real = part * IMAGINARY, with_imaginary = IMAGINARY - with_real;
  multiply(true, CORRECTION, with_real + ROUNDED);
  multiply(false, ROUNDED, with_real + CORRECTION);
  multiply(false, IMAGINARY + CORRECTION, with_imaginary + ROUNDED);
  multiply(false, IMAGINARY + ROUNDED, with_imaginary + CORRECTION);
  multiply(false, ROUNDED, with_real + ROUNDED);
  multiply(false, IMAGINARY + ROUNDED, with_imaginary + ROUNDED);
}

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
