// Where the overlaps of chains go, and where their gradient comes from.
#pragma once
#include "../args.cuh"

template <typename Real>
INLINE const Complex<Real>* chain_of(const ChainOverlaps& args, u32 side, u32 row) {
  return static_cast<const Complex<Real>*>(args.sides[side]) + u64(row) * args.length;
}

template <typename Real>
INLINE void write_entry(const ChainOverlaps& args, u32 i, u32 j, Complex<Real> overlap) {
  const u64 at = u64(i) * args.counts[1] + j;
  if (args.is_squared) static_cast<Real*>(args.entries)[at] = overlap.re * overlap.re + overlap.im * overlap.im;
  else store(static_cast<Complex<Real>*>(args.entries) + at, overlap);
}

template <typename Real>
INLINE void write_overlap(const ChainOverlaps& args, u32 i, u32 j, Complex<Real> overlap) {
  if (args.is_symmetric && i > j) return;
  if (args.is_symmetric && i < j) write_entry(args, j, i, conjugate(overlap));
  write_entry(args, i, j, overlap);
}

// The derivative by the last environment.
template <typename Real>
INLINE Complex<Real> seed_of(const ChainOverlaps& args, u32 i, u32 j) {
  return conjugate(load(static_cast<const Complex<Real>*>(args.entries) + u64(i) * args.counts[1] + j));
}

// Only one thread ever adds to an address, so the order is fixed. Unlike a plain sum, an atomic one waits for no load.
template <typename Real>
INLINE void add_derivative(Complex<Real>* gradient, Complex<Real> derivative, bool is_first) {
  if (is_first) return store(gradient, conjugate(derivative));
  atomicAdd(&gradient->re, derivative.re), atomicAdd(&gradient->im, -derivative.im);
}
