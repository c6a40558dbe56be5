// One stage of a pass. A thread takes a window of the tile into registers, applies the stage's ops, and puts it back.
#pragma once
#include "terms.cuh"

// Calls visit(op) for a stage's ops, and fetches each while the one before it runs.
template <bool REVERSED, typename Visit>
INLINE void for_each_op(const TableAddresses& tables, const Stage& stage, Visit visit) {
  const uint2 range = *reinterpret_cast<const uint2*>(stage.ops);
  const WindowOp* address = tables.ops + (REVERSED ? range.y - 1 : range.x);
  WindowOp next = *address;
#pragma unroll 1
  for (u32 left = range.y - range.x; left-- > 0;) {
    const WindowOp op = next;
    if (left) next = *(REVERSED ? --address : ++address);
    visit(op);
  }
}

// Calls visit(bit, gate) for each of a stage's uncontrolled gates, with the bit known at compile time.
template <bool REVERSED, bool IS_REAL, typename Real, typename Visit>
INLINE void for_each_uncontrolled_gate(const Tile<Real>& tile, const Stage& stage, Visit visit) {
  const Real* entries = tile.table + stage.entry;
  const u32 count = stage.uncontrolled_gates;
#pragma unroll
  for (u32 step = 0; step < WINDOW_BITS; step++) {
    const u32 bit = REVERSED ? WINDOW_BITS - 1 - step : step;
    if (bit == 0 || bit < count) visit(bit, GateMatrix<Real, IS_REAL>::at(entries + 8 * bit));
  }
}

template <typename Are, typename Real>
INLINE void run_gates(const Tile<Real>& tile, const Stage& stage) {
  constexpr bool UNCONTROLLED = Are::UNCONTROLLED, IS_REAL = Are::IS_REAL;
  const Staged<Real> staged(tile, stage);
  Window<Real> state;
  EACH_IN_WINDOW(i) state[i] = take<IS_REAL>(staged.template slot<false>(i));
  if constexpr (UNCONTROLLED) {
    // If the qubits start as |0>, the upper amplitude of each pair is still zero, so half the matrix is enough.
    const bool is_from_zero = stage.is_from_zero;
    for_each_uncontrolled_gate<false, IS_REAL>(tile, stage, [&](u32 bit, const auto& gate) {
      if (!is_from_zero) {
        return for_each_pair<false>(bit, 0, [&](u32 lower, u32 upper) { gate.apply(state[lower], state[upper]); });
      }
      EACH_IN_WINDOW(i) {
        if (i >> bit == 0) gate.apply_to_lower(state[i], state[i | 1 << bit]);
      }
    });
  } else {
    for_each_op<false>(tile.tables, stage, [&](const WindowOp& op) {
      if (op.kind == WindowOp::DIAGONAL) {
        Turns<Real> turns[WINDOW];
        Terms<Real>{staged.recomputed(), op}.spread(turns);
        EACH_IN_WINDOW(i) turn<IS_REAL>(-turns[i], state[i]);
      } else {
        const auto gate = GateMatrix<Real, IS_REAL>::at(tile.table + op.operand);
        staged.for_each_pair_of(op, [&](u32 lower, u32 upper) { gate.apply(state[lower], state[upper]); });
      }
    });
  }
  const Staged<Real> same = UNCONTROLLED ? staged : staged.recomputed();
  EACH_IN_WINDOW(i) put<IS_REAL>(same.template slot<false>(i), state[i]);
}

template <typename Are, typename Real>
INLINE void undo_gates(const Tile<Real>& tile, const Stage& stage) {
  constexpr bool UNCONTROLLED = Are::UNCONTROLLED, IS_REAL = Are::IS_REAL;
  const Staged<Real> staged(tile, stage);
  Window<Real> state, adjoint;
  EACH_IN_WINDOW(i) {
    state[i] = take<IS_REAL>(staged.template slot<false>(i)), adjoint[i] = take<IS_REAL>(staged.template slot<true>(i));
  }
  Real of_uncontrolled_gates[4 * WINDOW_BITS] = {};
  if constexpr (UNCONTROLLED) {
    const bool is_from_zero = stage.is_from_zero;
    for_each_uncontrolled_gate<true, IS_REAL>(tile, stage, [&](u32 bit, const auto& gate) {
      // If the qubits started as |0>, pairs with a higher bit set are zero in the state and can be skipped.
      const auto undo = [&](bool reached) {
        for_each_pair<false>(bit, 0, [&](u32 lower, u32 upper) {
          if ((lower >> bit == 0) == reached) gate.undo(state, adjoint, lower, upper, of_uncontrolled_gates + 4 * bit);
        });
      };
      undo(true);
      if (!is_from_zero) undo(false);
    });
  } else {
    for_each_op<true>(tile.tables, stage, [&](const WindowOp& op) {
      if (op.kind == WindowOp::DIAGONAL) {
        const Terms<Real> terms{staged.recomputed(), op};
        if constexpr (!IS_REAL) {
          Real products[WINDOW];
          EACH_IN_WINDOW(i) products[i] = fma(adjoint[i].re, state[i].im, -adjoint[i].im * state[i].re);
          terms.collect(products);
        }
        Turns<Real> turns[WINDOW];
        terms.spread(turns);
        EACH_IN_WINDOW(i) turn<IS_REAL>(turns[i], state[i], adjoint[i]);
        return;
      }
      const auto gate = GateMatrix<Real, IS_REAL>::at(tile.table + op.operand);
      Real sensitivities[4] = {};
      staged.for_each_pair_of(op, [&](u32 lower, u32 upper) { gate.undo(state, adjoint, lower, upper, sensitivities); });
      if (op.sensitivity != NONE) put_sums(tile, sensitivities, [&](u32 number) { return op.sensitivity + number; });
    });
  }
  const Staged<Real> same = UNCONTROLLED ? staged : staged.recomputed();
  EACH_IN_WINDOW(i) {
    put<IS_REAL>(same.template slot<false>(i), state[i]), put<IS_REAL>(same.template slot<true>(i), adjoint[i]);
  }
  if constexpr (UNCONTROLLED) {
    const u32 first = stage.sensitivity, trained = stage.trained;
    put_sums(tile, of_uncontrolled_gates, [&](u32 number) {
      return trained >> number / 4 & 1 ? first + 4 * __popc(trained & low_mask(number / 4)) + number % 4 : NONE;
    });
  }
}

template <typename Real>
INLINE void measure(const Tile<Real>& tile, const Stage& stage) {
  const Staged<Real> staged(tile, stage);
  Window<Real> state;
  EACH_IN_WINDOW(i) state[i] = load(staged.template slot<false>(i));
  for_each_op<false>(tile.tables, stage, [&](const WindowOp& op) {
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
  for_each_op<true>(tile.tables, stage, [&](const WindowOp& op) {
    Real weights[WINDOW];
    staged.spread(op, weights);
    EACH_IN_WINDOW(i) adjoint[i] = adjoint[i] + staged.flipped(op, i) * (2 * weights[i]);
  });
  EACH_IN_WINDOW(i) store(staged.template slot<true>(i), adjoint[i]);
}
