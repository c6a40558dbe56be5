// The sums of a square of a product, a step at a time. Four threads bring each line of a factor's step, four terms
// each. A buffer holds the lines of the left factor, and then those of the right.
#pragma once
#include "../overlaps/overlaps.cuh"
#include "../sums.cuh"

constexpr u32 QUAD = 4, BUFFERS = 2;

template <typename Real>
using Quarter = Complex<Real>[STEP / QUAD];

// Float32, on tensor cores. Each line of the left factor gets a scale for each step, so it may have any size.
template <u32 SIDE>
struct SquareOfHalves {
  using Real = float;
  Overlaps<SIDE, 2> overlaps;

  INLINE SquareOfHalves() {
#pragma unroll
    for (u32 i = 0; i < 2 * overlaps.HELD; i++) overlaps.total(i % 2, i / 2) = 0;
  }

  // The whole warp must call.
  INLINE static void put(u32 buffer, u32 side, u32 line, const Quarter<float>& terms, bool conjugates, bool is_real) {
    const float scale = side ? SCALE : scale_of_left(buffer, line, terms, is_real);
    // An overlap conjugates its left factor.
    const float signed_scale = conjugates == bool(side) ? -scale : scale;
    const u32 row = (2 * buffer + side) * SIDE + line, quarter = threadIdx.x % QUAD;
    const auto put_planes = [&](u32 first, float Complex<float>::*part, float by) {
      const Halves low(terms[0].*part * by, terms[1].*part * by), high(terms[2].*part * by, terms[3].*part * by);
      const auto at = [&](u32 plane) {
        return reinterpret_cast<uint2*>(Overlaps<SIDE, 2>::place(row, 2 * (first + plane) + quarter / 2)) + quarter % 2;
      };
      *at(ROUNDED) = {low.rounded, high.rounded}, *at(CORRECTION) = {low.correction, high.correction};
    };
    put_planes(0, &Complex<float>::re, scale);
    if (!is_real) put_planes(IMAGINARY, &Complex<float>::im, signed_scale);
  }

  INLINE void publish() const { overlaps.publish(); }

  template <u32 REALS>
  INLINE void multiply(u32 buffer) {
    overlaps.template multiply<REALS, true>(2 * buffer * SIDE, scales(buffer));
  }

  INLINE void store(u32 part, float* square, u32 pitch) const { overlaps.store(part, square, pitch); }

 private:
  INLINE static float* scales(u32 buffer) {
    __shared__ alignas(32) float all[BUFFERS][SIDE];
    return all[buffer];
  }

  // Gives the power of two that takes the step's largest part to between SCALE and twice that, and notes what undoes
  // it and the right factor's scale. The least exponent keeps that within float32's range.
  INLINE static float scale_of_left(u32 buffer, u32 line, const Quarter<float>& terms, bool is_real) {
    constexpr u32 ONE = 127, SCALE_BITS = 14, LEAST = 2 * SCALE_BITS + 1;
    static_assert(SCALE == 1 << SCALE_BITS);
    float re = 0, im = 0;
#pragma unroll
    for (const Complex<float>& term : terms) re = fmaxf(re, fabsf(term.re)), im = fmaxf(im, fabsf(term.im));
    u32 exponent = max(__float_as_uint(is_real ? re : fmaxf(re, im)) >> 23, LEAST);
#pragma unroll
    for (u32 bit = 1; bit < QUAD; bit *= 2) exponent = max(exponent, from_lane_xor(exponent, bit));
    if (threadIdx.x % QUAD == 0) scales(buffer)[line] = __uint_as_float(exponent - 2 * SCALE_BITS << 23);
    return __uint_as_float(2 * ONE + SCALE_BITS - exponent << 23);
  }
};

// Float64. A thread sums the products of four lines of each factor.
template <u32 SIDE>
struct SquareOfDoubles {
  using Real = double;
  static constexpr u32 HELD = 4, APART = SIDE / HELD, PITCH = STEP + 1;
  static_assert(APART * APART == 2 * SIDE);
  Complex<double> totals[HELD][HELD] = {};

  INLINE static void put(u32 buffer, u32 side, u32 line, const Quarter<double>& terms, bool conjugates, bool) {
#pragma unroll
    for (u32 i = 0; i < STEP / QUAD; i++) {
      ::store(place(buffer, side, line) + i * QUAD + threadIdx.x % QUAD, conjugates ? conjugate(terms[i]) : terms[i]);
    }
  }

  INLINE void publish() const {}

  template <u32 REALS>
  INLINE void multiply(u32 buffer) {
    const Complex<double>*lefts = place(buffer, 0, threadIdx.x / APART), *rights = place(buffer, 1, threadIdx.x % APART);
#pragma unroll 2
    for (u32 term = 0; term < STEP; term++) {
#pragma unroll
      for (u32 i = 0; i < HELD * HELD; i++) {
        const Complex<double> a = load(lefts + i / HELD * APART * PITCH + term);
        const Complex<double> b = load(rights + i % HELD * APART * PITCH + term);
        Complex<double>& total = totals[i / HELD][i % HELD];
        total.re = fma(a.re, b.re, total.re);
        if (!(REALS & (LEFT_REAL | RIGHT_REAL))) total.re = fma(-a.im, b.im, total.re);
        if (!(REALS & (RIGHT_REAL | RESULT_REAL))) total.im = fma(a.re, b.im, total.im);
        if (!(REALS & (LEFT_REAL | RESULT_REAL))) total.im = fma(a.im, b.re, total.im);
      }
    }
  }

  INLINE void store(u32 part, double* square, u32 pitch) const {
#pragma unroll
    for (u32 i = 0; i < HELD * HELD; i++) {
      const Complex<double> total = totals[i / HELD][i % HELD];
      square[(threadIdx.x / APART + i / HELD * APART) * pitch + threadIdx.x % APART + i % HELD * APART] =
          part ? total.im : total.re;
    }
  }

 private:
  INLINE static Complex<double>* place(u32 buffer, u32 side, u32 line) {
    return shared_memory<Complex<double>>() + ((2 * buffer + side) * SIDE + line) * PITCH;
  }
};
