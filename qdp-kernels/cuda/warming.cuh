// Brings what a pass's stages will read into the first-level cache, all at once. Each of their reads depends on the one
// before, so they would otherwise wait for memory several times a stage.
#pragma once
#include "args.cuh"

// PTX's prefetch reaches only the second level, so this reads a word of each sector.
struct Warming {
  static constexpr u32 SECTOR_BYTES = 32;
  u32 seen = 0;

  // This is the one with the number `own` of so many `threads`, each of which reads at most MOST sectors. A long range
  // is read from its end if it is to be gone through in reverse. Rows of entries have gaps, but not at aligned places.
  template <u32 MOST, typename T>
  INLINE void add(const T* table, const u32 (&range)[2], u32 own, u32 threads, bool is_reversed = false) {
    constexpr u32 ALIGNMENT = sizeof(T) < 16 ? ENTRY_ALIGNMENT : 1;
    const u32 first = (range[0] + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    const u32 count = ((max(first, range[1]) - first) * sizeof(T) + SECTOR_BYTES - 1) / SECTOR_BYTES;
#pragma unroll
    for (u32 i = 0; i < MOST; i++) {
      const u32 number = own + i * threads, sector = is_reversed ? count - 1 - number : number;
      if (number < count) seen ^= reinterpret_cast<const u32*>(table + first)[sector * (SECTOR_BYTES / 4)];
    }
  }

  // The compiler would drop reads that nothing uses. `small` must be below 2^31, which it cannot know.
  INLINE void finish(u32 small) const {
    if ((seen | 1u << 31) == small) __trap();
  }
};
