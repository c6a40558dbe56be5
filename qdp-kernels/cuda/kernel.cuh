// Defines a kernel that takes one struct.
#pragma once

// From Hopper on, a kernel is started before the one ahead of it has ended, which hides the time that starting takes.
// So each waits for that one before it touches memory, and then lets the next one start.
__device__ __forceinline__ void take_turn() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;\n\tgriddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// `blocks` is how many blocks should fit on a multiprocessor at once, which limits the registers of each thread.
#define KERNEL(name, Args, threads, blocks, ...)                                                          \
  extern "C" __global__ void __launch_bounds__(threads, blocks) name(const __grid_constant__ Args args) { \
    take_turn();                                                                                          \
    __VA_ARGS__(args);                                                                                    \
  }
