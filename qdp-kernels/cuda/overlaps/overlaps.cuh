// The overlaps of SIDE rows with SIDE others, on this card's tensor cores, by 2 SIDE threads. PARTS is 2, or 1 for
// real states, whose overlaps have no imaginary part.
//
// Tensor cores truncate as they add. So they sum only the terms of one step, and ordinary float32 additions keep the
// totals.
#pragma once
#include "warps.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "warpgroups.cuh"
template <u32 SIDE, u32 PARTS>
using Overlaps = std::conditional_t<SIDE == ByWarpgroups<PARTS>::SIDE, ByWarpgroups<PARTS>, ByWarps<SIDE, PARTS>>;
#else
template <u32 SIDE, u32 PARTS>
using Overlaps = ByWarps<SIDE, PARTS>;
#endif
