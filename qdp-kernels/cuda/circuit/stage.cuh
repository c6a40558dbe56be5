// One stage of a pass. A thread takes a window of the tile into registers, applies the stage's ops, and puts it back.
//
// No amplitude ever moves for a CNOT: the planner has folded those into the windows and the parities.
#pragma once
#include "tile.cuh"

// Hides where a value came from, or else the compiler scales each address of a window apart.
INLINE u32 opaque(u32 value) {
  asm("" : "+r"(value));
  return value;
}

// One thread's window in one stage.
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
      for (u32 bit = 0; bit < WINDOW_BITS; bit++) position ^= __popc(selectors.values[bit] & tile.first_position) & 1 ? steps[bit] : 0;
    }
    first_byte = opaque(tile.byte_of(position));
#pragma unroll
    for (u32 bit = 0; bit < WINDOW_BITS; bit++) steps[bit] = opaque(tile.step_of(steps[bit]));
  }

  template <bool ADJOINT>
  INLINE Complex<Real>* slot(u32 i, u32 flipped = 0) const {
    return tile.template slot<ADJOINT>(tile.spanned(i, first_byte ^ tile.step_of(flipped), steps));
  }

  INLINE bool is_odd(const Parity& parity) const { return __popc(parity.mask & position) & 1; }

  // Calls visit(lower, upper) for the pairs that a gate's controls let through.
  template <typename Visit>
  INLINE void for_each_pair_of(const Op& op, Visit visit) const {
    if (op.count == 0) return for_each_pair<false>(op.kind, 0, visit);
    u32 active = ~0u;
#pragma unroll 1
    for (u32 at = op.first; at < op.first + op.count; at++) {
      const Parity control = tile.tables.parities[at];
      active &= is_odd(control) ? ~control.pattern : control.pattern;
    }
    for_each_pair<true>(op.kind, active, visit);
  }

  // Calls visit(pattern, parity) for an op's terms or words, with the pattern known at compile time.
  template <typename Visit>
  INLINE void for_each_parity(const Op& op, Visit visit) const {
    const Parity *next = tile.tables.parities + op.first, *end = next + op.count;
    Parity parity = *next;
    EACH_IN_WINDOW(pattern) {
#pragma unroll 1
      while (parity.pattern == pattern) {
        const Parity current = parity;
        if (++next < end) parity = *next;
        else parity.pattern = NONE;
        visit(pattern, current);
      }
    }
  }

  // For each amplitude, the sum of the op's entries, each with the sign of its parity.
  template <typename T>
  INLINE void spread(const Op& op, T (&values)[WINDOW]) const {
    EACH_IN_WINDOW(i) values[i] = 0;
    for_each_parity(op, [&](u32 pattern, const Parity& parity) {
      const T entry = reinterpret_cast<const T*>(tile.table)[parity.entry];
      values[pattern] += is_odd(parity) ? -entry : entry;
    });
    walsh_transform(values);
  }

  // The transpose of `spread`: for each parity, the signed sum of the values.
  INLINE void collect(const Op& op, Real (&values)[WINDOW]) const {
    walsh_transform(values);
    for_each_parity(op, [&](u32 pattern, const Parity& parity) {
      const Real value[] = {is_odd(parity) ? -values[pattern] : values[pattern]};
      if (parity.sum != NONE) tile.put_sums(value, [&](u32) { return parity.sum; });
    });
  }

  // What a word's X and Y make of the amplitude, but for its sign.
  INLINE Complex<Real> flipped(const Op& op, u32 i) const {
    const Complex<Real> other = load(slot<false>(i, op.operand));
    return op.kind == Op::MEASURE_ODD ? Complex<Real>{-other.im, other.re} : other;
  }
};

// Calls visit(op) for a stage's ops, and fetches each while the one before it runs.
template <bool REVERSED, typename Visit>
INLINE void for_each_op(const Tables& tables, const Stage& stage, Visit visit) {
  const uint2 range = *reinterpret_cast<const uint2*>(stage.ops);
  const Op* address = tables.ops + (REVERSED ? range.y - 1 : range.x);
  Op next = *address;
#pragma unroll 1
  for (u32 left = range.y - range.x; left-- > 0;) {
    const Op op = next;
    if (left) next = *(REVERSED ? --address : ++address);
    visit(op);
  }
}

// Calls visit(bit, gate) for a stage's plain gates, with the bit known at compile time. It reads no op.
template <bool REVERSED, typename Real, typename Visit>
INLINE void for_each_plain_gate(const Tile<Real>& tile, const Stage& stage, Visit visit) {
  constexpr int STAGE_ENTRIES = 8 * WINDOW_BITS;
  const Real* entries = tile.table + stage.entry;
  const u32 count = stage.plain_gates;
  // Those of the next stage most likely lie beside these.
  prefetch_near(entries + (REVERSED ? -STAGE_ENTRIES : 2 * STAGE_ENTRIES - 1));
  prefetch_near((REVERSED ? &stage - 1 : &stage + 1)->bases);
#pragma unroll
  for (u32 step = 0; step < WINDOW_BITS; step++) {
    const u32 bit = REVERSED ? WINDOW_BITS - 1 - step : step;
    if (bit == 0 || bit < count) visit(bit, Gate<Real>::at(entries + 8 * bit));
  }
}

template <bool PLAIN, typename Real>
INLINE void run_gates(const Tile<Real>& tile, const Stage& stage) {
  const Staged<Real> staged(tile, stage);
  Window<Real> state;
  EACH_IN_WINDOW(i) state[i] = load(staged.template slot<false>(i));
  if constexpr (PLAIN) {
    // In a fresh window, an amplitude is zero until the gates have come to its highest bit.
    const bool is_fresh = stage.is_fresh;
    for_each_plain_gate<false>(tile, stage, [&](u32 bit, const Gate<Real>& gate) {
      if (!is_fresh) return for_each_pair<false>(bit, 0, [&](u32 lower, u32 upper) { gate.apply(state[lower], state[upper]); });
      EACH_IN_WINDOW(i) {
        if (i >> bit == 0) state[i | 1 << bit] = gate.c * state[i], state[i] = gate.a * state[i];
      }
    });
  } else {
    for_each_op<false>(tile.tables, stage, [&](const Op& op) {
      if (op.kind == Op::DIAGONAL) {
        Turns<Real> turns[WINDOW];
        staged.spread(op, turns);
        EACH_IN_WINDOW(i) state[i] = state[i] * phasor(-turns[i]);
      } else {
        const auto gate = Gate<Real>::at(tile.table + op.operand);
        staged.for_each_pair_of(op, [&](u32 lower, u32 upper) { gate.apply(state[lower], state[upper]); });
      }
    });
  }
  EACH_IN_WINDOW(i) store(staged.template slot<false>(i), state[i]);
}

template <bool PLAIN, typename Real>
INLINE void undo_gates(const Tile<Real>& tile, const Stage& stage) {
  const Staged<Real> staged(tile, stage);
  Window<Real> state, adjoint;
  EACH_IN_WINDOW(i) state[i] = load(staged.template slot<false>(i)), adjoint[i] = load(staged.template slot<true>(i));
  Real of_plain_gates[4 * WINDOW_BITS] = {};
  if constexpr (PLAIN) {
    const bool is_fresh = stage.is_fresh;
    for_each_plain_gate<true>(tile, stage, [&](u32 bit, const Gate<Real>& gate) {
      const auto undo = [&](bool reached) {
        for_each_pair<false>(bit, 0, [&](u32 lower, u32 upper) {
          if ((lower >> bit == 0) == reached) gate.undo(state, adjoint, lower, upper, of_plain_gates + 4 * bit);
        });
      };
      undo(true);
      if (!is_fresh) undo(false);
    });
  } else {
    for_each_op<true>(tile.tables, stage, [&](const Op& op) {
      if (op.kind == Op::DIAGONAL) {
        Real products[WINDOW];
        EACH_IN_WINDOW(i) products[i] = fma(adjoint[i].re, state[i].im, -adjoint[i].im * state[i].re);
        staged.collect(op, products);
        Turns<Real> turns[WINDOW];
        staged.spread(op, turns);
        EACH_IN_WINDOW(i) {
          const Complex<Real> undo = phasor(turns[i]);
          state[i] = state[i] * undo, adjoint[i] = adjoint[i] * undo;
        }
        return;
      }
      const auto gate = Gate<Real>::at(tile.table + op.operand);
      Real moments[4] = {};
      staged.for_each_pair_of(op, [&](u32 lower, u32 upper) { gate.undo(state, adjoint, lower, upper, moments); });
      if (op.moment != NONE) tile.put_sums(moments, [&](u32 number) { return op.moment + number; });
    });
  }
  EACH_IN_WINDOW(i) store(staged.template slot<false>(i), state[i]), store(staged.template slot<true>(i), adjoint[i]);
  if constexpr (PLAIN) {
    const u32 first = stage.moment, trained = stage.trained;
    tile.put_sums(of_plain_gates, [&](u32 number) {
      return trained >> number / 4 & 1 ? first + 4 * __popc(trained & low_mask(number / 4)) + number % 4 : NONE;
    });
  }
}

template <typename Real>
INLINE void measure(const Tile<Real>& tile, const Stage& stage) {
  const Staged<Real> staged(tile, stage);
  Window<Real> state;
  EACH_IN_WINDOW(i) state[i] = load(staged.template slot<false>(i));
  for_each_op<false>(tile.tables, stage, [&](const Op& op) {
    Real products[WINDOW];
    EACH_IN_WINDOW(i) {
      const Complex<Real> other = op.operand ? staged.flipped(op, i) : state[i];
      products[i] = fma(other.re, state[i].re, other.im * state[i].im);
    }
    staged.collect(op, products);
  });
}

template <typename Real>
INLINE void measure_backward(const Tile<Real>& tile, const Stage& stage) {
  const Staged<Real> staged(tile, stage);
  Window<Real> adjoint;
  EACH_IN_WINDOW(i) adjoint[i] = load(staged.template slot<true>(i));
  for_each_op<true>(tile.tables, stage, [&](const Op& op) {
    Real weights[WINDOW];
    staged.spread(op, weights);
    EACH_IN_WINDOW(i) adjoint[i] = adjoint[i] + staged.flipped(op, i) * (2 * weights[i]);
  });
  EACH_IN_WINDOW(i) store(staged.template slot<true>(i), adjoint[i]);
}
