// Defines a kernel that takes one struct.
#pragma once

// `blocks` is how many should fit on a multiprocessor, which caps their registers.
#define KERNEL(name, Args, threads, blocks, ...)                                                           \
  extern "C" __global__ void __launch_bounds__(threads, blocks) name(const __grid_constant__ Args args) { \
    __VA_ARGS__(args);                                                                                     \
  }
