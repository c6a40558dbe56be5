// The kernels that run a circuit's stages, by the names that qdp-core/src/cuda looks them up with.
#include "circuit/coefficients.cuh"
#include "circuit/pass.cuh"
#include "kernel.cuh"

#define PASS_KERNELS(stem, name, threads, ...)                                          \
  KERNEL(stem##_##name, WithTables<CircuitPass>, threads, 3, circuit_pass<__VA_ARGS__>) \
  KERNEL(stem##_backward_##name, WithTables<CircuitPass>, threads, 2, circuit_pass_backward<__VA_ARGS__>)

#define CIRCUIT_KERNELS(name, Real, threads)                                                              \
  PASS_KERNELS(circuit_pass, name, threads, Real, false)                                                  \
  PASS_KERNELS(circuit_uncontrolled_pass, name, threads, Real, true)                                      \
  KERNEL(circuit_shear_pass_backward_##name, WithTables<CircuitPass>, threads, 2,                         \
         circuit_pass_backward<Real, false, true>)                                                        \
  KERNEL(circuit_coefficients_##name, WithTables<CoefficientsOnGpu>, COEFFICIENT_THREADS, 3,              \
         circuit_coefficients<Real>)                                                                      \
  KERNEL(circuit_coefficients_backward_##name, WithTables<CoefficientsOnGpu>, COEFFICIENT_THREADS, 2,     \
         circuit_coefficients_backward<Real>)

CIRCUIT_KERNELS(f32, float, 256)
CIRCUIT_KERNELS(f64, double, 128)
KERNEL(circuit_export_f64, WithTables<Export>, EXPORT_THREADS, 1, circuit_export_sums)
