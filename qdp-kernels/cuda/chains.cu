// The kernels for the overlaps of chains of tensors, by the names that qdp-core/src/cuda looks them up with.
//
// With F for an environment, and A and B for the slices of a pair's two rows, a site makes the sum of (Fᵀ B)ᵀ conj(A).
// Going back, R is the derivative by the environment after a site, and U = conj(A) Rᵀ. The derivative by F is then the
// sum of B Uᵀ, and that by B is F U.
#include "chains/narrow.cuh"
#include "chains/wide.cuh"
#include "kernel.cuh"

#define NARROW(suffix, Real, N, blocks, backward_blocks)                                    \
  KERNEL(chain_narrow_##suffix##_##N, ChainOverlaps, 256, blocks, narrow_overlaps<Real, N>) \
  KERNEL(chain_narrow_backward_##suffix##_##N, ChainOverlaps, 256, backward_blocks, narrow_gradient<Real, N>)

NARROW(f32, float, 1, 4, 4)
NARROW(f32, float, 2, 4, 3)
NARROW(f32, float, 4, 2, 1)
NARROW(f64, double, 1, 4, 3)
NARROW(f64, double, 2, 2, 2)
NARROW(f64, double, 4, 1, 1)
KERNEL(chain_wide_f32, ChainOverlaps, 256, 2, wide_overlaps<float>)
KERNEL(chain_wide_f64, ChainOverlaps, 256, 1, wide_overlaps<double>)
KERNEL(chain_wide_backward_f32, ChainOverlaps, 256, 2, wide_gradient<float>)
KERNEL(chain_wide_backward_f64, ChainOverlaps, 256, 1, wide_gradient<double>)
