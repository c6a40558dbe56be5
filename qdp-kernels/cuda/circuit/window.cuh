// Arithmetic on the 16 amplitudes that a thread holds in registers. Every index is known at compile time.
#pragma once
#include "../args.cuh"
#include "phasors.cuh"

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

// What a pass's kernel is promised. Each promise makes it shorter.
template <bool ARE_UNCONTROLLED, bool HAVE_SHEARS, bool ARE_REAL>
struct Stages {
  // Each stage measures, shears, or has only gates without controls, which then run without their ops being read.
  static constexpr bool UNCONTROLLED = ARE_UNCONTROLLED;
  static constexpr bool SHEARS = HAVE_SHEARS;
  // As `CircuitPass::is_real`. Gates and terms then leave the imaginary parts where they lie.
  static constexpr bool IS_REAL = ARE_REAL;
};

template <bool IS_REAL, typename Real>
INLINE Complex<Real> take(const Complex<Real>* slot) { return IS_REAL ? Complex<Real>{slot->re, 0} : load(slot); }

template <bool IS_REAL, typename Real>
INLINE void put(Complex<Real>* slot, Complex<Real> value) {
  if constexpr (IS_REAL) slot->re = value.re;
  else store(slot, value);
}

// Multiplies each amplitude by exp(2πi turns).
template <bool IS_REAL, typename Turn, typename... Amplitudes>
INLINE void turn(Turn turns, Amplitudes&... amplitudes) {
  if constexpr (IS_REAL) {
    ((amplitudes.re = is_half(turns) ? -amplitudes.re : amplitudes.re), ...);
  } else {
    const auto factor = phasor(turns);
    ((amplitudes = amplitudes * factor), ...);
  }
}

template <typename Real, bool IS_REAL>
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
    if constexpr (IS_REAL) {
      const Real to_p = b.re * q.re, to_q = c.re * p.re;
      p.re = fma(a.re, p.re, to_p), q.re = fma(d.re, q.re, to_q);
      return;
    }
    const Real p_re = fma(-a.im, p.im, fma(b.re, q.re, -b.im * q.im));
    const Real p_im = fma(a.im, p.re, fma(b.re, q.im, b.im * q.re));
    const Real q_re = fma(-d.im, q.im, fma(c.re, p.re, -c.im * p.im));
    const Real q_im = fma(d.im, q.re, fma(c.re, p.im, c.im * p.re));
    p = {fma(a.re, p.re, p_re), fma(a.re, p.im, p_im)};
    q = {fma(d.re, q.re, q_re), fma(d.re, q.im, q_im)};
  }

  // The same where q is 0.
  INLINE void apply_to_lower(Complex<Real>& p, Complex<Real>& q) const {
    if constexpr (IS_REAL) q.re = c.re * p.re, p.re *= a.re;
    else q = c * p, p = a * p;
  }

  // Adds a pair's share to this gate's four sensitivities, and undoes the gate on the state and on its gradient.
  INLINE void undo(Window<Real>& state, Window<Real>& adjoint, u32 lower, u32 upper, Real* sensitivities) const {
    const Complex<Real> p = state[lower], q = state[upper], l = adjoint[lower], m = adjoint[upper];
    if constexpr (!IS_REAL) {
      sensitivities[0] = fma(l.re, p.im, fma(-l.im, p.re, sensitivities[0]));
      sensitivities[1] = fma(m.re, q.im, fma(-m.im, q.re, sensitivities[1]));
      sensitivities[2] = fma(l.re, q.im, fma(-l.im, q.re, fma(m.re, p.im, fma(-m.im, p.re, sensitivities[2]))));
      sensitivities[3] = fma(m.im, p.im, fma(-l.im, q.im, sensitivities[3]));
    }
    sensitivities[3] = fma(m.re, p.re, fma(-l.re, q.re, sensitivities[3]));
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
