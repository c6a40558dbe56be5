// The kernels that run a circuit's stages, by the names that qdp-core/src/cuda looks them up with.
#include "circuit/coefficients.cuh"
#include "circuit/matrices.cuh"
#include "circuit/pass.cuh"
#include "kernel.cuh"

// A real window takes half the registers, so one more block fits.
#define PASS_KERNELS(stem, name, Real, threads, ...)                                                \
  KERNEL(stem##_##name, WithTables<CircuitPass>, threads, (3 + Stages<__VA_ARGS__>::IS_REAL),       \
         circuit_pass<Real, Stages<__VA_ARGS__>>)                                                   \
  KERNEL(stem##_backward_##name, WithTables<CircuitPass>, threads, 2, circuit_pass_backward<Real, Stages<__VA_ARGS__>>)

#define COEFFICIENT_KERNEL(name, blocks, ...) \
  KERNEL(circuit_coefficients_##name, WithTables<CoefficientsOnGpu>, COEFFICIENT_THREADS, blocks, __VA_ARGS__)

// Shears have kernels of their own, so that they cost others no registers.
#define CIRCUIT_KERNELS(name, Real, threads, blocks)                                   \
  PASS_KERNELS(circuit_pass, name, Real, threads, false, false, false)                 \
  PASS_KERNELS(circuit_uncontrolled_pass, name, Real, threads, true, false, false)     \
  PASS_KERNELS(circuit_shear_pass, name, Real, threads, false, true, false)            \
  PASS_KERNELS(circuit_uncontrolled_shear_pass, name, Real, threads, true, true, false) \
  PASS_KERNELS(circuit_real_pass, name, Real, threads, false, false, true)             \
  PASS_KERNELS(circuit_uncontrolled_real_pass, name, Real, threads, true, false, true) \
  COEFFICIENT_KERNEL(name, blocks + 1, circuit_coefficients<Real, Real>)               \
  COEFFICIENT_KERNEL(backward_##name, blocks, circuit_coefficients_backward<Real>)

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
CIRCUIT_KERNELS(f32, float, 256, 4)
CIRCUIT_KERNELS(f64, double, 128, 2)
COEFFICIENT_KERNEL(f32_precise, 3, circuit_coefficients<float, double>)
KERNEL(circuit_export_f64, WithTables<Export>, EXPORT_THREADS, 1, circuit_export_sums)
