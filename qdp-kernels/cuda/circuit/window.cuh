// Arithmetic on the 16 amplitudes that a thread holds in registers. Every index is known at compile time.
#pragma once
#include "../args.cuh"
#include "../turns.cuh"

#define EACH_IN_WINDOW(i) _Pragma("unroll") for (u32 i = 0; i < WINDOW; i++)

// Hides a value's origin from the compiler, which would otherwise repeat the scaling to bytes for each address of a
// window.
INLINE u32 opaque(u32 value) {
  asm("" : "+r"(value));
  return value;
}

// The index or the place of value i of a window, given those of its first value and of each step.
INLINE u32 spanned(u32 i, u32 first, const u32 (&steps)[WINDOW_BITS]) {
  return first ^ (i & 1 ? steps[0] : 0) ^ (i & 2 ? steps[1] : 0) ^ (i & 4 ? steps[2] : 0) ^ (i & 8 ? steps[3] : 0);
}

template <typename Real>
using Window = Complex<Real>[WINDOW];

template <typename Real>
struct GateMatrix {
  Complex<Real> a, b, c, d;

  INLINE static GateMatrix at(const Real* entries) {
    using Half = Pack<Complex<Real>, 2>;
    const Half upper = reinterpret_cast<const Half*>(entries)[0], lower = reinterpret_cast<const Half*>(entries)[1];
    return {upper.values[0], upper.values[1], lower.values[0], lower.values[1]};
  }

  INLINE GateMatrix inverse() const { return {conjugate(a), conjugate(c), conjugate(b), conjugate(d)}; }

  // Each part's old value enters in the last instruction, so that it is updated in place and no register is copied.
  INLINE void apply(Complex<Real>& p, Complex<Real>& q) const {
    const Real p_re = fma(-a.im, p.im, fma(b.re, q.re, -b.im * q.im));
    const Real p_im = fma(a.im, p.re, fma(b.re, q.im, b.im * q.re));
    const Real q_re = fma(-d.im, q.im, fma(c.re, p.re, -c.im * p.im));
    const Real q_im = fma(d.im, q.re, fma(c.re, p.im, c.im * p.re));
    p = {fma(a.re, p.re, p_re), fma(a.re, p.im, p_im)};
    q = {fma(d.re, q.re, q_re), fma(d.re, q.im, q_im)};
  }

  // Adds a pair's share to this gate's four sensitivities, and undoes the gate on the state and on its gradient.
  INLINE void undo(Window<Real>& state, Window<Real>& adjoint, u32 lower, u32 upper, Real* sensitivities) const {
    const Complex<Real> p = state[lower], q = state[upper], l = adjoint[lower], m = adjoint[upper];
    sensitivities[0] = fma(l.re, p.im, fma(-l.im, p.re, sensitivities[0]));
    sensitivities[1] = fma(m.re, q.im, fma(-m.im, q.re, sensitivities[1]));
    sensitivities[2] = fma(l.re, q.im, fma(-l.im, q.re, fma(m.re, p.im, fma(-m.im, p.re, sensitivities[2]))));
    sensitivities[3] = fma(m.re, p.re, fma(m.im, p.im, fma(-l.re, q.re, fma(-l.im, q.im, sensitivities[3]))));
    inverse().apply(state[lower], state[upper]), inverse().apply(adjoint[lower], adjoint[upper]);
  }
};

// Calls visit(lower, upper) for the pairs across a bit of the window whose lower index is among the `active` bits.
template <u32 BIT, bool CONTROLLED, typename Visit>
INLINE void for_each_pair_across(u32 active, Visit visit) {
  EACH_IN_WINDOW(i) {
    if (!(i >> BIT & 1) && (!CONTROLLED || active >> i & 1)) visit(i, i | 1 << BIT);
  }
}

template <bool CONTROLLED, typename Visit>
INLINE void for_each_pair(u32 bit, u32 active, Visit visit) {
  if (bit < 2) {
    bit == 0 ? for_each_pair_across<0, CONTROLLED>(active, visit) : for_each_pair_across<1, CONTROLLED>(active, visit);
  } else {
    bit == 2 ? for_each_pair_across<2, CONTROLLED>(active, visit) : for_each_pair_across<3, CONTROLLED>(active, visit);
  }
}

// Replaces values[i] by the sum over j of (-1)^popcount(i & j) values[j].
template <typename T>
INLINE void walsh_transform(T (&values)[WINDOW]) {
#pragma unroll
  for (u32 bit = 1; bit < WINDOW; bit *= 2) {
    EACH_IN_WINDOW(i) {
      if (i & bit) continue;
      const T lower = values[i], upper = values[i | bit];
      values[i] = lower + upper, values[i | bit] = lower - upper;
    }
  }
}

// exp(2πi turns). Whole quarter turns are removed before the angle is rounded to a float, which gains two bits.
INLINE Complex<float> phasor(u32 turns) {
  const float x = float(int(turns << 2)) * 0x1.921fb6p-32f, square = x * x;
  const float sine =
      fma(x * square, fma(square, fma(square, fma(square, 1.f / 362880, -1.f / 5040), 1.f / 120), -1.f / 6), x);
  const float tail = fma(square, fma(square, fma(square, -1.f / 3628800, 1.f / 40320), -1.f / 720), 1.f / 24);
  const float cosine = fma(square, fma(square, tail, -.5f), 1.f);
  const u32 quarters = (turns + (1 << 29)) >> 30;
  const Complex<float> value = quarters & 1 ? Complex<float>{-sine, cosine} : Complex<float>{cosine, sine};
  return quarters & 2 ? value * -1.f : value;
}

__device__ __noinline__ Complex<double> phasor(u64 turns) { return unit<Sines::Precise>(turns); }
