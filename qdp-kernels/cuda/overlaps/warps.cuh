// A square's overlaps, on the matrix instructions that every card has.
#pragma once
#include <mma.h>

#include "planes.cuh"

namespace wmma = nvcuda::wmma;

// A warp takes half of the left factor's rows, and two fragments of the right's.
template <u32 SIDE, u32 PARTS>
struct ByWarps {
  // Padding keeps eight rows in different banks.
  static constexpr u32 PITCH = PLANES * STEP + 8, DOWN = SIDE / 2 / STEP, ACROSS = 2;
  using Sums = wmma::fragment<wmma::accumulator, STEP, STEP, STEP, float>;
  using Left = wmma::fragment<wmma::matrix_a, STEP, STEP, STEP, half, wmma::row_major>;
  using Right = wmma::fragment<wmma::matrix_b, STEP, STEP, STEP, half, wmma::col_major>;
  static constexpr u32 HELD = DOWN * ACROSS * Sums::num_elements;

  Sums totals[PARTS][DOWN * ACROSS];

  INLINE float& total(u32 part, u32 i) { return totals[part][i / Sums::num_elements].x[i % Sums::num_elements]; }

  // Where an eighth of a row's step lies in shared memory.
  INLINE static half* place(u32 row, u32 eighth) { return shared_memory<half>() + row * PITCH + eighth * 8; }

  // Call this between this thread's copies and the block's barrier.
  INLINE static void publish() {}

  // Adds the step whose two factors lie in the rows from `first_row` on.
  INLINE void multiply(u32 first_row) {
    Right rights[ACROSS][PLANES];
#pragma unroll
    for (u32 i = 0; i < ACROSS * PLANES; i++) {
      wmma::load_matrix_sync(rights[i / PLANES][i % PLANES],
                             place(first_row + SIDE + first(1) + i / PLANES * STEP, i % PLANES * 2), PITCH);
    }
#pragma unroll
    for (u32 down = 0; down < DOWN; down++) {
      Left left[PLANES];
#pragma unroll
      for (u32 i = 0; i < PLANES; i++) {
        wmma::load_matrix_sync(left[i], place(first_row + first(0) + down * STEP, 2 * i), PITCH);
      }
#pragma unroll
      for (u32 part = 0; part < PARTS; part++) {
        if (part) negate(left[IMAGINARY + ROUNDED]), negate(left[IMAGINARY + CORRECTION]);
#pragma unroll
        for (u32 across = 0; across < ACROSS; across++) {
          Sums step;
          for_each_product<NONE_REAL>(part, [&](bool is_first, u32 of_left, u32 of_right) {
            if (is_first) wmma::fill_fragment(step, 0.f);
            wmma::mma_sync(step, left[of_left], rights[across][of_right], step);
          });
#pragma unroll
          for (u32 i = 0; i < Sums::num_elements; i++) totals[part][down * ACROSS + across].x[i] += step.x[i];
        }
      }
    }
  }

  INLINE void store(u32 part, float* square, u32 pitch) const {
#pragma unroll
    for (u32 i = 0; i < DOWN * ACROSS; i++) {
      float* corner = square + (first(0) + i / ACROSS * STEP) * pitch + first(1) + i % ACROSS * STEP;
      wmma::store_matrix_sync(corner, totals[part][i], pitch, wmma::mem_row_major);
    }
  }

 private:
  // This warp's first row of either factor.
  INLINE static u32 first(u32 side) {
    return side ? threadIdx.x / 64 * ACROSS * STEP : (threadIdx.x / 32 & 1) * DOWN * STEP;
  }

  INLINE static void negate(Left& plane) {
#pragma unroll
    for (u32 i = 0; i < Left::num_elements / 2; i++) reinterpret_cast<u32*>(plane.x)[i] ^= 0x80008000;
  }
};
