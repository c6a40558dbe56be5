// The product of two large complex matrices, by the names that qdp-core/src/cuda looks its kernels up with.
#include "gemm/warps.cuh"
#include "kernel.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "gemm/warpgroups.cuh"
INLINE void gemm_of_large(const GemmOnGpu& call) {
  with_reals(call.args, [&](auto reals) { square_by_warpgroups<decltype(reals)::value>(call); });
}
#else
INLINE void gemm_of_large(const GemmOnGpu& call) { gemm_by_warps<float, 2>(call); }
#endif

// A thread for each entry.
template <typename Real>
INLINE void identity(const Identity& args) {
  const u32 entry = u32(thread_number());
  if (entry >> 2 * args.bits) return;
  store(static_cast<Complex<Real>*>(args.matrix) + entry, {Real(entry >> args.bits == (entry & low_mask(args.bits))), 0});
}

KERNEL(identity_f32, Identity, 256, 1, identity<float>)
KERNEL(identity_f64, Identity, 256, 1, identity<double>)
KERNEL(gemm_f32_narrow, GemmOnGpu, 128, 4, gemm_by_warps<float, 2>)
KERNEL(gemm_f32_wide, GemmOnGpu, 128, 3, gemm_by_warps<float, 4>)
KERNEL(gemm_f32_large, GemmOnGpu, 256, 1, gemm_of_large)
KERNEL(gemm_f64_narrow, GemmOnGpu, 128, 2, gemm_by_warps<double, 2>)
