// Copies packed states into either precision.
#pragma once
#include "args.cuh"

// Each input row is one amplitude.
template <typename Real>
INLINE void convert(const Batch& batch) {
  const u64 index = u64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (index >= batch.rows.count) return;
  const auto amplitude = batch.rows.dtype == DType::Complex64
                             ? rounded<Real>(load(reinterpret_cast<const Complex<float>*>(batch.rows.start) + index))
                             : rounded<Real>(load(reinterpret_cast<const Complex<double>*>(batch.rows.start) + index));
  store(static_cast<Complex<Real>*>(batch.states) + index, amplitude);
}
