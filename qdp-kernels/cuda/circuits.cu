// The kernels that run a circuit's stages, by the names that qdp-core/src/cuda looks them up with.
#include "circuit/coefficients.cuh"
#include "circuit/matrices.cuh"
#include "circuit/pass.cuh"
#include "kernel.cuh"

#define PASS_KERNELS(stem, name, threads, ...)                                          \
  KERNEL(stem##_##name, WithTables<CircuitPass>, threads, 3, circuit_pass<__VA_ARGS__>) \
  KERNEL(stem##_backward_##name, WithTables<CircuitPass>, threads, 2, circuit_pass_backward<__VA_ARGS__>)

#define CIRCUIT_KERNELS(name, Real, threads)                                                              \
  PASS_KERNELS(circuit_pass, name, threads, Real, false, false)                                           \
  PASS_KERNELS(circuit_uncontrolled_pass, name, threads, Real, true, false)                               \
  PASS_KERNELS(circuit_shear_pass, name, threads, Real, false, true)                                      \
  PASS_KERNELS(circuit_uncontrolled_shear_pass, name, threads, Real, true, true)                          \
  KERNEL(circuit_coefficients_##name, WithTables<CoefficientsOnGpu>, COEFFICIENT_THREADS, 3,              \
         circuit_coefficients<Real>)                                                                      \
  KERNEL(circuit_coefficients_backward_##name, WithTables<CoefficientsOnGpu>, COEFFICIENT_THREADS, 2,     \
         circuit_coefficients_backward<Real>)

#define MATRIX_KERNEL(stem, name, Real, Args, threads) KERNEL(stem##_##name, WithTables<Args>, threads, 1, stem<Real>)

#define MATRIX_KERNELS(name, Real)                                                       \
  MATRIX_KERNEL(matrix_entries, name, Real, MatrixEntriesOnGpu, MATRIX_THREADS)          \
  MATRIX_KERNEL(matrix_entries_backward, name, Real, MatrixEntriesOnGpu, MATRIX_THREADS) \
  MATRIX_KERNEL(matrix_check, name, Real, MatrixEntriesOnGpu, MATRIX_THREADS)            \
  MATRIX_KERNEL(matrix_product, name, Real, MatrixProduct, MATRIX_THREADS)               \
  MATRIX_KERNEL(column_product, name, Real, MatrixProduct, MATRIX_THREADS)               \
  MATRIX_KERNEL(matrix_gradient, name, Real, MatrixGradient, MATRIX_GRADIENT_THREADS)

MATRIX_KERNELS(f32, float)
MATRIX_KERNELS(f64, double)
CIRCUIT_KERNELS(f32, float, 256)
CIRCUIT_KERNELS(f64, double, 128)
KERNEL(circuit_export_f64, WithTables<Export>, EXPORT_THREADS, 1, circuit_export_sums)
