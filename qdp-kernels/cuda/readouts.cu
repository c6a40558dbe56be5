// The kernels of the read-outs, by the names that qdp-core/src/cuda looks them up with.
#include "circuit/diagonal.cuh"
#include "circuit/readout.cuh"
#include "kernel.cuh"

#define READOUT_KERNEL(family, Args, name, Real) KERNEL(family##_##name, WithTables<Args>, 256, 1, family<Real>)

#define READOUT_KERNELS(name, Real)                                        \
  READOUT_KERNEL(circuit_diagonal_pass, CircuitPass, name, Real)           \
  READOUT_KERNEL(circuit_diagonal_pass_backward, CircuitPass, name, Real)  \
  READOUT_KERNEL(circuit_combine, Combine, name, Real)                     \
  READOUT_KERNEL(circuit_estimate, Estimate, name, Real)                   \
  READOUT_KERNEL(circuit_marginal, Marginal, name, Real)                   \
  READOUT_KERNEL(circuit_marginal_backward, Marginal, name, Real)          \
  READOUT_KERNEL(circuit_partial_trace, PartialTrace, name, Real)          \
  READOUT_KERNEL(circuit_partial_trace_backward, PartialTrace, name, Real) \
  READOUT_KERNEL(circuit_sample, Sample, name, Real)                       \
  READOUT_KERNEL(circuit_frequencies, Sample, name, Real)

READOUT_KERNELS(f32, float)
READOUT_KERNELS(f64, double)
