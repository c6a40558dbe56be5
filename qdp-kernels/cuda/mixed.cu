// The kernels that run a circuit with channels, by the names that qdp-core/src/cuda looks them up with.
#include "kernel.cuh"
#include "mixed/pass.cuh"
#include "mixed/transfers.cuh"
#include "mixed/whole.cuh"

#define MIXED_PASS_KERNELS(stem, name, threads, blocks, ...)                           \
  KERNEL(stem##_##name, WithMixed<MixedPass>, threads, blocks, mixed_pass<__VA_ARGS__>) \
  KERNEL(stem##_backward_##name, WithMixed<MixedPass>, threads, 1, mixed_pass_backward<__VA_ARGS__>)

#define MIXED_KERNELS(name, Real, threads)                                                              \
  MIXED_PASS_KERNELS(mixed_pass, name, threads, 1, Real, false)                                         \
  MIXED_PASS_KERNELS(mixed_plain_pass, name, threads, 2, Real, true)                                    \
  KERNEL(mixed_transfers_##name, WithMixed<Transfers>, 256, 1, mixed_transfers<Real>)                   \
  KERNEL(mixed_transfers_backward_##name, WithMixed<Transfers>, 256, 1, mixed_transfers_backward<Real>) \
  KERNEL(mixed_unfold_##name, WithMixed<Unfold>, 256, 1, mixed_unfold<Real>)                            \
  KERNEL(mixed_unfold_backward_##name, WithMixed<Unfold>, 256, 1, mixed_fold<Real>)

MIXED_KERNELS(f32, float, 512)
MIXED_KERNELS(f64, double, 256)
KERNEL(mixed_small_plain_pass_backward_f32, WithMixed<MixedPass>, 256, 3, mixed_pass_backward<float, true>)
KERNEL(mixed_normalize_f64, WithMixed<Normalize>, 256, 1, mixed_normalize)
KERNEL(mixed_normalize_backward_f64, WithMixed<Normalize>, 256, 1, mixed_normalize_backward)
