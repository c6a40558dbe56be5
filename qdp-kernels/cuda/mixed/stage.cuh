// One stage of a pass, for one window. PLAIN promises that the ops are of the plain kinds, and have no controls, no
// partners and no slots.
#pragma once
#include "tile.cuh"

template <bool PLAIN, typename Real>
INLINE void apply(const MixedWindow<Real>& window, const TransferOp& op, Values<Real>& values) {
  using Affine = DigitMap<Real, true>;
  using General = DigitMap<Real, false>;
  const Real* entries = window.entries(op);
  if (op.kind <= TransferKind::AffineHigh) {
    const Affine map = Affine::at(entries);
    op.kind == TransferKind::AffineLow ? map.template apply<false>(values) : map.template apply<true>(values);
  } else if (op.kind == TransferKind::CnotLow) {
    cnot<false>(values, *entries);
  } else if (op.kind == TransferKind::CnotHigh) {
    cnot<true>(values, *entries);
  } else if (op.kind == TransferKind::Depolarize) {
    const Real factor = *entries;
    EACH_IN_WINDOW(i) values[i] *= i ? factor : 1;
  } else if (PLAIN || op.kind == TransferKind::Diagonal) {
    multiply(values, entries);
  } else if (op.kind == TransferKind::Scale) {
    Values<Real> factors;
    window.find_factors(op, factors);
    EACH_IN_WINDOW(i) values[i] *= factors[i];
  } else {
    const General map = General::at(entries);
    op.kind == TransferKind::MatrixLow ? map.template apply<false>(values) : map.template apply<true>(values);
  }
}

template <bool AFFINE, bool HIGH, typename Real>
INLINE void pull_back_map(const Real* entries, bool undoes, bool is_trained, Values<Real>& values, Values<Real>& adjoint,
                          Values<Real>& sums) {
  using Map = DigitMap<Real, AFFINE>;
  if constexpr (!AFFINE) {
    if (undoes) Map::at(entries + WINDOW).template apply<HIGH>(values);
  }
  const Map map = Map::at(entries);
  if constexpr (AFFINE) {
    if (undoes) map.template undo<HIGH>(values);
  }
  if (is_trained) Map::template differentiate<HIGH>(values, adjoint, sums);
  map.template apply<HIGH, true>(adjoint);
}

// Takes the gradient back past an op, and leaves the op's sums. The values must be those from before it, unless it
// `undoes` itself on them. The whole warp must call.
template <bool PLAIN, typename Real>
INLINE void pull_back(const MixedWindow<Real>& window, const TransferOp& op, bool acts, bool undoes, Values<Real>& values,
                      Values<Real>& adjoint) {
  const Real* entries = window.entries(op);
  const bool is_trained = op.sensitivity != NONE, is_affine = op.kind <= TransferKind::AffineHigh;
  if (is_affine || (!PLAIN && (op.kind == TransferKind::MatrixLow || op.kind == TransferKind::MatrixHigh))) {
    Values<Real> sums = {};
    if (!acts) {
    } else if (op.kind == TransferKind::AffineLow) {
      pull_back_map<true, false>(entries, undoes, is_trained, values, adjoint, sums);
    } else if (PLAIN || is_affine) {
      pull_back_map<true, true>(entries, undoes, is_trained, values, adjoint, sums);
    } else if (op.kind == TransferKind::MatrixLow) {
      pull_back_map<false, false>(entries, undoes, is_trained, values, adjoint, sums);
    } else {
      pull_back_map<false, true>(entries, undoes, is_trained, values, adjoint, sums);
    }
    const u32 count = PLAIN || is_affine ? 12 : 16;
    if (is_trained) put_sums(window, sums, [&](u32 number) { return number < count ? op.sensitivity + number : NONE; });
  } else if (!PLAIN && op.kind == TransferKind::Scale) {
    Values<Real> factors;
    window.find_factors(op, factors);
    if (acts && undoes) EACH_IN_WINDOW(i) values[i] /= factors[i];
    if (is_trained) {
      window.for_each_term(op, [&](u32 number, auto term) {
        Real sum[] = {0};
        if (acts) EACH_IN_WINDOW(i) sum[0] = fma(term(i) * adjoint[i], values[i], sum[0]);
        put_sums(window, sum, [&](u32) { return op.sensitivity + number; });
      });
    }
    if (acts) EACH_IN_WINDOW(i) adjoint[i] *= factors[i];
  } else if (!acts) {
  } else if (op.kind == TransferKind::CnotLow) {
    if (undoes) cnot<false>(values, entries[1]);
    cnot<false>(adjoint, entries[0]);
  } else if (op.kind == TransferKind::CnotHigh) {
    if (undoes) cnot<true>(values, entries[1]);
    cnot<true>(adjoint, entries[0]);
  } else if (op.kind == TransferKind::Depolarize) {
    const Real factor = entries[0], inverse = undoes ? entries[1] : 1;
    EACH_IN_WINDOW(i) values[i] *= i ? inverse : 1, adjoint[i] *= i ? factor : 1;
  } else {
    if (undoes) multiply(values, entries + WINDOW);
    multiply(adjoint, entries);
  }
}

// Applies a dense op's matrix with this number. The windows of a third digit belong to neighbouring threads.
template <bool ADJOINT, typename Real>
INLINE void apply_dense(const MixedWindow<Real>& window, const TransferOp& op, u32 which) {
  const u32 parts = op.kind == TransferKind::DenseOnTwo ? 1 : 4, size = parts * WINDOW, own = window.thread & (parts - 1);
  const Real* rows = window.entries(op) + which * size * size + own * WINDOW;
  Values<Real> values, sums = {};
#pragma unroll 1
  for (u32 part = 0; part < parts; part++) {
    window.template load<ADJOINT>(values, window.stage.bases[0][part ^ own]);
    add_product(rows + part * WINDOW * size, size, values, sums);
  }
  __syncwarp();
  if (window.passes(op)) window.template store<ADJOINT>(sums);
}

template <bool PLAIN>
INLINE TransferOp read_op(const TransferOp* op) {
  if (!PLAIN) return *op;
  const uint2 head = *reinterpret_cast<const uint2*>(op);
  return {TransferKind(head.x), uint16_t(head.x >> 16), head.y, op->sensitivity};
}

template <bool PLAIN, typename Real>
INLINE void run_stage(const MixedWindow<Real>& window) {
  const u32 partner = PLAIN ? 0 : window.stage.partner;
  const TransferOp *next = window.first_op, *end = window.end_of_ops;
  // A window that is read as a partner is not written.
  if (partner && !window.passes(*next)) return;
  Values<Real> values;
  window.template load<false>(values, partner);
#pragma unroll 1
  do {
    const TransferOp op = read_op<PLAIN>(next);
    if (!PLAIN && op.slot != NONE && window.tile.args.saved) {
      window.for_each_saved(op, [&](u32 i, Real& saved) { saved = values[i]; });
    }
    if (!PLAIN && window.stage.is_dense) return apply_dense<false>(window, op, 0);
    if (PLAIN || window.passes(op)) apply<PLAIN>(window, op, values);
  } while (++next < end);
  if (partner) window.template for_each_value<false>(0, [&](u32 i, Real& value) { value += values[i]; });
  else window.template store<false>(values);
}

template <bool PLAIN, typename Real>
INLINE void undo_stage(const MixedWindow<Real>& window) {
  const u32 partner = PLAIN ? 0 : window.stage.partner;
  const TransferOp *first = window.first_op, *next = window.end_of_ops;
  Values<Real> values = {}, adjoint = {};
  if (!PLAIN && window.stage.is_dense) {
    if (first->slot == NONE) {
      apply_dense<false>(window, *first, 1);
    } else {
      window.for_each_saved(*first, [&](u32 i, Real saved) { values[i] = saved; });
      window.template store<false>(values);
    }
    return apply_dense<true>(window, *first, 2);
  }
  const bool takes_part = !partner || window.passes(*first);
  if (takes_part) window.template load<false>(values, partner), window.template load<true>(adjoint);
#pragma unroll 1
  do {
    const TransferOp op = read_op<PLAIN>(--next);
    const bool is_saved = !PLAIN && op.slot != NONE;
    if (is_saved) window.for_each_saved(op, [&](u32 i, Real saved) { values[i] = saved; });
    pull_back<PLAIN>(window, op, PLAIN || window.passes(op), !is_saved && !partner, values, adjoint);
  } while (next > first);
  if (!partner) return window.template store<false>(values), window.template store<true>(adjoint);
  if (!takes_part) return;
  window.template for_each_value<true>(partner, [&](u32 i, Real& value) { value += adjoint[i]; });
  apply<false>(window, *first, values);
  window.template for_each_value<false>(0, [&](u32 i, Real& value) { value -= values[i]; });
}
