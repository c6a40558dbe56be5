// One thread's window in one stage: where its amplitudes lie, and which parities they have.
//
// No amplitude ever moves for a CNOT: the planner has folded those into the windows and the parities.
#pragma once
#include "tile.cuh"

// The halves that `Parity::pack` joined, in src/circuit.rs.
INLINE u32 pattern_of(const Parity& parity) { return parity.pattern_and_place & 0xffff; }
INLINE u32 place_of(const Parity& parity) { return parity.pattern_and_place >> 16; }

template <typename Real>
struct Staged {
  const Tile<Real>& tile;
  u32 position, first_byte, steps[WINDOW_BITS];

  INLINE Staged(const Tile<Real>& tile, const Stage& stage) : tile(tile) {
    const uint4 directions = *reinterpret_cast<const uint4*>(stage.directions);
    position = tile.first_position ^ stage.bases[0][tile.thread & 15] ^ stage.bases[1][tile.thread >> 4];
    steps[0] = directions.x, steps[1] = directions.y, steps[2] = directions.z, steps[3] = directions.w;
    if (tile.first_position) {
      // The window starts where its four qubits are 0.
      const auto selectors = *reinterpret_cast<const Pack<u32>*>(stage.selectors);
#pragma unroll
      for (u32 bit = 0; bit < WINDOW_BITS; bit++) {
        position ^= __popc(selectors.values[bit] & tile.first_position) & 1 ? steps[bit] : 0;
      }
    }
    first_byte = opaque(tile.byte_of(position));
#pragma unroll
    for (u32 bit = 0; bit < WINDOW_BITS; bit++) steps[bit] = opaque(tile.step_of(steps[bit]));
  }

  template <bool ADJOINT>
  INLINE Complex<Real>* slot(u32 i, u32 flipped = 0) const {
    return tile.template slot<ADJOINT>(spanned(i, first_byte ^ tile.step_of(flipped), steps));
  }

  // A copy of this window whose addresses the compiler must work out again. It would otherwise keep all sixteen in
  // registers, and spill other values.
  INLINE Staged recomputed() const {
    Staged same = *this;
    asm volatile("" : "+r"(same.first_byte));
    return same;
  }

  INLINE bool is_odd(const Parity& parity) const { return __popc(parity.mask & position) & 1; }

  // A bit for each amplitude of the window, set if the controls let through the place that lies `step` from it.
  INLINE u32 let_through(const Parity* first, const Parity* end, u32 step = 0) const {
    u32 active = ~0u;
#pragma unroll 1
    for (; first < end; first++) {
      const Parity control = *first;
      active &= __popc(control.mask & (position ^ step)) & 1 ? ~pattern_of(control) : pattern_of(control);
    }
    return active;
  }

  // Calls visit(lower, upper) for the pairs that a gate's controls let through.
  template <typename Visit>
  INLINE void for_each_pair_of(const WindowOp& op, Visit visit) const {
    const u32 bit = op.kind % WINDOW_BITS;
    if (op.count == 0) return for_each_pair<false>(bit, 0, visit);
    const Parity* controls = tile.tables.parities + op.first;
    for_each_pair<true>(bit, let_through(controls, controls + op.count), visit);
  }

  // Calls visit(pattern, parity) for an op's terms or words, with the pattern known at compile time.
  template <typename Visit>
  INLINE void for_each_parity(const WindowOp& op, Visit visit) const {
    const Parity *next = tile.tables.parities + op.first, *end = next + op.count;
    Parity parity = *next;
    EACH_IN_WINDOW(pattern) {
#pragma unroll 1
      while (pattern_of(parity) == pattern) {
        const Parity current = parity;
        if (++next < end) parity = *next;
        else parity.pattern_and_place = WINDOW;  // No pattern matches this, which ends the loops.
        visit(pattern, current);
      }
    }
  }

  // For each amplitude, the sum of the op's entries, each with the sign of its parity.
  template <typename T>
  INLINE void spread(const WindowOp& op, T (&values)[WINDOW]) const {
    EACH_IN_WINDOW(i) values[i] = 0;
    for_each_parity(op, [&](u32 pattern, const Parity& parity) {
      const T entry = reinterpret_cast<const T*>(tile.table)[parity.entry];
      values[pattern] += is_odd(parity) ? -entry : entry;
    });
    walsh_transform(values);
  }

  // The transpose of `spread`: for each parity, the signed sum of the values.
  INLINE void collect(const WindowOp& op, Real (&values)[WINDOW]) const {
    walsh_transform(values);
    for_each_parity(op, [&](u32 pattern, const Parity& parity) {
      const Real value[] = {is_odd(parity) ? -values[pattern] : values[pattern]};
      if (parity.sum != NONE) put_sums(tile, value, [&](u32) { return parity.sum; });
    });
  }

  // Amplitude i of the state after the word's X and Y are applied, without its sign.
  INLINE Complex<Real> flipped(const WindowOp& op, u32 i) const {
    const Complex<Real> other = load(slot<false>(i, op.operand));
    return op.kind == WindowOp::MEASURE_ODD ? Complex<Real>{-other.im, other.re} : other;
  }
};
