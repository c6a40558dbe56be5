// The kernels of the read-outs, by the names that qdp-core/src/cuda looks them up with.
#include "circuit/readout.cuh"
#include "kernel.cuh"

#define READOUT_KERNELS(name, Real)                                                                       \
  KERNEL(circuit_combine_##name, WithTables<Combine>, 256, 1, circuit_combine<Real>)                      \
  KERNEL(circuit_estimate_##name, WithTables<Estimate>, 256, 1, circuit_estimate<Real>)                   \
  KERNEL(circuit_marginal_##name, WithTables<Marginal>, 256, 1, circuit_marginal<Real>)                   \
  KERNEL(circuit_marginal_backward_##name, WithTables<Marginal>, 256, 1, circuit_marginal_backward<Real>) \
  KERNEL(circuit_sample_##name, WithTables<Sample>, 256, 1, circuit_sample<Real>)

READOUT_KERNELS(f32, float)
READOUT_KERNELS(f64, double)
