// The 2^L amplitudes that a block of the layers family holds in registers, and their Hadamard transform.
//
// A thread holds the 2^R amplitudes that differ in one window of R bits of the tile's index. Bits
// inside the window are transformed in registers; shared memory moves the window.
#pragma once
#include "args.cuh"

// Where a block's tile lies. Its `low_bits` lowest bits are those of the state's index, and the others
// start at the index's bit `high_from`. A tile larger than a state holds several.
//
// Slots number the bits of a state: the tile's first, then those that are fixed in it.
template <int R, int L>
struct Placement {
  u32 n, low_bits, high_from;
  u32 row_bits;  // The tile's bits that lie within one row. A row under R bits still takes a whole thread.
  u32 fixed;     // The values of the slots from L on.
  u64 first_row;
  u32 rows;

  INLINE Placement(const LayersArgs& args, u32 block)
      : n(args.batch.num_qubits), low_bits(args.pass.low_bits), high_from(args.pass.high_from) {
    const u32 fixed_bits = max(n, u32(L)) - L;
    row_bits = max(n - fixed_bits, u32(R));
    fixed = block & low_mask(fixed_bits);
    first_row = u64(block >> fixed_bits) << (L - row_bits);
    rows = u32(min(args.batch.rows.count - first_row, 1ull << (L - row_bits)));
  }

  INLINE u32 bit_of_slot(u32 slot) const {
    if (slot < L) return slot < low_bits ? slot : slot - low_bits + high_from;
    return slot - L < high_from - low_bits ? slot - L + low_bits : slot;
  }

  // Of the tile's first amplitude in the batch.
  INLINE u64 start() const {
    const u32 gap = high_from - low_bits;
    return (first_row << n) + ((fixed & low_mask(gap)) << low_bits) + ((fixed >> gap) << (L + gap));
  }

  INLINE u32 offset(u32 index) const { return (index & low_mask(low_bits)) | ((index >> low_bits) << high_from); }

  // The row in the tile that this thread holds while the window is the lowest.
  INLINE u32 own_row() const { return threadIdx.x >> (row_bits - R); }
};

template <typename RealType, int WINDOW_BITS, int TILE_BITS>
struct Tile {
  using Real = RealType;
  static constexpr int R = WINDOW_BITS, L = TILE_BITS, HELD = 1 << R, THREADS = 1 << (L - R);
  // Windows, by their lowest bit. In the upper two, neighbouring threads hold neighbouring amplitudes.
  static constexpr u32 LOW = 0, MIDDLE = R, HIGH = L - R;
  static_assert(MIDDLE < HIGH && HIGH <= 2 * R);
  // One amplitude of padding after every 2^R keeps all windows free of bank conflicts.
  static constexpr u32 SHARED_AMPLITUDES = (1 << L) + THREADS;

  Complex<Real> values[HELD];
  u32 window = LOW;

  // Calls visit(value, index of the thread's first, distance from it), all but one known at compile time.
  template <u32 WINDOW, typename Visit>
  INLINE void for_each_in(Visit visit) {
    const u32 first = ((threadIdx.x >> WINDOW) << (WINDOW + R)) | (threadIdx.x & low_mask(WINDOW));
#pragma unroll
    for (u32 i = 0; i < HELD; i++) visit(values[i], first, i << WINDOW);
  }

  template <typename Visit>
  INLINE void for_each(Visit visit) {
    if (window == LOW) for_each_in<LOW>(visit);
    else if (window == MIDDLE) for_each_in<MIDDLE>(visit);
    else for_each_in<HIGH>(visit);
  }

  // One barrier is enough: a thread only overwrites the places that it last read itself.
  INLINE void move_to(u32 target) {
    if (target == window) return;
    const auto place = [](u32 first, u32 distance) {
      return shared_memory<Complex<Real>>() + (first + (first >> R)) + (distance + (distance >> R));
    };
    for_each([&](Complex<Real>& value, u32 first, u32 distance) { store(place(first, distance), value); });
    __syncthreads();
    window = target;
    for_each([&](Complex<Real>& value, u32 first, u32 distance) { value = load(place(first, distance)); });
  }

  // Applies (a, b) -> (a + b, a - b) across each bit in `bits`.
  INLINE void transform(u32 bits, bool ends_low) {
    const u32 order = window == LOW ? LOW | MIDDLE << 8 | HIGH << 16
                      : ends_low    ? HIGH | MIDDLE << 8 | LOW << 16
                                    : HIGH | LOW << 8 | MIDDLE << 16;
#pragma unroll 1
    for (u32 turn = 0; turn < 24; turn += 8) {
      const u32 target = (order >> turn) & 0xff, held = (bits >> target) & (HELD - 1);
      // The middle window overlaps the high one, so it is only worth a visit for bits of its own.
      if (!(target == MIDDLE ? held & low_mask(HIGH - MIDDLE) : held)) continue;
      move_to(target);
      bits ^= held << target;
#pragma unroll
      for (int bit = 1; bit < HELD; bit *= 2) {
        if (!(held & bit)) continue;
#pragma unroll
        for (int i = 0; i < HELD; i++) {
          if (i & bit) continue;
          // Written so that it needs no third register, which each branch above would have to move back.
          Complex<Real>&a = values[i], &b = values[i | bit];
          b = {a.re - b.re, a.im - b.im};
          a = {fma(Real(2), a.re, -b.re), fma(Real(2), a.im, -b.im)};
        }
      }
    }
  }

  // Calls visit(value, its address among `states`) for each amplitude that exists.
  template <u32 WINDOW, typename Pointer, typename Visit>
  INLINE void for_each_stored_in(const Placement<R, L>& place, Pointer states, Visit visit) {
    states += place.start();
    const u32 count = place.rows << place.row_bits;
    if constexpr (WINDOW == LOW) {
      for_each_in<LOW>([&](Complex<Real>& value, u32 first, u32 i) {
        if (first < count && i < 1u << place.n) visit(value, states + ((threadIdx.x << place.n) + i));
      });
    } else if (place.low_bits == L && count == 1 << L) {
      for_each_in<WINDOW>([&](Complex<Real>& value, u32 first, u32 distance) { visit(value, states + first + distance); });
    } else {
      for_each_in<WINDOW>([&](Complex<Real>& value, u32 first, u32 distance) {
        if (first + distance < count) visit(value, states + (place.offset(first) + place.offset(distance)));
      });
    }
  }

  // As above, in the window that `read` leaves.
  template <typename Visit>
  INLINE void for_each_read(const Placement<R, L>& place, const void* states, Visit visit) {
    window = place.n < R ? LOW : HIGH;
    if (window == LOW) for_each_stored_in<LOW>(place, static_cast<const Complex<Real>*>(states), visit);
    else for_each_stored_in<HIGH>(place, static_cast<const Complex<Real>*>(states), visit);
  }

  INLINE void read(const Placement<R, L>& place, const void* states) {
#pragma unroll
    for (int i = 0; i < HELD; i++) values[i] = {};
    for_each_read(place, states, [](Complex<Real>& value, const Complex<Real>* address) { value = load(address); });
  }

  INLINE void write(const Placement<R, L>& place, void* target) {
    const auto visit = [](Complex<Real>& value, Complex<Real>* address) { store(address, value); };
    Complex<Real>* states = static_cast<Complex<Real>*>(target);
    if (place.n < R) return for_each_stored_in<LOW>(place, states, visit);
    if (window == HIGH) return for_each_stored_in<HIGH>(place, states, visit);
    move_to(MIDDLE);
    for_each_stored_in<MIDDLE>(place, states, visit);
  }
};
