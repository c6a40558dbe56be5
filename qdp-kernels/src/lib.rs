//! The CUDA kernels.
