// Cosines and sines for a circuit's gates and terms, as exp(i angle).
#pragma once
#include "../turns.cuh"

// Up to an eighth of a turn, sin x = x + x³ sine_tail(x²) and cos x = 1 - x² / 2 + x⁴ cosine_tail(x²).
INLINE float sine_tail(float square) {
  return fma(square, fma(square, fma(square, 1.f / 362880, -1.f / 5040), 1.f / 120), -1.f / 6);
}

INLINE float cosine_tail(float square) {
  return fma(square, fma(square, fma(square, -1.f / 3628800, 1.f / 40320), -1.f / 720), 1.f / 24);
}

INLINE Complex<float> turned_by_quarters(float cosine, float sine, u32 quarters) {
  const Complex<float> value = quarters & 1 ? Complex<float>{-sine, cosine} : Complex<float>{cosine, sine};
  return quarters & 2 ? value * -1.f : value;
}

// exp(2πi turns). Whole quarter turns are removed before the angle is rounded to a float, which gains two bits.
INLINE Complex<float> phasor(u32 turns) {
  const float x = float(int(turns << 2)) * 0x1.921fb6p-32f, square = x * x;
  const float cosine = fma(square, fma(square, cosine_tail(square), -.5f), 1.f);
  return turned_by_quarters(cosine, fma(x * square, sine_tail(square), x), (turns + (1 << 29)) >> 30);
}

__device__ __noinline__ Complex<double> phasor(u64 turns) { return unit<Sines::Precise>(turns); }

// Whether a sum that is 0 or half a turn, but for rounding, is the latter.
template <typename Turn>
INLINE bool is_half(Turn turns) { return std::make_signed_t<Turn>(turns + (Turn(1) << (8 * sizeof(Turn) - 2))) < 0; }

// Most cards take far longer to compare float64 numbers than their bits. It is 1024 for what is not finite.
INLINE int exponent_of(double value) { return (__double2hiint(value) >> 20 & 0x7ff) - 1023; }

template <typename Real>
INLINE Complex<Real> phasor_of_angle(double angle) {
  if constexpr (sizeof(Real) == 8) {
    Complex<double> value;
    sincos(angle, &value.im, &value.re);
    return value;
  } else {
    // Most cards have few float64 units, so only the quarter turns are removed in float64. What rounding the rest to a
    // float loses is added back, since a gate that is repeated repeats its error.
    constexpr double ROUNDER = 0x1.8p52, QUARTER = 0x1.921fb54442d18p0;
    if (exponent_of(angle) >= 20) angle = principal_angle(angle);
    const double quarters = fma(angle, 1 / QUARTER, ROUNDER), rest = fma(ROUNDER - quarters, QUARTER, angle);
    const float x = float(rest), lost = float(rest - x), square = __fmul_rn(x, x), near = fma(square, -.5f, 1.f);
    const float missing = fma(square, -.5f, 1 - near) - fma(x, lost, fma(x, x, -square) / 2);
    const float cosine = near + fma(square * square, cosine_tail(square), missing);
    return turned_by_quarters(cosine, x + fma(x * square, sine_tail(square), lost * near), __double2loint(quarters));
  }
}
