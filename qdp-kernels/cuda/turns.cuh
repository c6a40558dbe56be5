// Phases as wrapping integer fractions of a turn, whose sums are exact however many terms they have.
#pragma once
#include "complex.cuh"

template <typename Real>
using Turns = std::conditional_t<sizeof(Real) == 4, u32, u64>;

// Fast sines are the hardware's, which are off by up to 4e-7. Over many repetitions that error would add up.
enum class Sines { Fast, Precise };

__device__ __noinline__ double principal_angle(double angle) {
  double sine, cosine;
  sincos(angle, &sine, &cosine);
  return atan2(sine, cosine);
}

template <typename Real>
INLINE Turns<Real> to_turns(double angle) {
  // 1 / 2π in two parts, which is enough up to the limit below.
  constexpr double HIGH = 0x1.45f306dc9c883p-3, LOW = -0x1.6b01ec5417056p-57;
  // Adding 1.5 * 2^20 leaves the fraction of a turn in a float64's lowest 32 bits.
  if (sizeof(Real) == 4 && fabs(angle) < 0x1p20) return __double2loint(fma(angle, HIGH, 0x1.8p20));
  if (fabs(angle) > 0x1p45) angle = principal_angle(angle);
  const double fraction = fma(angle, LOW, fma(angle, HIGH, -rint(angle * HIGH)));
  if constexpr (sizeof(Real) == 4) return u32(__double2ll_rn(fraction * 0x1p32));
  else return u64(__double2ll_rn(fraction * 0x1p63)) << 1;
}

// exp(2πi turns)
template <Sines SINES>
INLINE Complex<float> unit(u32 turns) {
  Complex<float> value;
  if constexpr (SINES == Sines::Fast) __sincosf(float(int(turns)) * 0x1.921fb6p-30f, &value.im, &value.re);
  else sincospif(float(int(turns)) * 0x1p-31f, &value.im, &value.re);
  return value;
}

template <Sines>
INLINE Complex<double> unit(u64 turns) {
  Complex<double> value;
  sincospi(double(i64(turns)) * 0x1p-63, &value.im, &value.re);
  return value;
}
