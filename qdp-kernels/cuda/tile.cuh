// The 2^L amplitudes that a block of the layers family holds in registers, and their Hadamard transform.
//
// A thread holds the 2^R amplitudes that differ in one window of R bits of the tile's index. Bits
// inside the window are transformed in registers; shared memory moves the window.
#pragma once
#include "args.cuh"

// Where a block's tile lies. Its `low_bits` lowest bits are those of the state's index, and the others
// start at the index's bit `high_from`. A tile larger than a state holds several.
//
// Slots number the bits of a state: the tile's first, then those that are fixed in it. Where the tile
// has a gap, the bits that one block folds or runs through come from the gap's top, downwards. That
// leaves its lowest bits to blocks that run side by side, whose short pieces then reach memory together.
template <int R, int L>
struct Placement {
  u32 n, low_bits, high_from;
  u32 from_top;  // How many fixed slots come from the gap's top.
  u32 row_bits;  // The tile's bits that lie within one row. A row under R bits still takes a whole thread.
  u32 fixed;     // The values of the slots from L on.
  u64 first_row;
  u32 rows;

  INLINE Placement(const Layers& args, u32 block)
      : n(args.batch.num_qubits), low_bits(args.pass.low_bits), high_from(args.pass.high_from) {
    const u32 fixed_bits = max(n, u32(L)) - L;
    from_top = low_bits < L ? max(args.run_bits, args.pass.folded_bits) : 0;
    row_bits = max(n - fixed_bits, u32(R));
    fixed = block & low_mask(fixed_bits);
    first_row = u64(block >> fixed_bits) << (L - row_bits);
    rows = u32(min(args.batch.rows.count - first_row, 1ull << (L - row_bits)));
  }

  INLINE u32 bit_of_slot(u32 slot) const {
    if (slot < L) return slot < low_bits ? slot : slot - low_bits + high_from;
    if (slot - L < from_top) return high_from - 1 - (slot - L);
    return slot - L < high_from - low_bits ? slot - L - from_top + low_bits : slot;
  }

  // The index in the batch of the tile's first amplitude.
  INLINE u64 start() const {
    const u32 gap = high_from - low_bits, top = __brev(fixed & low_mask(from_top)) >> (32 - high_from);
    return (first_row << n) + top + ((fixed & low_mask(gap)) >> from_top << low_bits) + ((fixed >> gap) << (L + gap));
  }

  // The row in the tile that this thread holds while the window is the lowest.
  INLINE u32 own_row() const { return threadIdx.x >> (row_bits - R); }
};

template <typename RealType, int WINDOW_BITS, int TILE_BITS>
struct Tile {
  using Real = RealType;
  static constexpr int R = WINDOW_BITS, L = TILE_BITS, HELD = 1 << R, THREADS = 1 << (L - R);
  // Windows, by their lowest bit. In the upper two, neighbouring threads hold neighbouring amplitudes.
  static constexpr u32 LOW = 0, MIDDLE = R, HIGH = L - R;
  static_assert(MIDDLE < HIGH && HIGH <= 2 * R && HELD <= 32);
  // One amplitude of padding after every 2^R keeps all windows free of bank conflicts.
  static constexpr u32 SHARED_AMPLITUDES = (1 << L) + THREADS;

  Complex<Real> values[HELD];

  // Numbers the tile's bits as a thread sees them: the first R select one of its `values`, and the rest are the bits of
  // its own number. Gives the slot of bit k.
  INLINE static u32 slot_of(u32 window, u32 k) { return k < R ? window + k : k < window + R ? k - R : k; }

  // The inverse, for a mask of slots.
  INLINE static u32 by_holder(u32 window, u32 slots) {
    return (slots >> window & (HELD - 1)) | (slots & low_mask(window)) << R | (slots & ~low_mask(window + R));
  }

  // The index in the tile of this thread's first amplitude.
  template <u32 WINDOW>
  INLINE static u32 first() { return ((threadIdx.x >> WINDOW) << (WINDOW + R)) | (threadIdx.x & low_mask(WINDOW)); }

  template <u32 WINDOW>
  INLINE static Complex<Real>* shared_slot(u32 i) {
    return shared_memory<Complex<Real>>() + (first<WINDOW>() + (first<WINDOW>() >> R)) +
           ((i << WINDOW) + (i << WINDOW >> R));
  }

  // Leaves the tile in shared memory, to be read in the window `next`. One barrier is enough: a thread only
  // overwrites the places that it last read. In the lower two windows a warp holds the same amplitudes.
  template <u32 WINDOW>
  INLINE void to_shared(u32 next) const {
#pragma unroll
    for (u32 i = 0; i < HELD; i++) store(shared_slot<WINDOW>(i), values[i]);
    if (WINDOW == HIGH || next == HIGH) __syncthreads();
    else __syncwarp();
  }

  template <u32 WINDOW>
  INLINE void from_shared() {
#pragma unroll
    for (u32 i = 0; i < HELD; i++) values[i] = load(shared_slot<WINDOW>(i));
  }

  // Applies (a, b) -> (a + b, a - b) across each of the tile's `bits` that lies in the window.
  template <u32 WINDOW>
  INLINE void transform(u32 bits) {
#pragma unroll
    for (u32 bit = 1; bit < HELD; bit *= 2) {
      if (!(bits & (bit << WINDOW))) continue;
#pragma unroll
      for (u32 i = 0; i < HELD; i++) {
        if (i & bit) continue;
        // Working out a + b as 2a - (a - b) needs no spare register, whose value would have to be copied back after
        // each branch above.
        Complex<Real>&a = values[i], &b = values[i | bit];
        b = {a.re - b.re, a.im - b.im};
        a = {fma(Real(2), a.re, -b.re), fma(Real(2), a.im, -b.im)};
      }
    }
  }

  // Calls visit(its place in `values`, its address among `states`) for each amplitude that exists.
  template <u32 WINDOW, typename Pointer, typename Visit>
  INLINE void for_each_stored(const Placement<R, L>& place, Pointer states, Visit visit) {
    states += place.start();
    const u32 count = place.rows << place.row_bits;
    if (place.low_bits == L && place.n >= R && count == 1 << L) {
#pragma unroll
      for (u32 i = 0; i < HELD; i++) visit(i, states + first<WINDOW>() + (i << WINDOW));
      return;
    }
    // In a tile with a gap, a thread's amplitudes are evenly spaced. Only writes use this, as reads would need more
    // registers.
    if (WINDOW == HIGH && std::is_same_v<Pointer, Complex<Real>*> && place.low_bits <= HIGH) {
      states += (threadIdx.x & low_mask(place.low_bits)) + (threadIdx.x >> place.low_bits << place.high_from);
      const u32 stride = 1 << (HIGH - place.low_bits + place.high_from);
#pragma unroll
      for (u32 i = 0; i < HELD; i++, states += stride) visit(i, states);
      return;
    }
    // A row under R bits lacks some of its thread's amplitudes.
    const u32 low_bits = place.n < R ? R : place.low_bits, high_from = place.n < R ? place.n : place.high_from;
    const auto offset = [&](u32 index) { return (index & low_mask(low_bits)) + ((index >> low_bits) << high_from); };
    const u32 limit = (first<WINDOW>() & (HELD - 1)) >> place.n ? 0 : count - min(count, first<WINDOW>());
    u32 offsets[HELD] = {offset(first<WINDOW>())};
#pragma unroll
    for (u32 i = 0; i < HELD; i++) {
      const u32 lowest = i & -i;
      if (i > 0) offsets[i] = offsets[i - lowest] + offset(lowest << WINDOW);
      if (i << WINDOW < limit && (WINDOW != LOW || i >> place.n == 0)) visit(i, states + offsets[i]);
    }
  }

  // Brings the amplitudes of this thread's lowest window into the L2 cache.
  INLINE void prefetch_low(const Placement<R, L>& place, const void* states) {
    for_each_stored<LOW>(place, static_cast<const Complex<Real>*>(states), [](u32 i, const Complex<Real>* address) {
      if (i * sizeof(*address) % PREFETCH_BYTES == 0) prefetch(address);
    });
  }

  // Reads the tile into the HIGH window.
  INLINE void read(const Placement<R, L>& place, const void* states) {
#pragma unroll
    for (u32 i = 0; i < HELD; i++) values[i] = {};
    for_each_stored<HIGH>(place, static_cast<const Complex<Real>*>(states),
                          [&](u32 i, const Complex<Real>* address) { values[i] = load(address); });
  }

  template <u32 WINDOW>
  INLINE void write(const Placement<R, L>& place, void* states) {
    static_assert(WINDOW != LOW);
    for_each_stored<WINDOW>(place, static_cast<Complex<Real>*>(states),
                            [&](u32 i, Complex<Real>* address) { store<Caching::Streaming>(address, values[i]); });
  }
};
