// A large square's overlaps on Hopper, whose groups of four warps multiply straight from shared memory.
#pragma once
#include "planes.cuh"

#define FOUR_SUMS(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SIXTEEN_SUMS(i) FOUR_SUMS(i), FOUR_SUMS(i + 4), FOUR_SUMS(i + 8), FOUR_SUMS(i + 12)
#define ALL_SUMS SIXTEEN_SUMS(0), SIXTEEN_SUMS(16), SIXTEEN_SUMS(32), SIXTEEN_SUMS(48)

// A group of warps takes half of the left factor's rows, and all of the right's. The methods are as in `ByWarps`.
template <u32 PARTS>
struct ByWarpgroups {
  static constexpr u32 SIDE = 128, HELD = 64, ROW_BYTES = PLANES * STEP * sizeof(half), EIGHT_ROWS = 8 * ROW_BYTES;

  float totals[PARTS][HELD];

  INLINE float& total(u32 part, u32 i) { return totals[part][i]; }

  // The tensor cores expect this swizzle, in blocks of eight rows that are aligned to their size.
  INLINE static half* place(u32 row, u32 eighth) {
    char* start = shared_memory<char>();
    return reinterpret_cast<half*>(start + -u32(__cvta_generic_to_shared(start)) % EIGHT_ROWS + row * ROW_BYTES +
                                   (eighth ^ row % 8) * 16);
  }

  INLINE static void publish() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

  // If it is SCALED, each of the left factor's rows is multiplied by its scale.
  template <u32 REALS = NONE_REAL, bool SCALED = false>
  INLINE void multiply(u32 first_row, const float* scales = nullptr) {
    const u64 left = describe(first_row + threadIdx.x / 128 * (SIDE / 2)), right = describe(first_row + SIDE);
#pragma unroll
    for (u32 part = 0; part < (REALS & RESULT_REAL ? 1 : PARTS); part++) {
      float sums[HELD];
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
      for_each_product<REALS>(part, [&](bool is_first, u32 of_left, u32 of_right) {
        // A descriptor counts in units of 16 bytes, and a plane takes two of those.
        if (part && of_left >= IMAGINARY) start_product<-1>(sums, left + 2 * of_left, right + 2 * of_right, !is_first);
        else start_product<1>(sums, left + 2 * of_left, right + 2 * of_right, !is_first);
      });
      asm volatile("wgmma.commit_group.sync.aligned;\n\twgmma.wait_group.sync.aligned 0;" : ALL_SUMS :: "memory");
#pragma unroll
      for (u32 i = 0; i < HELD; i++) totals[part][i] += SCALED ? sums[i] * scales[own_row() + i / 2 % 2 * 8] : sums[i];
    }
  }

  // Of each eight columns, a thread holds two neighbours in each of two rows.
  INLINE void store(u32 part, float* square, u32 pitch) const {
    float* corner = square + own_row() * pitch + threadIdx.x % 4 * 2;
#pragma unroll
    for (u32 i = 0; i < HELD; i += 2) {
      *reinterpret_cast<float2*>(corner + i / 2 % 2 * 8 * pitch + i / 4 * 8) = {totals[part][i], totals[part][i + 1]};
    }
  }

  INLINE static u32 own_row() { return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4; }

 private:
  // PTX's matrix descriptor: the address, the step to the next eight rows, and the swizzle of 128 bytes.
  INLINE static u64 describe(u32 row) {
    return u32(__cvta_generic_to_shared(place(row, 0))) % (1 << 18) / 16 | u64(EIGHT_ROWS / 16) << 32 | 1ull << 62;
  }

  template <int SIGN>
  INLINE static void start_product(float (&sums)[HELD], u64 left, u64 right, bool adds) {
    asm volatile(
        "{.reg .pred adds; setp.ne.u32 adds, %66, 0; wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {"
        "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, "
        "%22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, "
        "%43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
        "}, %64, %65, adds, %67, 1, 0, 0;}"
        : ALL_SUMS : "l"(left), "l"(right), "r"(u32(adds)), "n"(SIGN));
  }
};
